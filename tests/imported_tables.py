"""Small tables, and a dataset in its owner's words, for the tests of the import."""

from itertools import compress

ITEMS = """item_id,name,colour,price
007,"Café, mug",red|blue,1234.5
NA,Big pot,green,12.25
7,Pan,red,3
"""
LOG = """user_id,item_id,rating,time
ann,007,4.5,2024-01-13
ann,NA,3,2024-02-01
NA,7,5,2024-03-15
007,7,2,2023-12-05
007,NA,4,2024-04-20
"""


def get_attributes(result):
    """Each item's attributes."""
    dataset = getattr(result, "dataset", result)
    names = dataset.names
    return {
        key: {names.attributes[entry] for entry in dataset.catalogue.attributes_of(item)}
        for item, key in enumerate(names.item_keys)
    }


def get_pairs(result, *splits):
    dataset = getattr(result, "dataset", result)
    return sorted(
        (dataset.names.users[user], dataset.names.item_keys[item])
        for split in splits or dataset.splits
        for user, item in dataset.splits[split]
    )


def get_variants(result):
    """The sorted attribute names of each variant, by item id."""
    dataset = getattr(result, "dataset", result)
    variants = {key: [] for key in dataset.names.item_keys}
    for item, row in zip(dataset.variants.items, dataset.variants.matrix.toarray(), strict=True):
        variants[dataset.names.item_keys[item]].append(sorted(compress(dataset.names.attributes, row)))
    return variants

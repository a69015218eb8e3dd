import pickle
from dataclasses import replace

import numpy as np
import pytest

from mtamcr_env import MtamcrError
from mtamcr_env.data.catalogue import Catalogue, build_incidence_matrix
from mtamcr_env.data.dataset import Dataset, Names
from mtamcr_env.data.directory import open_dataset, save_dataset
from mtamcr_env.data.summary import find_quirks
from mtamcr_env.data.variants import NumericValues, Variants

RED, BLUE, SMALL, LARGE = range(4)
CATALOGUE = Catalogue(3, 4, [(0, RED), (0, BLUE), (0, SMALL), (0, LARGE), (1, RED), (1, LARGE)])


@pytest.fixture
def shop():
    edges = np.array([(0, RED), (0, SMALL), (1, BLUE), (1, LARGE), (2, RED), (2, LARGE)])
    variants = Variants(
        items=np.array([0, 0, 1, 2], np.int32),
        matrix=build_incidence_matrix(edges, (4, 4)),
        prices=np.array([5, 6.5, 7, np.nan]),
        available=np.array([True, False, False, True]),
        price_unit=("$", ""),
        numbers={1: NumericValues(np.array([0, 1, 2]), np.array([8.0, 12.0, 14.0]), ("", " cm"))},
        keys=["a", "b", "c", ""],
    )
    return Dataset(
        name="shop",
        n_users=1,
        catalogue=CATALOGUE,
        splits={"history": [(0, 0)], "test": [(0, 1)]},
        attribute_types=np.array([(RED, 0), (BLUE, 0), (SMALL, 1)]),
        names=Names(attributes=["colour: red", "colour: blue", "size: under 10", "a: b"], types=["colour", "size"]),
        imported_variants=variants,
        attribute_bounds=np.array([[np.nan] * 2, [np.nan] * 2, [-np.inf, 10], [10, np.inf]]),
        repeat_counts=np.array([[0, 0, 4]], np.int32),
        repeat_rate=0.75,
    )


def test_one_variant_must_match_every_attribute(shop):
    assert shop.variants.match_items([RED, LARGE]).tolist() == [False, True, False]
    assert shop.variants.match_items([LARGE], rejected=[RED]).tolist() == [True, False, False]
    assert shop.variants.reduce_to_items(shop.variants.available).tolist() == [True, False, True]
    assert replace(shop, imported_variants=None).variants.match_items([RED, LARGE]).tolist() == [True, True, False]


def test_attribute_types_and_values(shop):
    assert shop.attribute_type_ids.tolist() == [0, 0, 1, -1]
    assert shop.attribute_values == ["red", "blue", "under 10", "a: b"]


def test_format_2_round_trip(shop, tmp_path):
    save_dataset(shop, tmp_path)
    for copy in (open_dataset(tmp_path), pickle.loads(pickle.dumps(shop))):
        assert (copy.fingerprint, copy.repeat_rate) == (shop.fingerprint, 0.75)
        np.testing.assert_equal(copy.attribute_bounds, shop.attribute_bounds)
        np.testing.assert_equal(copy.variants.matrix.toarray(), shop.variants.matrix.toarray())
        for name in ("items", "prices", "available", "price_unit", "numbers", "keys"):
            np.testing.assert_equal(getattr(copy.variants, name), getattr(shop.variants, name))


def test_the_fingerprint_covers_repeats_but_not_display_fields(shop):
    assert replace(shop, imported_variants=None).fingerprint == shop.fingerprint
    assert replace(shop, repeat_counts=np.zeros((0, 3), np.int32)).fingerprint != shop.fingerprint


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"splits": {"val": [(0, 0)]}}, "Unknown split 'val'. Did you mean 'valid'"),
        ({"splits": {"history": [(0, 0), (0, 1)], "test": [(0, 1)]}}, r"share 1 pairs, such as \(0, 1\)"),
        ({"splits": {"train": [(0, 2)]}}, r"splits\['train'\] contains item 2, which has no attributes"),
        ({"splits": {"train": [(0, 10**8)]}}, "contains id 100000000"),
        ({"splits": {"train": [(0, 0.5)]}}, "integer ids"),
        ({"attribute_types": [(0, 2)]}, "attribute_types contains id 2"),
    ],
)
def test_invalid_datasets_are_refused(shop, changes, message):
    with pytest.raises(MtamcrError, match=message):
        replace(shop, **changes)


def test_test_pairs_in_train_are_reported(shop):
    leaky = replace(shop, splits={"train": [(0, 1)], "test": [(0, 1)]})
    assert any("also in the train split" in quirk for quirk in find_quirks(leaky))


@pytest.mark.parametrize("method", [CATALOGUE.attributes_of, CATALOGUE.items_with])
@pytest.mark.parametrize("value", [-1, 4, 10**8, 1.0, None])
def test_catalogue_methods_validate_ids(method, value):
    with pytest.raises(MtamcrError, match="must be an integer id"):
        method(value)

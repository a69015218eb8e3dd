"""Complete a partly typed attribute name."""

from collections import Counter
from itertools import islice

import numpy as np

from mtamcr_env.finder import Finder
from mtamcr_env.text.tokens import split_words

EXAMPLE_POOL_SIZE = 500


def normalize_name(text: str) -> str:
    return " ".join(split_words(text))


class AttributeSearch:
    """Ignores letter case and accents. The most frequent attributes come first.

    Attributes:
        item_counts: The number of items with each attribute, int64 of shape (n_attributes,).
    """

    def __init__(self, finder: Finder) -> None:
        self.finder = finder
        dataset = finder.dataset
        self.item_counts = np.bincount(dataset.catalogue.matrix.indices, minlength=dataset.n_attributes)
        order = np.argsort(-self.item_counts, kind="stable")[: np.count_nonzero(self.item_counts)].tolist()
        conditions = zip(order, map(finder.index.make_attribute_condition, order), strict=True)
        self._names = {
            attribute: f" {normalize_name(condition.type)} {normalize_name(condition.label)} "
            for attribute, condition in conditions
        }

    def suggest_attributes(self, text: str, limit: int) -> list[int]:
        """Attributes whose names contain every word of `text`; failing those, what the request parser reads in it."""
        if not text.strip():
            return self._select_examples(limit)
        typed = normalize_name(text)
        words = set(typed.split())
        request = self.finder.parser.parse(text)
        parsed = request.accepted + [attribute for near in request.suggestions for attribute in near.attributes]
        containing = (attribute for attribute, name in self._names.items() if all(word in name for word in words))
        found = list(islice(containing, 20 * limit)) if words else []
        found += [attribute for attribute in parsed if self._names.get(attribute, "").endswith(f" {typed} ")]
        found.sort(key=lambda attribute: [part not in self._names[attribute] for part in (f" {typed} ", f" {typed}")])
        return list(dict.fromkeys(found or parsed))[:limit]

    def _select_examples(self, limit: int) -> list[int]:
        """Frequent attributes, from each type in turn but mostly from those that name a kind of product."""
        seen: Counter[int] = Counter()
        ranks = {}
        for attribute in islice(self._names, EXAMPLE_POOL_SIZE):
            type_id = int(self.finder.index.attribute_types[attribute])
            seen[type_id] += 1
            ranks[attribute] = seen[type_id] / (limit if self.finder.index.is_product_type[type_id] else 2)
        return sorted(ranks, key=ranks.__getitem__)[:limit]

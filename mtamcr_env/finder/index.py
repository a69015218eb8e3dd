"""Resolve the names and keys of a transcript to the variants of one catalogue version."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache

import numpy as np

from mtamcr_env.data.dataset import Dataset
from mtamcr_env.finder.transcript import Condition, Constraint

CACHE_BYTES = 2**26  # for each cache of per-variant arrays
MAX_CACHE_ENTRIES = 4096
PRODUCT_TYPES = ("category", "categories", "type", "product type", "product category")


def compute_cache_size(entry_bytes: int) -> int:
    """The `maxsize` that keeps an LRU cache of entries of `entry_bytes` within `CACHE_BYTES`."""
    return min(MAX_CACHE_ENTRIES, CACHE_BYTES // max(entry_bytes, 1) + 1)


class VariantIndex:
    """Masks over the variants of `dataset`. It is thread-safe, and callers must not write to the cached masks.

    Attributes:
        type_names: The name of each type. The last is "", for attributes with no named type.
        attribute_types: The type of each attribute, int64 of shape (n_attributes,).
        is_single_valued: Whether no variant has two values of a type, bool of shape (len(type_names),).
        is_product_type: Whether a type says what kind of product an item is, likewise.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.variants = dataset.variants
        self.variant_count = len(self.variants.items)
        names = dataset.names
        self.type_names = [*names.types, ""]
        self.type_ids = {name: index for index, name in enumerate(self.type_names)}
        type_ids = dataset.attribute_type_ids.astype(np.int64)
        self.attribute_types = np.where((type_ids >= 0) & bool(names.types), type_ids, len(names.types))
        self.attribute_ids = {names.attribute(attribute): attribute for attribute in range(dataset.n_attributes)}
        self._holders = self.variants.matrix.tocsc()

        matrix = self.variants.matrix
        edge_types = self.attribute_types[matrix.indices]
        edge_rows = np.repeat(np.arange(self.variant_count), np.diff(matrix.indptr))
        pairs = np.sort(edge_rows * len(self.type_names) + edge_types)
        self.is_single_valued = np.ones(len(self.type_names), bool)
        self.is_single_valued[pairs[1:][pairs[1:] == pairs[:-1]] % len(self.type_names)] = False
        self.is_single_valued[-1] = False
        self.is_product_type = np.array([name.lower() in PRODUCT_TYPES for name in self.type_names])

        cache = lru_cache(compute_cache_size(self.variant_count))
        self.match_condition = cache(self._match_condition)
        self.match_constraint = cache(self._match_constraint)
        self.get_numbers = lru_cache(compute_cache_size(8 * self.variant_count))(self._get_numbers)

    @cached_property
    def item_ids(self) -> dict[str, int]:
        return {self.get_item_key(item): item for item in range(self.dataset.n_items)}

    @cached_property
    def user_ids(self) -> dict[str, int]:
        """By the owner's id, or by number where the dataset has no such ids."""
        names = self.dataset.names.users or map(str, range(self.dataset.n_users))
        return {name: user for user, name in enumerate(names)}

    @cached_property
    def _variant_rows(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, key in enumerate(self.variants.keys):
            rows.setdefault(key, []).append(row)
        return rows

    def get_item_key(self, item: int) -> str:
        """The owner's id of `item`, or its number where the dataset has no such ids."""
        keys = self.dataset.names.item_keys
        return keys[item] if keys else str(item)

    def get_item_rows(self, key: str) -> slice:
        """The variants of the item with `key`; none if this catalogue version lacks it."""
        item = self.item_ids.get(key)
        return slice(0, 0) if item is None else slice(*self.variants.starts[item : item + 2].tolist())

    def get_attributes(self, row: int) -> list[int]:
        """The attributes of the variant in `row`."""
        matrix = self.variants.matrix
        return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]].tolist()

    def has_key(self, key: str) -> bool:
        return key in self.item_ids or key in self._variant_rows

    def make_attribute_condition(self, attribute: int) -> Condition:
        type_name = self.type_names[self.attribute_types[attribute]]
        name = self.dataset.names.attribute(attribute)
        return Condition("attribute", type_name, name.removeprefix(f"{type_name}: "), name)

    def make_item_condition(self, item: int) -> Condition:
        return Condition("item", "", self.dataset.names.item(item), self.get_item_key(item))

    def compute_availability(self, overrides: Mapping[str, bool]) -> np.ndarray:
        """The imported stock status with `overrides` by item key, then by SKU: bool of shape (variant_count,)."""
        available = np.array(self.variants.available)
        for key, is_available in overrides.items():
            available[self.get_item_rows(key)] = is_available
        for key, is_available in overrides.items():
            if key not in self.item_ids:
                available[self._variant_rows.get(key, [])] = is_available
        return available

    def match_any(self, conditions: Iterable[Condition]) -> np.ndarray:
        """Whether each variant meets any of `conditions`: a new bool array of shape (variant_count,)."""
        mask = np.zeros(self.variant_count, bool)
        for condition in conditions:
            if condition.kind == "item":
                mask[self.get_item_rows(condition.name)] = True
            else:
                mask |= self.match_condition(condition)
        return mask

    def count_items(self, rows: np.ndarray) -> int:
        """The number of distinct items among the increasing variant `rows`."""
        if self.variant_count == self.dataset.n_items or not len(rows):
            return len(rows)
        items = self.variants.items[rows]
        return 1 + int(np.count_nonzero(items[1:] != items[:-1]))

    def _get_numbers(self, type_id: int) -> np.ndarray:
        """One exact value of a numeric type for each variant, float64, with NaN where it has none."""
        numbers = self.variants.numbers[type_id]
        values = np.full(self.variant_count, np.nan)
        values[numbers.rows] = numbers.values
        return values

    def _match_condition(self, condition: Condition) -> np.ndarray:
        mask = np.zeros(self.variant_count, bool)
        if condition.kind == "item":
            mask[self.get_item_rows(condition.name)] = True
        elif condition.kind == "range":
            if (numbers := self.variants.numbers.get(self.type_ids.get(condition.type, -1))) is not None:
                low = -np.inf if condition.low is None else condition.low
                high = np.inf if condition.high is None else condition.high
                mask[numbers.rows[(numbers.values >= low) & (numbers.values <= high)]] = True
        elif (attribute := self.attribute_ids.get(condition.name)) is not None:
            starts = self._holders.indptr
            mask[self._holders.indices[starts[attribute] : starts[attribute + 1]]] = True
        return mask

    def _match_constraint(self, constraint: Constraint) -> np.ndarray:
        mask = self.match_any(constraint.accepted)
        if constraint.allows_other:
            mask |= ~self.match_any(constraint.rejected)
        return mask

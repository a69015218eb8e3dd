"""The purchasable variants of each item, with their exact numbers and display fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtamcr_env.data.catalogue import validate_ids
from mtamcr_env.errors import MtamcrError


class NumericValues(NamedTuple):
    """The exact values of one numeric attribute type. A variant may have none or several."""

    rows: np.ndarray  # int32 (n,), sorted variant indices
    values: np.ndarray  # float64 (n,)
    unit: tuple[str, str] = ("", "")  # prefix and suffix, such as ("$", "") or ("", " kg")


@dataclass(frozen=True, eq=False, repr=False)
class Variants:
    """One row per variant, sorted by item, with at least one row for each item.

    Attributes:
        items: int32 (n_variants,), the item of each variant.
        matrix: 0/1 matrix (n_variants, n_attributes) of each variant's attributes, its product's included.
        prices: float64 (n_variants,), NaN where unknown.
        available: bool (n_variants,), false for a variant that was out of stock at import.
        price_unit: The prefix and suffix of a price, such as ("$", "").
        numbers: The exact values of each numeric attribute type, by type id.
        keys: The owner's SKUs. Like `images` and `links`, it is empty or has one string per variant.
        images: Image addresses as imported. They are not validated, and may be relative.
        links: Product page addresses, likewise.
    """

    items: np.ndarray
    matrix: sparse.csr_array
    prices: np.ndarray
    available: np.ndarray
    price_unit: tuple[str, str] = ("", "")
    numbers: Mapping[int, NumericValues] = field(default_factory=dict)
    keys: Sequence[str] = ()
    images: Sequence[str] = ()
    links: Sequence[str] = ()

    def __post_init__(self) -> None:
        count = len(self.items)
        if not np.isin(np.diff(self.items, prepend=-1), (0, 1)).all() or (count and self.items[0]):
            raise MtamcrError("Variants.items must be sorted, and hold every item id from 0.")
        lengths = {self.matrix.shape[0], len(self.prices), len(self.available)}
        if lengths | {len(texts) for texts in (self.keys, self.images, self.links) if texts} != {count}:
            raise MtamcrError(f"Every field of Variants must have {count:,} rows, like items.")
        for type_id, numeric in self.numbers.items():
            validate_ids(numeric.rows, count, f"numbers[{type_id}].rows")

    @classmethod
    def from_item_matrix(cls, matrix: sparse.csr_array) -> Variants:
        """One available variant, with no price, for each row of an items-by-attributes `matrix`."""
        count = matrix.shape[0]
        return cls(np.arange(count, dtype=np.int32), matrix, np.full(count, np.nan), np.ones(count, bool))

    @cached_property
    def starts(self) -> np.ndarray:
        """int64 (n_items + 1,): item `i` has the variants `starts[i]:starts[i + 1]`."""
        return np.append(np.flatnonzero(np.diff(self.items, prepend=-1)), len(self.items))

    def reduce_to_items(self, variant_mask: np.ndarray) -> np.ndarray:
        """bool (n_items,): whether `variant_mask`, bool (n_variants,), is true for any variant of each item."""
        return np.bincount(self.items[variant_mask], minlength=len(self.starts) - 1) > 0

    def match_items(self, accepted: Sequence[int], rejected: Sequence[int] = ()) -> np.ndarray:
        """bool (n_items,): whether a single variant has all the `accepted` attributes and none of the `rejected`."""
        n_attributes = self.matrix.shape[1]
        weights = np.zeros(n_attributes, np.float32)
        weights[validate_ids(accepted, n_attributes, "accepted")] = 1
        required = weights.sum()
        weights[validate_ids(rejected, n_attributes, "rejected")] = -1
        return self.reduce_to_items(self.matrix @ weights == required)

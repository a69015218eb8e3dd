"""A catalogue, its users' interactions in four splits, and their display names."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mtamcr_env.data.catalogue import Catalogue, build_incidence_matrix, validate_pairs
from mtamcr_env.data.variants import Variants
from mtamcr_env.errors import MtamcrError, check_name, check_range

SPLITS = ("history", "train", "valid", "test")


def select_shared_pairs(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The rows of `pairs` that are also rows of `others`. Both are int32 (n, 2)."""
    if not len(pairs) or not len(others):
        return pairs[:0]
    multipliers = np.array([2**32, 1])
    other_keys = np.sort(others @ multipliers)
    keys = pairs @ multipliers
    return pairs[other_keys.take(np.searchsorted(other_keys, keys), mode="clip") == keys]


@dataclass(frozen=True, repr=False)
class Names:
    """One string for each id. A list is empty where the dataset has no such names."""

    users: Sequence[str] = ()
    item_keys: Sequence[str] = ()  # the owner's own item ids
    items: Sequence[str] = ()
    attributes: Sequence[str] = ()
    types: Sequence[str] = ()

    def user(self, user: int) -> str:
        return "an anonymous user" if user < 0 else self.users[user] if self.users else f"user {user}"

    def item(self, item: int) -> str:
        names = self.items or self.item_keys
        return names[item] if names else f"item {item}"

    def attribute(self, attribute: int) -> str:
        return self.attributes[attribute] if self.attributes else f"attribute {attribute}"


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A read-only dataset. Ids count from 0.

    Attributes:
        name: The name that reports show.
        n_users: The number of users.
        catalogue: The items and their attributes. An item has the attributes of all its variants.
        splits: Integer (n, 2) rows of (user, item) under each name of `SPLITS`. A missing split is empty.
        attribute_types: Integer (n, 2) rows of (attribute, type). An attribute may have no type or several.
        friends: Integer (n, 2) rows of (user, user).
        names: The display names.
        source: Where the data comes from.
        notes: Warnings that `mtamcr data show` prints.
        imported_variants: The variants that an import found. Read them through `variants`.
        attribute_bounds: float64 (n_attributes, 2). A range attribute covers `low <= x < high`, a single number has
            `low == high`, and any other attribute has NaN.
        repeat_counts: int32 (n, 3) rows of (user, item, purchases), for non-test pairs with several purchases.
        repeat_rate: The share of non-test purchases that repeat an earlier (user, item) pair.
    """

    name: str
    n_users: int
    catalogue: Catalogue
    splits: Mapping[str, np.ndarray]
    attribute_types: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int32))
    friends: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int32))
    names: Names = field(default_factory=Names)
    source: str = ""
    notes: Sequence[str] = ()
    imported_variants: Variants | None = None
    attribute_bounds: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    repeat_counts: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int32))
    repeat_rate: float = 0.0

    def __post_init__(self) -> None:
        check_range("n_users", self.n_users, 0, 2**31 - 1, whole=True)
        check_range("repeat_rate", self.repeat_rate, 0, 1)
        for split in self.splits:
            check_name("split", split, SPLITS)
        shape = (self.n_users, self.n_items)
        type_shape = (self.n_attributes, len(self.names.types) or 2**31)
        validate_pairs(self.repeat_counts[:, :2], shape, "repeat_counts")
        validated: dict[str, object] = {
            "splits": {name: validate_pairs(self.splits.get(name, ()), shape, f"splits[{name!r}]") for name in SPLITS},
            "attribute_types": validate_pairs(self.attribute_types, type_shape, "attribute_types"),
            "friends": validate_pairs(self.friends, (self.n_users, self.n_users), "friends"),
        }
        if np.isnan(self.attribute_bounds).all():
            validated["attribute_bounds"] = np.full((self.n_attributes, 2), np.nan)
        for name, value in validated.items():
            object.__setattr__(self, name, value)
        self._check_splits()
        self._check_lengths()

    def _check_splits(self) -> None:
        has_no_attributes = np.diff(self.catalogue.matrix.indptr) == 0
        for name, pairs in self.splits.items():
            if len(invalid := pairs[has_no_attributes[pairs[:, 1]], 1]):
                raise MtamcrError(f"splits[{name!r}] contains item {invalid[0]}, which has no attributes.")
        if len(leaked := select_shared_pairs(self.splits["test"], self.splits["history"])):
            raise MtamcrError(
                f"splits['test'] and splits['history'] share {len(leaked):,} pairs, such as "
                f"{tuple(leaked[0].tolist())}. Agents read the history, so remove them from it."
            )

    def _check_lengths(self) -> None:
        sizes = (self.n_users, self.n_items, self.n_items, self.n_attributes)
        for kind, size in zip(("users", "item_keys", "items", "attributes"), sizes, strict=True):
            if len(getattr(self.names, kind)) not in (0, size):
                raise MtamcrError(f"names.{kind} must be empty or hold {size:,} names.")
        if self.attribute_bounds.shape != (self.n_attributes, 2):
            raise MtamcrError(f"attribute_bounds must have shape ({self.n_attributes}, 2).")
        variants = self.imported_variants
        if variants and (len(variants.starts) - 1, variants.matrix.shape[1]) != self.catalogue.matrix.shape:
            raise MtamcrError("imported_variants must have the items and attributes of the catalogue.")

    @property
    def n_items(self) -> int:
        return self.catalogue.n_items

    @property
    def n_attributes(self) -> int:
        return self.catalogue.n_attributes

    @cached_property
    def history(self) -> sparse.csr_array:
        """The history split as a users-by-items 0/1 matrix."""
        return build_incidence_matrix(self.splits["history"], (self.n_users, self.n_items))

    @cached_property
    def variants(self) -> Variants:
        """The variants of the items. A dataset that has none gets one for each item."""
        return self.imported_variants or Variants.from_item_matrix(self.catalogue.matrix)

    @cached_property
    def attribute_type_ids(self) -> np.ndarray:
        """int32 (n_attributes,): the first type of each attribute, or -1."""
        type_ids = np.full(self.n_attributes, -1, np.int32)
        attributes, first_rows = np.unique(self.attribute_types[:, 0], return_index=True)
        type_ids[attributes] = self.attribute_types[first_rows, 1]
        return type_ids

    @cached_property
    def attribute_values(self) -> list[str]:
        """Each attribute's name without its type: "red" for "colour: red"."""
        prefixes = {type_id: f"{name}: " for type_id, name in enumerate(self.names.types)}
        return [
            self.names.attribute(attribute).removeprefix(prefixes.get(type_id, ""))
            for attribute, type_id in enumerate(self.attribute_type_ids.tolist())
        ]

    def arrays(self) -> dict[str, np.ndarray]:
        """The integer arrays that `fingerprint` covers."""
        return {
            "sizes": np.array([self.n_users, self.n_items, self.n_attributes], np.int32),
            "edges": self.catalogue.edges,
            "attribute_types": self.attribute_types,
            "friends": self.friends,
            **self.splits,
            # Omitted when empty, which keeps the fingerprints of format 1.
            **({"repeat_counts": self.repeat_counts} if len(self.repeat_counts) else {}),
        }

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all ids and pairs. Names, variants and display fields do not count."""
        digest = hashlib.sha256()
        for name, array in sorted(self.arrays().items()):
            digest.update(f"{name} {len(array)}".encode())
            digest.update(array.astype("<i4").tobytes())
        return digest.hexdigest()[:32]

    @cached_property
    def training_fingerprint(self) -> str:
        """The `fingerprint` of `without_test()`, which identifies all that an agent can be fitted on."""
        return self.without_test().fingerprint

    def without_test(self) -> Dataset:
        """What an agent is given: the same dataset with an empty test split."""
        return replace(self, splits={**self.splits, "test": np.zeros((0, 2), np.int32)})

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {self.n_users:,} users, {self.n_items:,} items>"

    def __deepcopy__(self, memo: dict[int, object]) -> Dataset:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, tuple(getattr(self, member.name) for member in fields(self))

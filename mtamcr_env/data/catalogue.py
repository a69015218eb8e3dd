"""Which items have which attributes, in the forms that the compiled rules read."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mtamcr_env.errors import MtamcrError, check_range

# An attribute on at least one item in this many gets a bitset, so bitsets take at most 32 bytes an edge.
BITSET_RARITY = 256


class CatalogueIndex(NamedTuple):
    """A catalogue as kernels take it: both directions as sorted lists, and common attributes as bitsets."""

    n_items: int
    n_attributes: int
    item_starts: np.ndarray
    item_attributes: np.ndarray
    attribute_starts: np.ndarray
    attribute_items: np.ndarray
    bitset_rows: np.ndarray  # row of `bitsets`, or -1 for a rare attribute
    bitsets: np.ndarray


def validate_ids(ids: ArrayLike, count: int, name: str) -> np.ndarray:
    """`ids` as an int32 array of the same shape. Raises `MtamcrError` unless all are integers in [0, `count`)."""
    array = np.asarray(ids)
    if array.size and array.dtype.kind not in "iu":
        raise MtamcrError(f"{name} must hold integer ids, not {array.dtype}.")
    if array.size and (array.min() < 0 or array.max() >= count):
        invalid = array.min() if array.min() < 0 else array.max()
        raise MtamcrError(f"{name} contains id {invalid}, outside the range 0 to {count - 1:,}.")
    return array.astype(np.int32, copy=False)


def validate_pairs(pairs: ArrayLike, shape: tuple[int, int], name: str) -> np.ndarray:
    """`pairs` as a contiguous int32 (n, 2) array. Raises `MtamcrError` unless each column's ids are within `shape`."""
    array = np.asarray(pairs)
    if array.size == 0:
        return np.zeros((0, 2), np.int32)
    if array.ndim != 2 or array.shape[1] != 2:
        raise MtamcrError(f"{name} must be an (n, 2) array of integer ids, not one of shape {array.shape}.")
    for column, count in enumerate(shape):
        validate_ids(array[:, column], count, name)
    return np.ascontiguousarray(array, np.int32)


def build_incidence_matrix(pairs: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """A float32 matrix of `shape` with sorted indices: 1 at each (row, column) of `pairs`, (n, 2), and 0 elsewhere."""
    matrix = sparse.csr_array((np.ones(len(pairs), np.float32), (pairs[:, 0], pairs[:, 1])), shape=shape)
    matrix.data[:] = 1
    return matrix


def get_edges(matrix: sparse.csr_array) -> np.ndarray:
    """The inverse of `build_incidence_matrix`: sorted int32 (n, 2) rows of (row, column)."""
    return np.column_stack(matrix.tocoo().coords).astype(np.int32)


class Catalogue:
    """Items and their attributes. It holds nothing about users, so any agent may read it.

    Args:
        n_items: The number of items. Ids count from 0.
        n_attributes: The number of attributes.
        edges: Integer (n, 2) rows of (item, attribute). Duplicates count once.
    """

    def __init__(self, n_items: int, n_attributes: int, edges: ArrayLike) -> None:
        check_range("n_items", n_items, 0, 2**31 - 1, whole=True)
        check_range("n_attributes", n_attributes, 0, 2**31 - 1, whole=True)
        self.n_items = int(n_items)
        self.n_attributes = int(n_attributes)
        shape = (self.n_items, self.n_attributes)
        self.matrix = build_incidence_matrix(validate_pairs(edges, shape, "edges"), shape)

    @property
    def edges(self) -> np.ndarray:
        """Sorted int32 (n, 2) rows of (item, attribute)."""
        return get_edges(self.matrix)

    def attributes_of(self, item: int) -> np.ndarray:
        """The sorted attribute ids of `item`."""
        item = _validate_id(item, self.n_items, "item")
        return self.matrix.indices[self.matrix.indptr[item] : self.matrix.indptr[item + 1]].copy()

    def items_with(self, attribute: int) -> np.ndarray:
        """The sorted int32 ids of the items that have `attribute`."""
        attribute = _validate_id(attribute, self.n_attributes, "attribute")
        starts = self.index.attribute_starts
        return self.index.attribute_items[starts[attribute] : starts[attribute + 1]].astype(np.int32)

    @cached_property
    def index(self) -> CatalogueIndex:
        """The catalogue in the form that kernels take."""
        by_attribute = self.matrix.tocsc()
        starts = by_attribute.indptr
        items = by_attribute.indices
        common = np.flatnonzero(np.diff(starts).astype(np.int64) * BITSET_RARITY >= self.n_items)
        bitset_rows = np.full(self.n_attributes, -1, np.int32)
        bitset_rows[common] = np.arange(len(common))
        bitsets = np.zeros((len(common), -(-self.n_items // 64)), np.uint64)
        for bitset, attribute in zip(bitsets, common, strict=True):
            mask = np.zeros(len(bitset) * 64, bool)
            mask[items[starts[attribute] : starts[attribute + 1]]] = True
            bitset[:] = np.packbits(mask, bitorder="little").view("<u8")
        # Unsigned ids let numba omit its check for negative indices in the innermost loops.
        return CatalogueIndex(
            n_items=self.n_items,
            n_attributes=self.n_attributes,
            item_starts=self.matrix.indptr.astype(np.uint32),
            item_attributes=self.matrix.indices.astype(np.uint32),
            attribute_starts=starts.astype(np.uint32),
            attribute_items=items.astype(np.uint32),
            bitset_rows=bitset_rows,
            bitsets=bitsets,
        )

    def __deepcopy__(self, memo: dict[int, object]) -> Catalogue:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalogue, (self.n_items, self.n_attributes, self.edges)


def _validate_id(value: int, count: int, name: str) -> int:
    if not hasattr(value, "__index__") or not 0 <= value < count:
        raise MtamcrError(f"{name} must be an integer id from 0 to {count - 1:,}, not {value!r}.")
    return int(value)

"""The -S variants ask about attributes of one type."""

from functools import lru_cache

import numpy as np
from scipy import sparse

from mtamcr_env.compiled import kernel
from mtamcr_env.data.catalogue import build_incidence_matrix
from mtamcr_env.data.dataset import Dataset


@lru_cache(4)
def _build_type_matrix(dataset: Dataset) -> sparse.csr_array:
    """Attributes by types. Those with no type share one more."""
    typed = dataset.attribute_types
    extra_type = int(typed[:, 1].max(initial=-1)) + 1
    untyped = np.setdiff1d(np.arange(dataset.n_attributes), typed[:, 0])
    pairs = np.vstack([typed, np.column_stack([untyped, np.full(len(untyped), extra_type)])])
    return build_incidence_matrix(pairs, (dataset.n_attributes, extra_type + 1))


@kernel
def _mark_best_type(
    attributes: np.ndarray, ranks: np.ndarray, starts: np.ndarray, types: np.ndarray, type_count: int
) -> np.ndarray:
    mask = np.zeros(attributes.shape, np.bool_)
    votes = np.empty(type_count)
    for row in range(len(attributes)):
        votes[:] = 0
        for position, attribute in enumerate(attributes[row]):
            if attribute >= 0:
                for edge in range(starts[attribute], starts[attribute + 1]):
                    votes[types[edge]] += 1 / ranks[row, position]
        best_type = votes.argmax()
        for position, attribute in enumerate(attributes[row]):
            if attribute >= 0:
                for edge in range(starts[attribute], starts[attribute + 1]):
                    mask[row, position] |= types[edge] == best_type
    return mask


def mark_best_type(dataset: Dataset, attributes: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """In each row of `attributes`, padded with -1, those of the type with the largest sum of 1 / `ranks`."""
    matrix = _build_type_matrix(dataset)
    return _mark_best_type(attributes, ranks, matrix.indptr, matrix.indices, matrix.shape[1])

"""The likelihood of a conversation's answers for each candidate item."""

import numpy as np

from mtamcr_env.compiled import float32, int64, kernel, noalloc_kernel, uint64
from mtamcr_env.data.catalogue import CatalogueIndex
from mtamcr_env.rules import candidates, state
from mtamcr_env.rules.settings import ACCEPTED, SKIPPED, StateLayout


@noalloc_kernel
def write_log_likelihoods(
    index: CatalogueIndex,
    layout: StateLayout,
    row: np.ndarray,
    log_ratios: np.ndarray,
    items: np.ndarray,
    log_likelihoods: np.ndarray,
    scratch_set: np.ndarray,
) -> None:
    """`compute_log_likelihoods`, with a bitset of items to overwrite."""
    log_likelihoods[:] = 0
    for answer in range(SKIPPED + 1):
        start, stop, capacity = state.get_list_bounds(layout, row, answer)
        for column in range(start, stop):
            attribute = int64(row[column])
            log_ratio = log_ratios[attribute if len(log_ratios) > 1 else 0, answer]
            if row[column + capacity] == 0 or log_ratio == 0:  # the opening is certain, and every candidate has it
                continue
            holders = scratch_set
            if index.bitset_rows[attribute] >= 0:
                holders = index.bitsets[index.bitset_rows[attribute]]
            else:
                candidates.fill_item_set(holders, index.n_items)
                candidates.narrow_set(index, holders, attribute, ACCEPTED)
            flip = uint64(log_ratio > 0)
            penalty = abs(log_ratio)
            for position in range(len(items)):
                item = uint64(items[position])
                contradicts = ((holders[item >> uint64(6)] >> (item & uint64(63))) & uint64(1)) ^ flip
                log_likelihoods[position] -= penalty * float32(np.int32(contradicts))
    best = float32(-np.inf)
    for position in range(len(items)):
        if log_likelihoods[position] > best:
            best = log_likelihoods[position]
    for position in range(len(items)):
        log_likelihoods[position] -= best


@kernel
def compute_log_likelihoods(
    index: CatalogueIndex,
    layout: StateLayout,
    row: np.ndarray,
    log_ratios: np.ndarray,
    items: np.ndarray,
    log_likelihoods: np.ndarray,
) -> None:
    """Write each item's log-likelihood of the answers in `row`, relative to the item that fits them best.

    Args:
        log_ratios: `AnswerModel.log_ratios`, float32 of shape (n_attributes or 1, 3).
        items: Item ids, uint32 of shape (n,).
        log_likelihoods: The output, float32 of shape (n,). Its maximum is 0.
    """
    scratch_set = np.empty((index.n_items + 63) // 64, np.uint64)
    write_log_likelihoods(index, layout, row, log_ratios, items, log_likelihoods, scratch_set)

"""The numbers of candidate items and attributes, kept up to date as conversations go on.

A conversation has one `entries` value for each attribute, which is 0 unless the attribute is a candidate.

- Among few candidates, it is the number that have the attribute. An item that leaves decrements its attributes.
- Among many, it is 1 + a witness: the smallest candidate that has the attribute. Candidates only ever leave, so an
  attribute needs a search only when its witness leaves, and the search resumes there.
"""

from typing import Any, NamedTuple

import numpy as np

from mtamcr_env.compiled import (
    MIN_THREAD_CONVERSATIONS,
    BoundKernel,
    copy_array,
    find_lowest_bit,
    int64,
    noalloc_kernel,
    partition_batch,
    uint64,
)
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.catalogue import CatalogueIndex
from mtamcr_env.rules import candidates, state
from mtamcr_env.rules.blocks import LANE_COUNT, AttributeBlocks, get_attribute_blocks
from mtamcr_env.rules.settings import REJECTED_ITEM, StateLayout
from mtamcr_env.threads import map_in_threads

ITEM_COUNT = 0
ATTRIBUTE_COUNT = 1
WITNESS_EDGES = 8  # witnesses are used while the candidates have more than this many edges for each attribute
MAX_OPENING_ENTRIES = 2**24  # cached for the common openings, at 4 bytes each


class _CounterState(NamedTuple):
    counts: np.ndarray  # (2, conversation)
    counted_sets: np.ndarray  # (conversation, word): the items that holder counts include
    entries: np.ndarray  # (conversation, attribute)
    opening_counts: np.ndarray  # (the opening's bitset row): its candidate attributes, or -1 until they are counted
    opening_entries: np.ndarray  # (the opening's bitset row, attribute)


@noalloc_kernel
def _add_holder(blocks: AttributeBlocks, entries: np.ndarray, item: int, change: int) -> int:
    """Add `change`, 1 or -1, to the holder counts of the attributes of `item`. Return how many become 0."""
    zero_count = 0
    for block in range(uint64(blocks.starts[item]), uint64(blocks.starts[item + 1])):
        for lane in range(LANE_COUNT):
            attribute = blocks.attributes[block, lane]
            count = np.int32(entries[attribute] + change)
            entries[attribute] = count
            zero_count += count == 0
    return zero_count


@noalloc_kernel
def _add_holders(
    blocks: AttributeBlocks, entries: np.ndarray, bits: np.ndarray, counted: np.ndarray, change: int
) -> int:
    """`_add_holder` for each item that is in only one of the sets. Then `counted` equals `bits`."""
    zero_count = 0
    for word in range(len(bits)):
        remaining = bits[word] ^ counted[word]
        while remaining:
            zero_count += _add_holder(blocks, entries, 64 * word + find_lowest_bit(remaining), change)
            remaining &= remaining - uint64(1)
        counted[word] = bits[word]
    return zero_count


@noalloc_kernel
def _update_counts(
    index: CatalogueIndex,
    blocks: AttributeBlocks,
    layout: StateLayout,
    rows: np.ndarray,
    candidate_sets: np.ndarray,
    counter: _CounterState,
    many_items: int,
    first: int,
    stop: int,
    mask: np.ndarray,
) -> None:
    """The holder count of an asked attribute or a padding lane is set to 0, so that no decrement makes it 0."""
    for env_index in range(first, stop):
        if not mask[env_index]:
            continue
        row = rows[env_index]
        turn = row[state.TURN]
        bits = candidate_sets[env_index]
        counted = counter.counted_sets[env_index]
        entries = counter.entries[env_index]
        old_count = counter.counts[ITEM_COUNT, env_index]
        item_count = old_count
        attribute_count = counter.counts[ATTRIBUTE_COUNT, env_index]
        is_narrowed = False
        cache_row = -1
        for kind in range(REJECTED_ITEM + 1):
            start, column, capacity = state.get_list_bounds(layout, row, kind)
            while column > start and row[column - 1 + capacity] == turn:
                column -= 1
                choice = int64(row[column])
                if kind == REJECTED_ITEM:
                    item_count -= 1
                    if old_count <= many_items:
                        candidates.remove_item(counted, choice)
                        attribute_count -= _add_holder(blocks, entries, choice, -1)
                elif turn == 0:
                    item_count = int64(index.attribute_starts[choice + 1]) - int64(index.attribute_starts[choice])
                    if index.bitset_rows[choice] < len(counter.opening_counts):
                        cache_row = int64(index.bitset_rows[choice])
                else:
                    entries[choice] = 0
                    attribute_count -= 1
                    is_narrowed |= candidates.is_binding(layout, kind)
        if is_narrowed:
            item_count = candidates.count_members(bits)

        if cache_row >= 0 and counter.opening_counts[cache_row] >= 0:
            attribute_count = counter.opening_counts[cache_row]
            copy_array(counter.opening_entries[cache_row], entries)
            if item_count <= many_items:
                copy_array(bits, counted)
        elif item_count > many_items:
            if turn == 0:
                entries[:] = 1
                candidates.clear_answered(layout, row, entries)
                attribute_count = index.n_attributes - 1
            for attribute in range(index.n_attributes):
                witness = int64(entries[attribute]) - 1
                if (witness >= 0) & ((turn == 0) | ~candidates.contains(bits, witness + (witness < 0))):
                    entries[attribute] = 1 + candidates.find_holder(index, bits, attribute, witness)
                    attribute_count -= entries[attribute] == 0
        elif turn == 0 or old_count > many_items or 2 * item_count < old_count:
            entries[:] = 0
            counted[:] = 0
            _add_holders(blocks, entries, bits, counted, 1)
            entries[index.n_attributes :] = 0
            candidates.clear_answered(layout, row, entries)
            attribute_count = 0
            for attribute in range(len(entries)):
                attribute_count += entries[attribute] != 0
        elif is_narrowed:
            attribute_count -= _add_holders(blocks, entries, bits, counted, -1)

        if cache_row >= 0 and counter.opening_counts[cache_row] < 0:
            counter.opening_counts[cache_row] = attribute_count
            copy_array(entries, counter.opening_entries[cache_row])
        counter.counts[ITEM_COUNT, env_index] = item_count
        counter.counts[ATTRIBUTE_COUNT, env_index] = attribute_count


class CandidateCounter:
    """Counts the candidates of `conversations`, which open with one attribute and are played by legal turns.

    Attributes:
        counts: The numbers of candidate items and of candidate attributes, int64 of shape (2, n).
    """

    def __init__(self, conversations: Conversations, candidate_sets: np.ndarray) -> None:
        self._conversations = conversations
        self._candidate_sets = candidate_sets
        self.counts = np.zeros((2, len(conversations)), np.int64)
        self._counted_sets = np.zeros_like(candidate_sets)
        self._entries = np.zeros((len(conversations), conversations.catalogue.n_attributes + LANE_COUNT), np.int32)
        self._bind_kernels()

    def _bind_kernels(self) -> None:
        conversations = self._conversations
        catalogue = conversations.catalogue
        width = self._entries.shape[1]
        parts = partition_batch(len(conversations))
        opening_count = min(len(catalogue.index.bitsets), MAX_OPENING_ENTRIES // (width * len(parts)))
        shared = (catalogue.index, get_attribute_blocks(catalogue), conversations.rules.layout)
        many_items = WITNESS_EDGES * catalogue.n_attributes * catalogue.n_items // catalogue.matrix.nnz
        self._kernels = []
        for part in parts:
            opening_cache = (np.full(opening_count, -1), np.empty((opening_count, width), np.int32))
            counter = _CounterState(self.counts, self._counted_sets, self._entries, *opening_cache)
            arguments = (conversations.rows, self._candidate_sets, counter, many_items, part.start, part.stop)
            self._kernels.append(BoundKernel(_update_counts, *shared, *arguments))

    def update(self, mask: np.ndarray) -> None:
        """Count again where the bool `mask` is set. Call it once after each opening and each turn."""
        if np.count_nonzero(mask) >= 2 * MIN_THREAD_CONVERSATIONS:
            map_in_threads(lambda update_part: update_part(mask), self._kernels)
        else:
            for update_part in self._kernels:
                update_part(mask)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts with no cached openings."""
        return {name: value for name, value in vars(self).items() if name != "_kernels"}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        self._bind_kernels()

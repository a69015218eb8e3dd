"""Which items and attributes a public state leaves, and which choices are legal in it.

A set of items, `bits`, is a bitset: uint64 of shape (ceil(n_items / 64),). A `row` is a public state.
"""

import numpy as np

from mtamcr_env.compiled import find_lowest_bit, int64, kernel, noalloc_kernel, popcount, uint64
from mtamcr_env.data.catalogue import CatalogueIndex
from mtamcr_env.rules.settings import ACCEPTED, ANY_NUMBER, ASK, REJECTED, REJECTED_ITEM, StateLayout
from mtamcr_env.rules.state import get_list_bounds

ALL_BITS = np.uint64(2**64 - 1)


def allocate_item_sets(item_count: int, count: int) -> np.ndarray:
    """`count` empty sets, one in each row."""
    return np.zeros((count, (item_count + 63) // 64), np.uint64)


@kernel
def allocate_item_set(index: CatalogueIndex) -> np.ndarray:
    """An empty set."""
    return np.zeros((index.n_items + 63) // 64, np.uint64)


@noalloc_kernel
def contains(bits: np.ndarray, item: int) -> bool:
    return (bits[uint64(item) >> uint64(6)] >> uint64(item & 63)) & uint64(1) != 0


@noalloc_kernel
def remove_item(bits: np.ndarray, item: int) -> None:
    bits[uint64(item) >> uint64(6)] &= ~(uint64(1) << uint64(item & 63))


@noalloc_kernel
def count_members(bits: np.ndarray) -> int:
    total = 0
    for word in range(len(bits)):
        total += popcount(bits[word])
    return total


@noalloc_kernel
def write_members(bits: np.ndarray, items: np.ndarray) -> int:
    """Write the members of `bits` to the start of `items`, in increasing order, and return their number."""
    count = 0
    for word in range(len(bits)):
        remaining = bits[word]
        while remaining:
            items[uint64(count)] = 64 * word + find_lowest_bit(remaining)
            remaining &= remaining - uint64(1)
            count += 1
    return count


@kernel
def list_members(bits: np.ndarray) -> np.ndarray:
    """The members of `bits` in increasing order, as uint32."""
    items = np.empty(count_members(bits), np.uint32)
    write_members(bits, items)
    return items


@noalloc_kernel
def fill_item_set(bits: np.ndarray, item_count: int) -> None:
    """Make `bits` the set of all `item_count` items."""
    for word in range(len(bits)):
        bits[word] = ALL_BITS
    if item_count & 63:
        bits[item_count >> 6] = ALL_BITS >> uint64(64 - (item_count & 63))


@noalloc_kernel
def narrow_set(index: CatalogueIndex, bits: np.ndarray, attribute: int, answer: int) -> None:
    """Remove from `bits` the items that contradict `answer`, `ACCEPTED` or `REJECTED`, about `attribute`."""
    flip = uint64(0) if answer == ACCEPTED else ALL_BITS
    if index.bitset_rows[attribute] >= 0:
        holders = index.bitsets[index.bitset_rows[attribute]]
        for word in range(len(bits)):
            bits[word] &= holders[word] ^ flip
        return
    items = index.attribute_items[index.attribute_starts[attribute] : index.attribute_starts[attribute + 1]]
    position = 0
    word = 0
    while word < len(bits):
        holder_bits = uint64(0)
        while position < len(items) and items[position] >> 6 == word:
            holder_bits |= uint64(1) << uint64(items[position] & 63)
            position += 1
        bits[word] &= holder_bits ^ flip
        next_word = int64(items[position] >> 6) if position < len(items) else len(bits)
        if answer == ACCEPTED:
            bits[word + 1 : next_word] = 0
        word = next_word


@kernel
def get_holder_set(index: CatalogueIndex, attribute: int) -> np.ndarray:
    """The set of items that have `attribute`. Do not write to it."""
    if index.bitset_rows[attribute] >= 0:
        return index.bitsets[index.bitset_rows[attribute]]
    bits = np.empty((index.n_items + 63) // 64, np.uint64)
    fill_item_set(bits, index.n_items)
    narrow_set(index, bits, int64(attribute), ACCEPTED)
    return bits


@noalloc_kernel
def has_attribute(index: CatalogueIndex, item: int, attribute: int) -> bool:
    for edge in range(index.item_starts[item], index.item_starts[item + 1]):
        if index.item_attributes[edge] >= attribute:
            return index.item_attributes[edge] == attribute
    return False


@noalloc_kernel
def is_binding(layout: StateLayout, answer: int) -> bool:
    """Whether contradicting `answer`, given to a question, can cost an item its candidacy."""
    return layout.allowed_errors != ANY_NUMBER and (
        answer == ACCEPTED or (answer == REJECTED and layout.prune_rejected)
    )


@kernel
def compute_candidate_set(index: CatalogueIndex, layout: StateLayout, row: np.ndarray) -> np.ndarray:
    """Items with the opening attributes that contradict no more answers than allowed, less the rejected items."""
    word_count = (index.n_items + 63) // 64
    max_errors = layout.allowed_errors if layout.allowed_errors > 0 else 0
    # Level e of `levels` holds the items that contradict at most e answers.
    levels = np.empty((max_errors + 1) * word_count, np.uint64)
    for errors in range(max_errors + 1):
        fill_item_set(levels[errors * word_count : (errors + 1) * word_count], index.n_items)
    for answer in range(ACCEPTED, REJECTED + 1):
        start, stop, capacity = get_list_bounds(layout, row, answer)
        for column in range(start, stop):
            is_opening = row[column + capacity] == 0 and (answer == ACCEPTED or layout.prune_rejected)
            if is_opening or is_binding(layout, answer):
                for errors in range(max_errors, -1, -1):
                    level = levels[errors * word_count : (errors + 1) * word_count]
                    narrow_set(index, level, int64(row[column]), answer)
                    if errors and not is_opening:
                        for word in range(word_count):
                            level[word] |= levels[(errors - 1) * word_count + word]
    bits = levels[max_errors * word_count :]
    start, stop, _ = get_list_bounds(layout, row, REJECTED_ITEM)
    for column in range(start, stop):
        remove_item(bits, int64(row[column]))
    return bits


@noalloc_kernel
def clear_answered(layout: StateLayout, row: np.ndarray, per_attribute: np.ndarray) -> None:
    """Zero the entries of `per_attribute`, of shape (n_attributes,), whose attributes may not be asked again."""
    for kind in range(REJECTED_ITEM):
        start, stop, _ = get_list_bounds(layout, row, kind)
        for column in range(start, stop):
            per_attribute[row[column]] = 0


@noalloc_kernel
def find_holder(index: CatalogueIndex, bits: np.ndarray, attribute: int, lower_bound: int) -> int:
    """The smallest member of `bits` that has `attribute`, or -1. Words before that of item `lower_bound` hold none."""
    if index.bitset_rows[attribute] >= 0:
        holders = index.bitsets[index.bitset_rows[attribute]]
        for word in range(uint64(lower_bound >> 6), uint64(len(bits))):
            if bits[word] & holders[word]:
                return 64 * int64(word) + find_lowest_bit(bits[word] & holders[word])
        return -1
    for edge in range(uint64(index.attribute_starts[attribute]), uint64(index.attribute_starts[attribute + 1])):
        if contains(bits, int64(index.attribute_items[edge])):
            return int64(index.attribute_items[edge])
    return -1


@kernel
def compute_attribute_mask(index: CatalogueIndex, layout: StateLayout, row: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """1 for each candidate attribute, given the candidate items `bits`; uint8 of shape (n_attributes,)."""
    flags = np.empty(index.n_attributes, np.uint8)
    # Among many items, finding one holder of each attribute is quicker than reading every item.
    if count_members(bits) > 4 * index.n_attributes:
        for attribute in range(index.n_attributes):
            flags[attribute] = find_holder(index, bits, attribute, 0) >= 0
    else:
        flags[:] = 0
        for item in list_members(bits):
            for edge in range(uint64(index.item_starts[item]), uint64(index.item_starts[item + 1])):
                flags[index.item_attributes[edge]] = 1
    clear_answered(layout, row, flags)
    return flags


@noalloc_kernel
def filter_legal_choices(
    index: CatalogueIndex,
    layout: StateLayout,
    row: np.ndarray,
    bits: np.ndarray,
    option: int,
    choices: np.ndarray,
    kept: np.ndarray,
) -> int:
    """Write the legal `choices`, given the candidates `bits`, to `kept`, padded with -1. Return the number dropped."""
    limit = layout.max_attributes if option == ASK else layout.max_items
    kept[:] = -1
    kept_count = 0
    dropped_count = 0
    for position in range(len(choices)):
        choice = choices[position]
        if choice < 0:
            continue
        legal = kept_count < limit and choice < (index.n_attributes if option == ASK else index.n_items)
        for earlier in range(kept_count):
            legal &= kept[earlier] != choice
        if legal and option == ASK:
            legal = find_holder(index, bits, choice, 0) >= 0
            for kind in range(REJECTED_ITEM):
                start, stop, _ = get_list_bounds(layout, row, kind)
                for column in range(start, stop):
                    legal &= row[column] != choice
        elif legal:
            legal = contains(bits, choice)
        if legal:
            kept[kept_count] = choice
            kept_count += 1
        else:
            dropped_count += 1
    return dropped_count

"""A conversation's public state: one int32 row, which never holds the target.

A row is the user, the turns played and the length of each of four lists; then each list's ids and the
turn of each id (0 for the opening), padded with -1; then the outcome of each turn.
A list's `kind` is `ACCEPTED`, `REJECTED`, `SKIPPED` or `REJECTED_ITEM`.
"""

from functools import cache

import numpy as np

from mtamcr_env.compiled import int64, kernel, noalloc_kernel
from mtamcr_env.rules.settings import (
    ACCEPTED,
    ASK,
    EMPTY,
    FOUND,
    MISSED,
    NONE_ACCEPTED,
    NOT_PLAYED,
    REJECTED_ITEM,
    SOME_ACCEPTED,
    StateLayout,
)

USER = 0
TURN = 1
LENGTHS = 2
HEADER = 6
LISTS = ("accepted", "rejected", "skipped", "rejected_items")


@cache
def columns(layout: StateLayout) -> dict[str, slice]:
    """The columns of each list, of its turns (`NAME_turn`) and of `outcomes`."""
    capacities = (layout.attribute_capacity,) * 3 + (layout.item_capacity,)
    slices = {}
    start = HEADER
    for name, capacity in zip(LISTS, capacities, strict=True):
        slices[name] = slice(start, start + capacity)
        slices[f"{name}_turn"] = slice(start + capacity, start + 2 * capacity)
        start += 2 * capacity
    return slices | {"outcomes": slice(start, start + layout.max_turns)}


def allocate_rows(layout: StateLayout, count: int) -> np.ndarray:
    """`count` zeroed rows."""
    return np.zeros((count, columns(layout)["outcomes"].stop), np.int32)


@noalloc_kernel
def get_list_bounds(layout: StateLayout, row: np.ndarray, kind: int) -> tuple[int, int, int]:
    """The start and stop columns of the ids of list `kind`, and its capacity: the offset from an id to its turn."""
    start = HEADER + 2 * kind * layout.attribute_capacity
    capacity = layout.item_capacity if kind == REJECTED_ITEM else layout.attribute_capacity
    return start, start + row[LENGTHS + kind], capacity


@kernel
def get_answered_ids(layout: StateLayout, row: np.ndarray, kind: int) -> np.ndarray:
    """A view of the ids of list `kind`, in order."""
    start, stop, _ = get_list_bounds(layout, row, kind)
    return row[start:stop]


@kernel
def get_answer_turns(layout: StateLayout, row: np.ndarray, kind: int) -> np.ndarray:
    """A view of the turn of each id of list `kind`."""
    start, stop, capacity = get_list_bounds(layout, row, kind)
    return row[start + capacity : stop + capacity]


@noalloc_kernel
def record(layout: StateLayout, row: np.ndarray, kind: int, choice: int, turn: int) -> None:
    """Append `choice` to list `kind`. Raises `IndexError` if the list is full."""
    start, stop, capacity = get_list_bounds(layout, row, kind)
    if stop - start == capacity:
        raise IndexError("more answers than the rules allow in one conversation")
    row[stop] = choice
    row[stop + capacity] = turn
    row[LENGTHS + kind] += 1


@noalloc_kernel
def begin(layout: StateLayout, row: np.ndarray, user: int, opening: np.ndarray) -> None:
    """Overwrite `row` with the state before the first turn. `opening` holds attribute ids."""
    for column in range(len(row)):
        row[column] = -1 if HEADER <= column < len(row) - layout.max_turns else NOT_PLAYED
    row[USER] = user
    for position in range(len(opening)):
        record(layout, row, ACCEPTED, opening[position], 0)


@noalloc_kernel
def record_link(layout: StateLayout, row: np.ndarray, option: int, choice: int, answer: int) -> None:
    """Record one answer of the turn in progress. An accepted item ends the conversation and is not listed."""
    if option == ASK or answer != ACCEPTED:
        record(layout, row, answer if option == ASK else REJECTED_ITEM, choice, int64(row[TURN]) + 1)


@noalloc_kernel
def record_turn(layout: StateLayout, row: np.ndarray, option: int, choices: np.ndarray, answers: np.ndarray) -> int:
    """Apply a turn's `choices`, padded with -1, and their `answers`. Return the rank of the accepted item, or 0."""
    if row[TURN] >= layout.max_turns:
        raise IndexError("more turns than the rules allow in one conversation")
    outcome = EMPTY
    rank = 0
    for position in range(len(choices)):
        if choices[position] < 0:
            break
        record_link(layout, row, option, choices[position], answers[position])
        if option == ASK:
            accepted = outcome == SOME_ACCEPTED or answers[position] == ACCEPTED
            outcome = SOME_ACCEPTED if accepted else NONE_ACCEPTED
        elif answers[position] == ACCEPTED:
            outcome = FOUND
            rank = position + 1
            break
        else:
            outcome = MISSED
    row[len(row) - layout.max_turns + row[TURN]] = outcome
    row[TURN] += 1
    return rank


@noalloc_kernel
def find_invalid_column(
    layout: StateLayout, rows: np.ndarray, item_count: int, attribute_count: int
) -> tuple[int, int]:
    """The row and column of the first value that would take a kernel out of bounds, or (-1, -1)."""
    for row_index in range(len(rows)):
        row = rows[row_index]
        if row[USER] < -1:
            return row_index, USER
        if not 0 <= row[TURN] <= layout.max_turns:
            return row_index, TURN
        for kind in range(REJECTED_ITEM + 1):
            start, stop, capacity = get_list_bounds(layout, row, kind)
            if not 0 <= stop - start <= capacity:
                return row_index, LENGTHS + kind
            for column in range(start, stop):
                if not 0 <= row[column] < (item_count if kind == REJECTED_ITEM else attribute_count):
                    return row_index, column
                if not 0 <= row[column + capacity] <= row[TURN] + 1:
                    return row_index, column + capacity
    return -1, -1

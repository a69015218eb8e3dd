"""A batch of public states: all that an agent is told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtamcr_env.compiled import copy_array, hash_integers, hash_uniform, int64, kernel, noalloc_kernel
from mtamcr_env.data.catalogue import Catalogue, CatalogueIndex
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.errors import MtamcrError, check_range
from mtamcr_env.inference.answer_model import AnswerModel
from mtamcr_env.rules import candidates, state
from mtamcr_env.rules.settings import ANONYMOUS_USER, ASK, MAX_OPENING, RECOMMEND, SKIPPED, Rules, StateLayout

MAX_ID = 2**31 - 1


@kernel
def _write_candidate_sets(index: CatalogueIndex, layout: StateLayout, rows: np.ndarray, sets: np.ndarray) -> None:
    for row_index in range(len(rows)):
        copy_array(candidates.compute_candidate_set(index, layout, rows[row_index]), sets[row_index])


@kernel
def _write_attribute_masks(index: CatalogueIndex, layout: StateLayout, rows: np.ndarray, masks: np.ndarray) -> None:
    for row_index in range(len(rows)):
        bits = candidates.compute_candidate_set(index, layout, rows[row_index])
        copy_array(candidates.compute_attribute_mask(index, layout, rows[row_index], bits), masks[row_index])


@noalloc_kernel
def _record_links(layout: StateLayout, rows: np.ndarray, option: int, choices: np.ndarray, answers: np.ndarray) -> None:
    for row_index in range(len(rows)):
        state.record_link(layout, rows[row_index], option, choices[row_index], answers[row_index])


@noalloc_kernel
def _hash_rows(rows: np.ndarray, seed: int, numbers: np.ndarray) -> None:
    for row_index in range(len(rows)):
        key = seed
        for column in range(rows.shape[1]):
            if rows[row_index, column] >= 0:
                key = hash_integers(key, int64(rows[row_index, column]))
        for draw in range(numbers.shape[1]):
            numbers[row_index, draw] = hash_uniform(key, draw)


def _validate_ids(values: Any, name: str) -> np.ndarray:
    """`values` as an array of whole numbers that int32 holds."""
    array = np.asarray(values)
    if array.dtype != np.int32 and not (
        array.dtype.kind in "iuf" and ((array >= -1) & (array <= MAX_ID) & (array == np.floor(array))).all()
    ):
        raise MtamcrError(f"{name} must hold whole numbers from -1 to {MAX_ID:,}, not {values!r:.100}.")
    return array


@dataclass(frozen=True, eq=False)
class Conversations:
    """The user and the answers of n conversations, which determine their candidates. Index it to copy a part.

    Attributes:
        catalogue: The items and their attributes.
        rules: The rules that the conversations follow.
        rows: The public states, int32 of shape (n, columns); see `mtamcr_env.rules.state`. Validated on construction.
        answer_model: Set by a chat, to override the agent's own.
        item_mask: Set by a chat: the items that fit its messages and are available, bool of shape (n_items,).
    """

    catalogue: Catalogue
    rules: Rules
    rows: np.ndarray
    answer_model: AnswerModel | None = None
    item_mask: np.ndarray | None = None

    def __post_init__(self) -> None:
        layout = self.rules.layout
        columns = state.columns(layout)
        width = columns["outcomes"].stop
        rows = np.ascontiguousarray(_validate_ids(self.rows, "rows"), np.int32)
        if rows.ndim != 2 or rows.shape[1] != width:
            raise MtamcrError(f"rows must have shape (n, {width}) under {self.rules}, not {rows.shape}.")
        object.__setattr__(self, "rows", rows)
        mask = self.item_mask
        if mask is not None and (np.shape(mask) != (self.catalogue.n_items,) or np.asarray(mask).dtype != bool):
            raise MtamcrError(f"item_mask must be a bool array of shape ({self.catalogue.n_items},).")
        row, column = state.find_invalid_column(layout, rows, self.catalogue.n_items, self.catalogue.n_attributes)
        if row >= 0:
            names = ["user", "turn", *(f"the length of {name}" for name in state.LISTS)]
            names += [name for name, span in columns.items() for _ in range(span.start, span.stop)]
            raise MtamcrError(
                f"Conversation {row} has the invalid value {rows[row, column]} in {names[column]}. The catalogue has "
                f"{self.catalogue.n_items:,} items and {self.catalogue.n_attributes:,} attributes, max_turns is "
                f"{layout.max_turns}, and lists are padded with -1 at the end."
            )

    @classmethod
    def opened(
        cls, catalogue: Catalogue, rules: Rules, users: Sequence[int], openings: Sequence[Sequence[int]]
    ) -> Conversations:
        """Conversations before their first turn.

        Args:
            users: The user of each conversation; -1 is anonymous.
            openings: For each conversation, up to `MAX_OPENING` attribute ids.
        """
        if len(users) != len(openings):
            raise MtamcrError(f"Got {len(users)} users and {len(openings)} openings; expected one of each per row.")
        rows = state.allocate_rows(rules.layout, len(users))
        for row, user, opening in zip(rows, users, openings, strict=True):
            check_range("user", user, ANONYMOUS_USER, MAX_ID, whole=True)
            check_range("The number of opening attributes", len(opening), 0, MAX_OPENING)
            for attribute in opening:
                check_range("An opening attribute", attribute, 0, catalogue.n_attributes - 1, whole=True)
            state.begin(rules.layout, row, int(user), np.array(list(dict.fromkeys(opening)), np.int64))
        return cls(catalogue, rules, rows)

    @classmethod
    def from_observation(cls, catalogue: Catalogue, rules: Rules, observation: Mapping[str, Any]) -> Conversations:
        """The states behind an `observation` of `actions="turn"`, single or batched."""
        columns: dict[str, int | slice] = {"user": state.USER, "turn": state.TURN, **state.columns(rules.layout)}
        if missing := [name for name in columns if name not in observation]:
            raise MtamcrError(f"The observation has no {missing[0]!r}. Expected one of actions='turn'.")
        rows = state.allocate_rows(rules.layout, np.size(observation["user"]))
        for name, column in columns.items():
            values = _validate_ids(observation[name], f"observation[{name!r}]")
            shape = rows[:, column].shape
            if values.shape not in (shape, shape[1:]):
                raise MtamcrError(f"observation[{name!r}] has shape {values.shape}; expected {shape} under {rules}.")
            rows[:, column] = values
            if name in state.LISTS:
                rows[:, state.LENGTHS + state.LISTS.index(name)] = (values != -1).sum(axis=-1)
        return cls(catalogue, rules, rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: Any) -> Conversations:
        rows = np.atleast_2d(self.rows[selection])
        return replace(self, rows=rows if rows.flags.owndata else rows.copy())

    @property
    def user(self) -> np.ndarray:
        """The user of each conversation, or -1; int32 of shape (n,)."""
        return self.rows[:, state.USER]

    @property
    def turn(self) -> np.ndarray:
        """The turns played so far; int32 of shape (n,)."""
        return self.rows[:, state.TURN]

    def field(self, name: str) -> np.ndarray:
        """A list of the observation, such as `accepted` or `outcomes`; int32 of shape (n, capacity)."""
        return self.rows[:, state.columns(self.rules.layout)[name]]

    def check_dataset(self, dataset: Dataset) -> None:
        """Raise `MtamcrError` unless the catalogue has the size of `dataset`'s, and every user is in `dataset`."""
        own = self.catalogue.matrix
        expected = dataset.catalogue.matrix
        if own is not expected and (own.shape != expected.shape or own.nnz != expected.nnz):
            raise MtamcrError(
                f"The conversations have a catalogue of {own.shape[0]:,} items and {own.shape[1]:,} "
                f"attributes, which is not that of dataset {dataset.name!r}."
            )
        if (unknown := (self.user < ANONYMOUS_USER) | (self.user >= dataset.n_users)).any():
            raise MtamcrError(f"Dataset {dataset.name!r} has no user {self.user[unknown][0]}. User -1 is anonymous.")

    def _select_one(self, index: int) -> Conversations:
        check_range("The conversation's index", index, -len(self), len(self) - 1, whole=True)
        return self[index]

    def candidate_items(self, index: int = 0) -> np.ndarray:
        """The candidate items of conversation `index`, in increasing order."""
        return np.flatnonzero(self._select_one(index).compute_item_masks())

    def candidate_attributes(self, index: int = 0) -> np.ndarray:
        """The attributes that conversation `index` may ask, in increasing order."""
        return np.flatnonzero(self._select_one(index).compute_attribute_masks())

    def compute_candidate_sets(self) -> np.ndarray:
        """The candidate items as bitsets, uint64 of shape (n, ceil(n_items / 64))."""
        sets = candidates.allocate_item_sets(self.catalogue.n_items, len(self))
        _write_candidate_sets(self.catalogue.index, self.rules.layout, self.rows, sets)
        return sets

    def compute_item_masks(self) -> np.ndarray:
        """Which items each conversation may recommend, as bool of shape (n, n_items)."""
        packed = self.compute_candidate_sets().view(np.uint8)
        return np.unpackbits(packed, axis=1, count=self.catalogue.n_items, bitorder="little").view(bool)

    def compute_attribute_masks(self) -> np.ndarray:
        """Which attributes each conversation may ask, as bool of shape (n, n_attributes)."""
        masks = np.empty((len(self), self.catalogue.n_attributes), np.uint8)
        _write_attribute_masks(self.catalogue.index, self.rules.layout, self.rows, masks)
        return masks.view(bool)

    def count_items(self) -> np.ndarray:
        """The number of candidate items of each conversation, int64 of shape (n,)."""
        return np.bitwise_count(self.compute_candidate_sets()).sum(axis=1, dtype=np.int64)

    def imagine(self, option: int, choices: np.ndarray, answers: np.ndarray) -> Conversations:
        """A copy with one more answer in each conversation's current turn.

        Args:
            option: `ASK` or `RECOMMEND`, for all the conversations.
            choices: An attribute or item id for each conversation, shape (n,).
            answers: `ACCEPTED`, `REJECTED` or `SKIPPED` for each, shape (n,).
        """
        check_range("option", option, ASK, RECOMMEND, whole=True)
        choices = _validate_ids(choices, "choices").astype(np.int64)
        answers = _validate_ids(np.asarray(answers) + 0, "answers").astype(np.int64)  # the sum converts booleans
        id_count = self.catalogue.n_attributes if option == ASK else self.catalogue.n_items
        if choices.shape != (len(self),) or answers.shape != (len(self),):
            raise MtamcrError("imagine takes one choice and one answer for each conversation.")
        if ((choices < 0) | (choices >= id_count) | (answers < 0) | (answers > SKIPPED)).any():
            raise MtamcrError("imagine takes catalogue ids, and answers ACCEPTED, REJECTED or SKIPPED.")
        imagined = self[:]
        try:
            _record_links(self.rules.layout, imagined.rows, int(option), choices, answers)
        except IndexError as error:
            raise MtamcrError(f"imagine cannot record {error}.") from None
        return imagined

    def luck(self, seed: int, count: int = 1) -> np.ndarray:
        """Uniform numbers of shape (n, `count`) that `seed` and each state determine, whatever the batch."""
        numbers = np.empty((len(self), count))
        _hash_rows(self.rows, seed, numbers)
        return numbers

"""The settings of the rules, and the codes for options, answers and outcomes."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from mtamcr_env.errors import MtamcrError, check_range


class Option(IntEnum):
    """The kind of a turn."""

    ASK = 0
    RECOMMEND = 1


class Answer(IntEnum):
    """The user's answer to one choice."""

    ACCEPTED = 0
    REJECTED = 1
    SKIPPED = 2


# The same values as plain integers, which kernels can use as indices.
ASK, RECOMMEND = map(int, Option)
ACCEPTED, REJECTED, SKIPPED = map(int, Answer)
REJECTED_ITEM = 3  # the public state has one list for each answer, and this one
NO_ANSWER = -1

# The outcome of a turn.
NOT_PLAYED, SOME_ACCEPTED, NONE_ACCEPTED, MISSED, FOUND, EMPTY = range(6)
N_OUTCOMES = 6

ANONYMOUS_USER = -1
ANY_NUMBER = -1
MAX_CHOICES = 100
MAX_TURNS = 200
MAX_OPENING = 8  # attributes that a person may name at the start


class StateLayout(NamedTuple):
    """`Rules` as kernels take them."""

    max_attributes: int
    max_items: int
    max_turns: int
    prune_rejected: bool
    allowed_errors: int
    attribute_capacity: int
    item_capacity: int


@dataclass(frozen=True)
class Rules:
    """The limits of a conversation, and which items remain candidates.

    Attributes:
        max_attributes: Questions in a turn.
        max_items: Items in a list.
        max_turns: Turns in a conversation.
        prune_rejected: Whether a rejected attribute removes the items that have it.
        allowed_errors: How many answers a candidate may contradict, or `ANY_NUMBER`. The opening always holds.
    """

    max_attributes: int = 3
    max_items: int = 10
    max_turns: int = 15
    prune_rejected: bool = True
    allowed_errors: int = 0

    def __post_init__(self) -> None:
        check_range("max_attributes", self.max_attributes, 1, MAX_CHOICES, whole=True)
        check_range("max_items", self.max_items, 1, MAX_CHOICES, whole=True)
        check_range("max_turns", self.max_turns, 1, MAX_TURNS, whole=True)
        check_range("allowed_errors", self.allowed_errors, ANY_NUMBER, 20_000, whole=True)
        if not isinstance(self.prune_rejected, bool):
            raise MtamcrError(f"prune_rejected must be True or False, not {self.prune_rejected!r}.")

    @property
    def width(self) -> int:
        """The length of a turn's padded `choices`."""
        return max(self.max_attributes, self.max_items)

    def limit(self, option: int) -> int:
        """The largest number of choices in a turn of `option`."""
        return self.max_attributes if option == ASK else self.max_items

    @cached_property
    def layout(self) -> StateLayout:
        return StateLayout(
            max_attributes=int(self.max_attributes),
            max_items=int(self.max_items),
            max_turns=int(self.max_turns),
            prune_rejected=self.prune_rejected,
            allowed_errors=int(self.allowed_errors),
            attribute_capacity=MAX_OPENING + int(self.max_turns) * int(self.max_attributes),
            item_capacity=int(self.max_turns) * int(self.max_items),
        )

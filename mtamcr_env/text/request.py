"""The result of parsing a free-text message."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

type CorrectionKind = Literal["spelling", "synonym", "partial"]


class Correction(NamedTuple):
    """`text` is not a form of the attribute's name but was applied as `attribute`. Show it to the user."""

    text: str
    attribute: int
    kind: CorrectionKind


class Suggestion(NamedTuple):
    """`text` was not applied. It may mean one of `attributes`, the likeliest first."""

    text: str
    attributes: list[int]


class NumericRange(NamedTuple):
    """A constraint on the exact values of a numeric attribute type.

    Attributes:
        type: Index into `dataset.names.types`.
        low: Inclusive lower bound, or -inf.
        high: Inclusive upper bound, or inf. "Under 100" gives the largest float below 100.
        label: The constraint for display, such as "price: under 100".
        attributes: The type's attributes whose intervals overlap the range.
    """

    type: int
    low: float
    high: float
    label: str
    attributes: list[int]

    def contains(self, values: np.ndarray) -> np.ndarray:
        """A boolean mask of the shape of `values`, false at NaN."""
        return (values >= self.low) & (values <= self.high)


@dataclass
class Request:
    """What a message asks for. Lists are in text order and hold no duplicates.

    Attributes:
        accepted: Ids of the requested attributes.
        rejected: Ids of the negated attributes.
        items: Ids of the named items. A name that several items share gives all of them.
        unmatched: Content words that were not applied.
        rejected_items: Ids of the negated items.
        skipped: Ids of the attributes that the user is indifferent to.
        skipped_types: Indices of the attribute types that the user is indifferent to.
        groups: A partition of `accepted`. An item fits if it has at least one attribute of every group.
        ranges: Numeric constraints. They are not repeated in `accepted`.
        corrections: Inexact matches that were applied.
        suggestions: Candidates for unmatched or ambiguous words.
    """

    accepted: list[int] = field(default_factory=list)
    rejected: list[int] = field(default_factory=list)
    items: list[int] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    rejected_items: list[int] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)
    skipped_types: list[int] = field(default_factory=list)
    groups: list[list[int]] = field(default_factory=list)
    ranges: list[NumericRange] = field(default_factory=list)
    corrections: list[Correction] = field(default_factory=list)
    suggestions: list[Suggestion] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        """Whether no part of the message was applied."""
        constraints = (self.accepted, self.rejected, self.items, self.rejected_items, self.ranges)
        return not any((*constraints, self.skipped, self.skipped_types))

"""The stored form of a conversation. It holds names and the owner's keys, so it outlives a catalogue version."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Condition(NamedTuple):
    """The variants that have the attribute `name`, belong to the item with key `name`, or lie in a numeric range."""

    kind: Literal["attribute", "item", "range"]
    type: str
    label: str  # the value as displayed, without its type
    name: str = ""
    low: float | None = None  # both bounds are inclusive; None is unbounded
    high: float | None = None


class Constraint(NamedTuple):
    """What one answer or phrase says about one attribute type.

    A variant satisfies it if it meets any of `accepted`, or if `allows_other` and it meets none of `rejected`.
    """

    type: str
    accepted: tuple[Condition, ...] = ()
    rejected: tuple[Condition, ...] = ()
    allows_other: bool = True
    is_stated: bool = False  # typed text is a filter, whereas an answer may be a mistake

    @property
    def is_no_preference(self) -> bool:
        return not (self.accepted or self.rejected)

    @property
    def label(self) -> str:
        """For example "colour: red or blue", "colour: not red" or "colour: any"."""
        if self.accepted:
            labels = dict.fromkeys(condition.label for condition in self.accepted)
            text = " or ".join([*labels, *["another"] * self.allows_other])
        elif self.rejected:
            text = "not " + ", ".join(dict.fromkeys(condition.label for condition in self.rejected))
        else:
            text = "any"
        return f"{self.type}: {text}" if self.type else text


class Proposal(NamedTuple):
    """One turn as it was displayed: a question about one type, yes/no questions about attributes, or a list.

    `ids` are what a client sends back. A question about a type has one more id than `choices`, for "another".
    """

    kind: Literal["type", "attributes", "list"]
    choices: tuple[Condition, ...]
    ids: tuple[int, ...]


class Note(NamedTuple):
    """Typed words that were read as the attribute in `attributes`, or were not applied and may mean any of them."""

    kind: Literal["corrected", "unmatched"]
    text: str
    attributes: tuple[str, ...] = ()


class Step(NamedTuple):
    """One action of the shopper, which is the unit of undo.

    Attributes:
        proposal: The turn that was pending, which undo restores.
        is_answer: Whether the step answered `proposal`, and so spent a turn.
        accepted, skipped: Indices into `proposal.ids`.
        constraints: The constraints that it added. A constraint's id is its index among those of all steps.
        removed: The ids of the constraints that it removed.
        found: The item that it chose.
    """

    proposal: Proposal | None = None
    is_answer: bool = False
    accepted: tuple[int, ...] = ()
    skipped: tuple[int, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    removed: tuple[int, ...] = ()
    notes: tuple[Note, ...] = ()
    found: Condition | None = None

    @property
    def is_skip(self) -> bool:
        return self.proposal is not None and len(self.skipped) >= max(len(self.proposal.choices), 1)


@dataclass
class Transcript:
    """`steps[0]` is the opening, and `proposal` is the pending turn. `user` is the owner's id, or None."""

    user: str | None
    by_type: bool
    steps: list[Step]
    proposal: Proposal | None = None

    @property
    def answers(self) -> list[tuple[Proposal, Step]]:
        """The answered turns."""
        return [(step.proposal, step) for step in self.steps if step.is_answer and step.proposal]

    @property
    def constraints(self) -> dict[int, Constraint]:
        """The constraints in force, by id."""
        removed = {index for step in self.steps for index in step.removed}
        added = (constraint for step in self.steps for constraint in step.constraints)
        return {index: constraint for index, constraint in enumerate(added) if index not in removed}

    @property
    def rejected_keys(self) -> set[str]:
        """The keys of the items in rejected lists, less those that the shopper named afterwards."""
        keys: set[str] = set()
        for step in self.steps:
            if step.is_answer and step.proposal and step.proposal.kind == "list" and not step.found:
                keys.update(choice.name for choice in step.proposal.choices)
            for constraint in step.constraints:
                keys.difference_update(choice.name for choice in constraint.accepted if choice.kind == "item")
        return keys

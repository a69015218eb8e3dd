"""Turns, answers and parsed requests as English text, for rendering, transcripts, the terminal and prompts."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from mtamcr_env.rules.settings import ACCEPTED, ASK, REJECTED, SKIPPED
from mtamcr_env.text.request import Request
from mtamcr_env.text.terminal import sanitize_text

type Exchange = tuple[int, Sequence[int], Sequence[int]]  # option, choices, answers

ANSWER_LABELS = {ACCEPTED: "Yes", REJECTED: "No", SKIPPED: "Don't know"}


class NameLookup(Protocol):
    """The part of `Dataset.names` that the formatter reads."""

    @property
    def types(self) -> Sequence[str]: ...

    def item(self, item: int, /) -> str: ...

    def attribute(self, attribute: int, /) -> str: ...


def format_opening(names: NameLookup, attributes: Iterable[int]) -> str:
    """The user's first message, which names the attribute ids in `attributes`."""
    listed = " and ".join(map(names.attribute, attributes))
    return f"I'd like something with {listed}." if listed else "I'd like a recommendation."


def format_turn(names: NameLookup, option: int, choices: Sequence[int]) -> str:
    """The agent's message. `choices` holds unpadded attribute ids if `option` is `ASK`, otherwise item ids."""
    if not choices:
        return "(says nothing)"
    if option == ASK:
        return f"Which of these fit: {', '.join(map(names.attribute, choices))}?"
    return f"How about {'; '.join(map(names.item, choices))}?"


def format_answers(names: NameLookup, option: int, choices: Sequence[int], answers: Sequence[int]) -> str:
    """The user's reply to a turn. `answers` holds `ACCEPTED`, `REJECTED` or `SKIPPED` for each of `choices`."""
    if option != ASK:
        return f"Yes, {names.item(choices[answers.index(ACCEPTED)])}!" if ACCEPTED in answers else "None of those."
    sentences = []
    for code, label in ANSWER_LABELS.items():
        listed = [names.attribute(choice) for choice, answer in zip(choices, answers, strict=True) if answer == code]
        if listed:
            sentences.append(f"{label}: {', '.join(listed)}.")
    return " ".join(sentences)


def format_exchange(names: NameLookup, option: int, choices: Sequence[int], answers: Sequence[int]) -> list[str]:
    """The `Agent:` line of a turn and, unless `choices` is empty, the `User:` line."""
    lines = [f"Agent: {format_turn(names, option, choices)}"]
    if choices:
        lines.append(f"User: {format_answers(names, option, choices, answers)}")
    return lines


def format_dialogue(names: NameLookup, opening: Iterable[int], exchanges: Iterable[Exchange]) -> list[str]:
    """One sanitized line for each message of a conversation."""
    lines = [f"User: {format_opening(names, opening)}"]
    for exchange in exchanges:
        lines += format_exchange(names, *exchange)
    return [sanitize_text(line) for line in lines]


def format_outcome(names: NameLookup, exchanges: Sequence[Exchange], target: int | None = None) -> str:
    """The sanitized last line of a finished conversation. A failure names `target`, if given."""
    if exchanges and exchanges[-1][0] != ASK and ACCEPTED in exchanges[-1][2]:
        return f"Found in turn {len(exchanges)}, at rank {exchanges[-1][2].index(ACCEPTED) + 1}."
    return "Out of turns." if target is None else sanitize_text(f"Out of turns. The target was {names.item(target)}.")


def format_request(names: NameLookup, request: Request) -> list[str]:
    """Sanitized lines that tell a person how `parse_request` read their message."""
    understood = [" or ".join(map(names.attribute, group)) for group in request.groups]
    understood += [numeric_range.label for numeric_range in request.ranges]
    sections = {
        "Understood": [*understood, *map(names.item, request.items)],
        "Excluded": [*map(names.attribute, request.rejected), *map(names.item, request.rejected_items)],
        "No preference": [*map(names.attribute, request.skipped), *(names.types[i] for i in request.skipped_types)],
        "Not understood": request.unmatched,
    }
    lines = [f"{label}: {', '.join(values)}." for label, values in sections.items() if values]
    lines += [f'Read "{text}" as {names.attribute(attribute)}.' for text, attribute, _ in request.corrections]
    lines += [
        f'By "{text}", did you mean {" or ".join(map(names.attribute, attributes))}?'
        for text, attributes in request.suggestions
    ]
    return [sanitize_text(line) for line in lines]

"""Text actions, `ask: NAME; NAME` and `recommend: NAME; NAME`, and the unambiguous names that they use."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtamcr_env.data.dataset import Dataset
from mtamcr_env.rules.settings import ASK, RECOMMEND
from mtamcr_env.text.terminal import sanitize_text

VERBS = {ASK: "ask", RECOMMEND: "recommend"}
MAX_ACTION_LENGTH = 50_000  # characters, reasoning included
MAX_NAME_PARTS = 500  # of one action, between semicolons

_COMMAND = re.compile(r"\b(ask|recommend)[* ]*:(.*)", re.IGNORECASE)
_ID_SUFFIX = re.compile(r"#\d+$")
_DECORATION = " \t\"'`*.$}"


def _normalize_spaces(name: str) -> str:
    return " ".join(sanitize_text(name).split())


def _create_loose_key(name: str) -> str:
    return _normalize_spaces(name.strip()).casefold().strip(_DECORATION)


class LabelTable:
    """A distinct one-line label for each id: its name, followed by ` #ID` if the name alone would be ambiguous.

    Args:
        names: The name of each id.
        aliases: A second name for each id, accepted in actions. May be empty.
    """

    def __init__(self, names: Iterable[str], aliases: Sequence[str] = ()) -> None:
        self._names = list(map(_normalize_spaces, names))
        self._aliases = aliases
        counts = Counter(self._names)
        self.labels = [
            f"{name} #{identifier}".lstrip()
            if counts[name] > 1 or not name or ";" in name or _ID_SUFFIX.search(name)
            else name
            for identifier, name in enumerate(self._names)
        ]
        self._ids = {label: identifier for identifier, label in enumerate(self.labels)}
        self._max_part_count = max((name.count(";") for name in self._names), default=0) + 1

    @cached_property
    def _loose_ids(self) -> dict[str, list[int]]:
        ids = defaultdict(list)
        for identifier, (name, label) in enumerate(zip(self._names, self.labels, strict=True)):
            for key in {_create_loose_key(name), _create_loose_key(label)}:
                ids[key].append(identifier)
        alias_ids = defaultdict(list)
        for identifier, alias in enumerate(self._aliases):
            alias_ids[_create_loose_key(alias)].append(identifier)
        return dict(alias_ids | ids)

    def find_ids(self, text: str) -> list[int]:
        """The id with the label `text`; otherwise all with that name or alias, ignoring case and quotation marks."""
        if (identifier := self._ids.get(text.strip())) is not None:
            return [identifier]
        key = _create_loose_key(text)
        return self._loose_ids.get(key, []) if key else []

    def split_names(self, text: str) -> tuple[list[list[int]], list[str]]:
        """The ids of each name in a list separated by semicolons, and the parts that are not names."""
        parts = text.split(";", MAX_NAME_PARTS)
        if (exact_ids := self._split_labels(parts)) is not None:
            return [[identifier] for identifier in exact_ids], []
        matches = []
        unknown = []
        start = 0
        while start < len(parts):
            length = self._count_name_parts(parts[start : start + self._max_part_count])
            name = ";".join(parts[start : start + length])
            start += length
            if ids := self.find_ids(name):
                matches.append(ids)
            elif all(listed := [self.find_ids(part) for part in name.split(",", MAX_NAME_PARTS)]):
                matches += listed
            elif name.strip(_DECORATION):
                unknown.append(name.strip())
        return matches, unknown

    def _split_labels(self, parts: list[str]) -> list[int] | None:
        """The ids if `parts` consists of exact labels alone, as `format_action` writes them."""
        with suppress(KeyError):  # the last part of a label with a semicolon is never a label
            return [self._ids[part.strip()] for part in parts]
        ids = []
        start = 0
        while start < len(parts):
            for stop in range(min(start + self._max_part_count, len(parts)), start, -1):
                if (identifier := self._ids.get(";".join(parts[start:stop]).strip())) is not None:
                    break
            else:
                return None
            ids.append(identifier)
            start = stop
        return ids

    def _count_name_parts(self, parts: list[str]) -> int:
        """How many of `parts` form the next name. "A; B" is two names if both exist, unless it has its ` #ID`."""
        for length in range(len(parts), 1, -1):
            name = ";".join(parts[:length]).strip()
            if name in self._ids or (self.find_ids(name) and not all(map(self.find_ids, parts[:length]))):
                return length
        return 1


class ParsedAction(NamedTuple):
    """A text action as ids. If `error` is not empty, it says what was ignored, and `choices` may be empty."""

    option: int
    choices: list[int]
    unknown_count: int
    error: str


def _extract_command(text: str) -> re.Match[str] | None:
    """The command of the last `\\boxed{}`, or else of the last line that has one."""
    _, box, content = text.rpartition("\\boxed{")
    lines = [content.rpartition("}")[0].replace("\n", " ")] if box else []
    return next(filter(None, map(_COMMAND.search, lines + text.split("\n")[::-1])), None)


class ActionCodec:
    """Converts between turns and text actions. It is also a `NameLookup` of labels, for the formatter."""

    def __init__(self, dataset: Dataset) -> None:
        names = dataset.names
        self.types = names.types
        self.tables = {
            ASK: LabelTable(map(names.attribute, range(dataset.n_attributes)), dataset.attribute_values),
            RECOMMEND: LabelTable(map(names.item, range(dataset.n_items))),
        }
        labels = self.tables[ASK].labels + self.tables[RECOMMEND].labels
        self.characters = frozenset("".join(labels))
        self.max_label_length = max(map(len, labels), default=0)

    def item(self, item: int) -> str:
        return self.tables[RECOMMEND].labels[item]

    def attribute(self, attribute: int) -> str:
        return self.tables[ASK].labels[attribute]

    def join_labels(self, option: int, choices: Iterable[int]) -> str:
        """The labels of `choices`, separated by semicolons. Negative ids are padding."""
        labels = self.tables[option].labels
        return "; ".join([labels[choice] for choice in choices if choice >= 0])

    def format_action(self, option: int, choices: Iterable[int]) -> str:
        """The text action for a turn. Negative ids in `choices` are padding."""
        return f"{VERBS[option]}: {self.join_labels(option, choices)}"

    def parse_action(
        self, text: str, limit: Callable[[int], int], get_candidates: Callable[[int], np.ndarray]
    ) -> ParsedAction:
        """Read the turn in `text`, which may follow free-form reasoning.

        Args:
            text: The agent's reply.
            limit: The most choices that an option allows.
            get_candidates: The legal ids for an option. It is called only for a name that several ids share. Such a
                name takes its first unused candidate, and its other candidates fill the rest of the turn.
        """
        if len(text) > MAX_ACTION_LENGTH:
            return ParsedAction(ASK, [], 0, f"It has {len(text):,} characters; the limit is {MAX_ACTION_LENGTH:,}.")
        command = _extract_command(text)
        if command is None:
            return ParsedAction(ASK, [], 0, 'It has no line that starts with "ask:" or "recommend:".')
        option = ASK if command[1].lower() == VERBS[ASK] else RECOMMEND
        matches, unknown = self.tables[option].split_names(command[2])
        has_shared_name = sum(map(len, matches)) > len(matches)
        candidates = set(get_candidates(option).tolist()) if has_shared_name else set()
        choices: list[int] = []
        namesakes: list[int] = []
        for ids in matches:
            unused = sorted(candidates.intersection(ids).difference(choices)) if len(ids) > 1 else ids
            choices.append((unused or ids)[0])
            namesakes += unused[1:]
        namesakes = [identifier for identifier in dict.fromkeys(namesakes) if identifier not in choices]
        choices += namesakes[: max(limit(option) - len(choices), 0)]
        kind = "attribute" if option == ASK else "item"
        error = "" if choices else f"It names no {kind}."
        if unknown:
            # ascii() keeps the prompt within the observation space's characters.
            error = f"No {kind} is named {', '.join(ascii(name[:40]) for name in unknown[:3])}."
        return ParsedAction(option, choices, len(unknown), error)


def get_codec(dataset: Dataset) -> ActionCodec:
    """The dataset's `ActionCodec`, built on the first call and freed with the dataset."""
    if "_codec" not in vars(dataset):
        vars(dataset)["_codec"] = ActionCodec(dataset)
    return vars(dataset)["_codec"]

"""What an import tells its user: how it read the tables, what it kept and dropped, and what it would ask."""

import re
from dataclasses import dataclass, field
from typing import SupportsInt

import numpy as np
from scipy.special import entr

from mtamcr_env.data.dataset import SPLITS, Dataset
from mtamcr_env.data.summary import find_quirks, get_counts
from mtamcr_env.text.terminal import sanitize_text

PREVIEW_QUESTION_COUNT = 5
PREVIEW_VALUE_COUNT = 6
_PREVIEW_SAMPLE_SIZE = 20_000
_CATEGORY_NAMES = ("category", "categories", "type", "product type", "product category")
_CODE_VALUE = re.compile(r"\d{4,}|(?=.*\d{3})(?=.*[A-Za-z].*\d)[\w.\-/]{5,}|\w+_\w+_\w+")


def quote_text(text: object) -> str:
    """A user's text, quoted and shortened for a message."""
    return repr(str(text) if len(str(text)) <= 60 else str(text)[:57] + "...")


@dataclass
class Report:
    """The parts of the printed report.

    Attributes:
        read: One line for each table, with the roles of its columns.
        types: How each attribute type was read, or why it was left out.
        dropped: The count of each kind of drop.
        examples: The first case of each kind of drop.
        questions: The most informative questions for a new shopper, best first.
        warnings: What may make questions unanswerable or scores misleading.
        known_names: Every name of a column or type that an option may refer to.
    """

    read: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)
    examples: dict[str, str] = field(default_factory=dict)
    questions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    known_names: list[str] = field(default_factory=list)

    def count_drop(self, reason: str, count: SupportsInt, example: str = "") -> None:
        if int(count):
            self.dropped[reason] = self.dropped.get(reason, 0) + int(count)
            self.examples.setdefault(reason, example)

    def format_drops(self) -> list[str]:
        return [
            f"{reason}: {count:,}" + (f" (first: {self.examples[reason]})" if self.examples[reason] else "")
            for reason, count in self.dropped.items()
        ]

    def preview_questions(self, dataset: Dataset) -> None:
        """List the category and then the types with the highest information gain. Warn of values like codes."""
        sample = dataset.catalogue.matrix[:: -(-dataset.n_items // _PREVIEW_SAMPLE_SIZE)].tocsc()
        item_counts = np.diff(sample.indptr)
        questions = []
        for type_id, name in enumerate(dataset.names.types):
            attributes = dataset.attribute_types[dataset.attribute_types[:, 1] == type_id, 0]
            shown = attributes[np.argsort(-item_counts[attributes], kind="stable")[:PREVIEW_VALUE_COUNT]]
            lower_bounds = dataset.attribute_bounds[shown, 0]
            shown = shown[np.argsort(lower_bounds, kind="stable")]
            values = [dataset.names.attributes[attribute].removeprefix(f"{name}: ") for attribute in shown]
            # A shopper picks one of the item's values, or "another".
            has_value = sample[:, shown].toarray()
            answers = np.column_stack([has_value, ~has_value.any(axis=1)])
            answers /= answers.sum(axis=1, keepdims=True)
            gain = entr(answers.mean(axis=0)).sum() - entr(answers).sum(axis=1).mean()
            question = f"Which {name}? {' / '.join(values)}{' / ...' if len(attributes) > len(shown) else ''}"
            questions.append((name not in _CATEGORY_NAMES, -gain, question))
            code_count = sum(len(value) > 50 or bool(_CODE_VALUE.fullmatch(value)) for value in values)
            are_ids = name.endswith(("id", "ids", "code")) and any(map(str.isdigit, "".join(values)))
            if np.isnan(lower_bounds).all() and (are_ids or 2 * code_count > len(values)):
                self.warnings.append(
                    f"A shopper may be unable to answer {quote_text(question)}. Pass --ignore {quote_text(name)}, "
                    "or a further --items table that names these values."
                )
        self.questions = [question for *_, question in sorted(questions)[:PREVIEW_QUESTION_COUNT]]


@dataclass(frozen=True, repr=False)
class Imported:
    """The result of an import. Print it for the report."""

    dataset: Dataset
    report: Report

    def __str__(self) -> str:
        dataset = self.dataset
        report = self.report
        counts = get_counts(dataset)
        kept = [
            ", ".join(f"{counts[name]:,} {name}" for name in ("users", "items", "attributes", "types")),
            "pairs: " + ", ".join(f"{counts[name]:,} {name}" for name in SPLITS),
        ]
        variants = dataset.variants
        if len(variants.items) > dataset.n_items or not variants.available.all():
            kept.append(f"variants: {len(variants.items):,}, of which {np.sum(~variants.available):,} are out of stock")
        displayed = {"price": not np.isnan(variants.prices).all(), "image": variants.images, "link": variants.links}
        if any(displayed.values()):
            kept.append("for display: " + ", ".join(name for name, is_present in displayed.items() if is_present))
        if dataset.repeat_rate:
            kept.append(f"repeat purchases: {dataset.repeat_rate:.1%}, from which an owned item's weight is learned")
        sections = {
            "Read": report.read,
            "Attribute types": [f"{name}: {description}" for name, description in report.types.items()],
            "Dropped": report.format_drops() or ["nothing"],
            "Kept": kept,
            "First questions": report.questions,
            "Take care": [*report.warnings, *find_quirks(dataset)],
        }
        return "\n".join("\n  ".join([title, *map(sanitize_text, lines)]) for title, lines in sections.items() if lines)

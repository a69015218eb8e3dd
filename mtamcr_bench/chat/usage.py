"""Outcomes and drop-off of the stored conversations, and the answer rates that they imply."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from mtamcr_bench.chat.store import LoggedConversation
from mtamcr_env.finder.index import VariantIndex
from mtamcr_env.finder.transcript import Proposal, Transcript
from mtamcr_env.inference.answer_model import FALSE_YES, TOLERANT, TRUE_YES, AnswerModel
from mtamcr_env.rules.settings import ACCEPTED, REJECTED

ANSWER_RATES = "answer_rates"  # the name of the shared setting
OUTCOMES = ("found", "abandoned", "out_of_turns", "out_of_items", "open")
DEFAULT_RATE_WEIGHT = 200  # the default error rates count as this many answers, so that no rate reaches 0
SKIP_SMOOTHING = 10  # a type's skip rate is smoothed with this many questions at the rate of all types
MAX_SKIP_RATE = 0.99
MAX_ERROR_RATE = 0.45
UNMATCHED_COUNT = 10

type AnswerRates = Mapping[str, Mapping[str, float]]  # the keywords of `AnswerModel.from_rates`, by type name


@dataclass
class TurnCounts:
    shown: int = 0
    skipped: int = 0
    abandoned: int = 0  # it was the last turn that the shopper saw


@dataclass
class UsageReport:
    outcomes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    mean_turns_to_find: float | None = None
    questions: dict[str, TurnCounts] = field(default_factory=dict)  # by type name
    lists: TurnCounts = field(default_factory=TurnCounts)
    unmatched: dict[str, int] = field(default_factory=dict)  # the most frequent words that were not understood

    def format_lines(self) -> list[str]:
        total = sum(self.outcomes.values())
        lines = [f"{total:,} conversations"]
        lines += [f"  {name:<13}{count:>9,}{count / max(total, 1):>6.0%}" for name, count in self.outcomes.items()]
        if self.mean_turns_to_find is not None:
            lines.append(f"Turns to find an item: {self.mean_turns_to_find:.2f}")
        rows = [*self.questions.items(), ("(a list)", self.lists)]
        width = max(len(name) for name, _ in rows)
        lines.append(f"{'Question':<{width + 2}}{'shown':>9}{'skipped':>9}{'left':>6}")
        for name, counts in rows:
            shown = max(counts.shown, 1)
            rates = f"{counts.skipped / shown:>9.0%}{counts.abandoned / shown:>6.0%}"
            lines.append(f"  {name or '(untyped)':<{width}}{counts.shown:>9,}{rates}")
        if self.unmatched:
            lines.append("Not understood: " + ", ".join(f"{text} ({count})" for text, count in self.unmatched.items()))
        return lines


def get_questions(proposal: Proposal) -> list[tuple[int, str]]:
    """The position and the type of each question. A question about a type is one, however many values it has."""
    return list(enumerate(choice.type for choice in proposal.choices[: 1 if proposal.kind == "type" else None]))


def summarize_usage(conversations: Iterable[LoggedConversation]) -> UsageReport:
    """Count the turns that were answered or abandoned. The pending turn of an open conversation is neither."""
    report = UsageReport()
    questions: defaultdict[str, TurnCounts] = defaultdict(TurnCounts)
    unmatched: Counter[str] = Counter()
    turns_to_find = 0
    for outcome, transcript in conversations:
        report.outcomes[outcome] += 1
        turns_to_find += len(transcript.answers) if outcome == "found" else 0
        unmatched.update(note.text for step in transcript.steps for note in step.notes if note.kind == "unmatched")
        pending = [(transcript.proposal, None)] if outcome == "abandoned" and transcript.proposal else []
        for proposal, step in [*transcript.answers, *pending]:
            for position, type_name in [(0, "")] if proposal.kind == "list" else get_questions(proposal):
                counts = report.lists if proposal.kind == "list" else questions[type_name]
                counts.shown += 1
                counts.abandoned += step is None
                if step is not None:
                    counts.skipped += step.is_skip if proposal.kind == "type" else position in step.skipped
    if report.outcomes["found"]:
        report.mean_turns_to_find = turns_to_find / report.outcomes["found"]
    report.questions = dict(sorted(questions.items(), key=lambda entry: -entry[1].shown))
    report.unmatched = dict(unmatched.most_common(UNMATCHED_COUNT))
    return report


def collect_answers(index: VariantIndex, transcript: Transcript) -> list[tuple[int, bool, int]]:
    """(type id, whether the chosen item fits the choice, answer) for each answered choice of `transcript`.

    The truth is that of the chosen item's variant that agrees with the most answers.
    """
    found = transcript.steps[-1].found
    if found is None or found.name not in index.item_ids:
        return []
    choices = [
        (choice, position in step.accepted)
        for proposal, step in transcript.answers
        for position, choice in enumerate(proposal.choices)
        if proposal.kind != "list" and position not in step.skipped and choice.type in index.type_ids
    ]
    if not choices:
        return []
    rows = index.get_item_rows(found.name)
    truth = np.array([index.match_condition(choice)[rows] for choice, _ in choices])
    variant = np.equal(truth.T, [is_accepted for _, is_accepted in choices]).sum(axis=1).argmax()
    return [
        (index.type_ids[choice.type], bool(has), ACCEPTED if is_accepted else REJECTED)
        for (choice, is_accepted), has in zip(choices, truth[:, variant], strict=True)
    ]


def fit_answer_rates(
    index: VariantIndex, report: UsageReport, conversations: Iterable[LoggedConversation]
) -> AnswerRates:
    """The rates of each type: mistakes from the conversations that found an item, and skips from all of `report`.

    Leaving at a question counts as skipping it.
    """
    answers = [answer for _, transcript in conversations for answer in collect_answers(index, transcript)]
    type_ids, truth, codes = np.array(answers, int).reshape(-1, 3).T
    fitted = AnswerModel.fit(np.arange(len(index.type_names)), type_ids, truth, codes).rates
    weight = len(answers) / (len(answers) + DEFAULT_RATE_WEIGHT)
    rates = weight * fitted + (1 - weight) * TOLERANT.rates
    lost = {name: counts.skipped + counts.abandoned for name, counts in report.questions.items()}
    pooled_skip_rate = sum(lost.values()) / (1 + sum(counts.shown for counts in report.questions.values()))
    by_type = {}
    for name, type_id in index.type_ids.items():
        shown = report.questions.get(name, TurnCounts()).shown
        skip_rate = (lost.get(name, 0) + SKIP_SMOOTHING * pooled_skip_rate) / (shown + SKIP_SMOOTHING)
        by_type[name] = {
            "false_no": min(float(1 - rates[type_id, TRUE_YES]), MAX_ERROR_RATE),
            "false_yes": min(float(rates[type_id, FALSE_YES]), MAX_ERROR_RATE),
            "skip": min(skip_rate, MAX_SKIP_RATE),
        }
    return by_type


def build_answer_model(index: VariantIndex, rates: AnswerRates) -> AnswerModel:
    """The model of a catalogue version. A type that is not in `rates` has the default rates."""
    models = [AnswerModel.from_rates(**rates[name]) if name in rates else TOLERANT for name in index.type_names]
    return AnswerModel(np.concatenate([model.probabilities for model in models])[index.attribute_types])

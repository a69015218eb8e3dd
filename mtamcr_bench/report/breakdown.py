"""The main table, broken down by the target's popularity and the length of the user's history."""

from collections.abc import Iterator

import numpy as np

from mtamcr_bench.benchmark.cells import COUNT_BINS
from mtamcr_bench.report import intervals
from mtamcr_bench.report.columns import LABELS
from mtamcr_bench.report.document import Number, Row, Section, Table
from mtamcr_bench.report.results import BenchmarkResults, SeedGroup
from mtamcr_env.metrics import Results

COVARIATES = {
    "popularity": ("By target popularity", "the number of users who have the target in the history split"),
    "history_length": ("By history length", "the number of items that the user has in the history split"),
}


def _format_bin(index: int) -> str:
    low = COUNT_BINS[index]
    if index == len(COUNT_BINS) - 1:
        return f"{low} or more"
    high = COUNT_BINS[index + 1] - 1
    return f"{low} to {high}" if high > low else str(low)


def _make_row(group: SeedGroup, masks: dict[str, np.ndarray]) -> Row:
    row: Row = {"Agent": group.format_title()}
    for metric in ("at", "sr"):
        for title, mask in masks.items():
            subsets = [Results(seed.turns[mask], seed.rank[mask], seed.max_turns) for seed in group.results]
            number = Number.from_estimate(intervals.estimate_mean(subsets, metric), metric)
            has_interval = metric == "at" and mask.sum() > 1
            row[f"{LABELS[metric]}, {title}"] = number if has_interval else number._replace(interval=None)
    return row


def build_breakdowns(results: BenchmarkResults) -> Iterator[Section]:
    for covariate, (heading, definition) in COVARIATES.items():
        section = Section(heading, [f"Conversations are grouped by {definition}."])
        for evaluation_set, groups in results.main.items():
            # The groups played the same conversations, so one cell's bins serve those of format 1 too.
            records = (record for group in groups for record in group.records if covariate in record.bins)
            if record := next(records, None):
                bins = record.bins[covariate]
                masks = {_format_bin(index): bins == index for index in np.unique(bins).tolist()}
                sizes = "; ".join(f"{title}: {mask.sum():,}" for title, mask in masks.items())
                set_title = results.format_set_title(evaluation_set)
                caption = f"{set_title}. Conversations in each group: {sizes}."
                section.parts.append(
                    Table(f"{covariate}-{set_title}", caption, [_make_row(group, masks) for group in groups])
                )
        if len(section.parts) > 1:
            yield section

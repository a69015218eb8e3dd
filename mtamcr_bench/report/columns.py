"""The groups of columns that many tables share."""

from collections.abc import Iterable

from mtamcr_bench.report.document import Number, Row
from mtamcr_bench.report.results import SeedGroup

LABELS = {"sr": "SR", "at": "AT", "hdcg": "hDCG"}
HOLDS = "holds"
FAILS = "does not hold"
UNCLEAR = "no clear difference"
VERDICTS = (HOLDS, FAILS, UNCLEAR)


def make_score_columns(group: SeedGroup) -> Row:
    row: Row = {label: Number.from_estimate(group.estimate(metric), metric) for metric, label in LABELS.items()}
    return row | {"Seeds": Number(len(group.records))}


def compute_difference(group: SeedGroup, other: SeedGroup | None, metric: str) -> Number | None:
    if other is None or other is group:
        return None
    return Number.from_estimate(group.subtract(other, metric).estimate, metric, signed=True)


def make_difference_columns(group: SeedGroup, other: SeedGroup | None, metrics: Iterable[str] = ("sr", "at")) -> Row:
    return {f"{LABELS[metric]} difference": compute_difference(group, other, metric) for metric in metrics}


def make_published_column(group: SeedGroup) -> Row:
    figures = group.get_published()
    return {"Published": figures and "{:.3f} / {:.2f} / {:.3f}".format(*figures)}


def judge_interval(low: float, high: float) -> str:
    """The verdict on the claim that a quantity with this interval is positive."""
    return HOLDS if low > 0 else FAILS if high < 0 else UNCLEAR


def judge_superiority(group: SeedGroup, other: SeedGroup, metric: str) -> str:
    """The verdict on the claim that `group` is better than `other`."""
    _, low, high = group.subtract(other, metric).estimate
    return judge_interval(-high, -low) if metric == "at" else judge_interval(low, high)

"""Numbers as people write them, and the named ranges that they become."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtamcr_env.importing.cells import Cells, EncodedStrings, match_words

MISSING_MARKERS = ("", "n/a", "#n/a", "null", "nan", "<na>", "\\n")
_MISSING_NUMBER_MARKERS = (*MISSING_MARKERS, "na", "none", "unknown", "-", "?")
_SPACES = " \xa0\u202f"
_PREFIX = rf"(?:\p{{Sc}}|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR)[{_SPACES}]?"
_SUFFIX = rf"[{_SPACES}]?(?:\p{{Sc}}|%|[kmc]?[gml]|[KMGT]B|W|h|min)|[{_SPACES}]\pL{{1,12}}"
_NUMBER = rf"^(?P<prefix>(?:{_PREFIX})?)(?P<digits>[+-]?[.,]?\d(?:.*\d)?)(?P<suffix>(?:{_SUFFIX})?)$"


class Numbers(NamedTuple):
    values: np.ndarray  # float64, NaN where a cell is missing or unreadable
    unreadable: np.ndarray  # bool
    ambiguous: np.ndarray  # bool: the other decimal mark would give another number
    unit: tuple[str, str] = ("", "")  # the prefix and suffix that the column's numbers share

    @property
    def is_mostly_numeric(self) -> bool:
        """Whether most of the non-missing cells hold a number."""
        return bool(np.count_nonzero(~np.isnan(self.values)) > np.count_nonzero(self.unreadable))

    def check(self, cells: Cells, remedy: str | None) -> None:
        """Refuse ambiguous numbers and, given a `remedy`, cells that are not numbers."""
        if self.ambiguous.any():
            problem = "is the mark decimal, or for thousands? Pass --decimal . or --decimal ,"
            raise cells.make_error(self.ambiguous, problem)
        if remedy and self.unreadable.any():
            raise cells.make_error(self.unreadable, f"this is not a number like the rest of the column. {remedy}")


def _parse_digits(digits: pa.Array, decimal: str) -> np.ndarray:
    groups = f"[{',' if decimal == '.' else '.'}'{_SPACES}]"
    # A leading zero marks a code, such as 007.
    pattern = rf"^[+-]?(0|[1-9]\d*|[1-9]\d{{0,2}}({groups}\d{{3}})+)?([{decimal}]\d+)?([eE][+-]?\d+)?$"
    valid = pc.if_else(pc.match_substring_regex(digits, pattern), digits, None)
    plain = pc.replace_substring(pc.replace_substring_regex(valid, groups, ""), decimal, ".")
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)


def parse_numbers(cells: Cells, decimal: str | None) -> Numbers:
    """Parse `cells`. Without `decimal`, the decimal mark is the one under which more cells are numbers."""
    if cells.is_number:
        # Widened directly, a 32-bit 4.1 would fall just under a threshold of 4.1.
        is_exact = pa.types.is_integer(cells.values.type) or pa.types.is_float64(cells.values.type)
        values = (cells.values if is_exact else cells.values.cast(pa.string())).cast(pa.float64(), safe=False)
        values = values.to_numpy(zero_copy_only=False)
        return Numbers(np.where(np.isinf(values), np.nan, values), np.isinf(values), np.zeros(len(values), bool))
    codes, texts = cells.encode_text()
    parts = pc.extract_regex(texts, _NUMBER)
    # Bare numbers may stand among those with a unit, but 512 MB must not be ranked above 2 GB.
    units = []
    has_common_unit = np.ones(len(texts), bool)
    for name in ("prefix", "suffix"):
        affixes = pc.struct_field(parts, name).fill_null("")
        unit = EncodedStrings.from_array(pc.utf8_trim(affixes, _SPACES))
        is_bare = match_words(unit.values, [""])[unit.codes]
        is_commonest = unit.codes == np.bincount(unit.codes, ~is_bare, minlength=1).argmax()
        has_common_unit &= is_bare | is_commonest
        units.append("" if is_bare.all() else affixes[int(is_commonest.argmax())].as_py())
    readings = [_parse_digits(pc.struct_field(parts, "digits"), mark) for mark in decimal or ".,"]
    readings = [np.where(has_common_unit & np.isfinite(reading), reading, np.nan)[codes] for reading in readings]
    failure_counts = [np.count_nonzero(np.isnan(reading)) for reading in readings]
    values = readings[int(np.argmin(failure_counts))]
    ambiguous = (abs(readings[0] - readings[-1]) > 0) & (failure_counts[0] == failure_counts[-1])
    is_missing = match_words(texts, _MISSING_NUMBER_MARKERS)[codes]
    return Numbers(values, np.isnan(values) & ~is_missing, ambiguous, (units[0], units[1]))


def compute_quantile_cuts(values: np.ndarray, count: int) -> list[float]:
    """Round numbers that cut `values` into at most `count` ranges of about the same size."""
    ordered = np.sort(values)
    cuts = []
    start = 0
    for remaining_count in range(count, 1, -1):
        range_size = (len(ordered) - start) / remaining_count
        # A value that fills more than a range gets one to itself.
        target = max(int(start + range_size), int(np.searchsorted(ordered, ordered[start], "right")))
        if target == len(ordered):
            break
        exact_index = np.searchsorted(ordered, ordered[target])
        for digits in range(17):
            cut = float(f"{ordered[target]:.{digits}e}")
            index = int(np.searchsorted(ordered, cut))
            if start < index < len(ordered) and abs(index - exact_index) <= range_size / 4:
                break
        cuts.append(cut)
        start = index
    return cuts


def build_ranges(
    values: np.ndarray, unit: tuple[str, str], count: int, cuts: Sequence[float], may_be_years: bool
) -> tuple[np.ndarray, list[str]]:
    """The bounds, float64 (n, 2) in increasing order, and the labels of the ranges that cover `values`.

    Without `cuts` there are at most `count` ranges, and that many distinct values or fewer stay single numbers.
    """
    values = values[~np.isnan(values)]
    prefix, suffix = unit

    def format_number(number: float) -> str:
        has_cents = prefix and number % 1 and round(number, 2) == number
        specification = ("," if abs(number) >= 10_000 else "") + (".2f" if has_cents else ".15g")
        return f"{prefix}{number + 0.0:{specification}}{suffix}"

    distinct = np.unique(values)
    if not len(cuts) and len(distinct) <= count:
        return np.column_stack([distinct, distinct]), list(map(format_number, distinct))
    cuts = list(cuts) or compute_quantile_cuts(values, count)
    are_integers = not np.any(distinct % 1) and not np.any(np.mod(cuts, 1))
    spans = [(low, high - are_integers) for low, high in pairwise(cuts)]
    middle = [" to ".join(map(format_number, sorted({low, high}))) for low, high in spans]
    are_years = may_be_years and are_integers and 1000 < np.median(values) < 3000
    first = f"{'before' if are_years else 'under'} {format_number(cuts[0])}"
    last = f"{format_number(cuts[-1])} or {'later' if are_years else 'more'}"
    return np.array(list(pairwise([-np.inf, *cuts, np.inf]))), [first, *middle, last]

"""Numeric ranges of about equal posterior probability, with round bounds."""

import math
from bisect import bisect_left

import numpy as np

from mtamcr_env.finder.gains import MIN_VALUE_PROBABILITY
from mtamcr_env.finder.transcript import Condition

YEARS = (1000, 3000)


def select_round_number(low: float, high: float, ideal: float) -> float:
    """The roundest number in (`low`, `high`] and, among those, the nearest to `ideal`."""
    exponent = math.floor(math.log10(max(abs(low), abs(high))))
    for digits in range(-exponent, 16 - exponent):
        for step in (10.0**-digits, 10.0**-digits / 2):
            below = math.floor(ideal / step) * step
            numbers = [round(number, digits + 1) for number in (below, below + step)]
            if inside := [number for number in numbers if low < number <= high]:
                return min(inside, key=lambda number: abs(number - ideal))
    return high


def select_cuts(values: np.ndarray, mass: np.ndarray, range_count: int) -> list[float]:
    """Increasing lower bounds of all but the first of at most `range_count` ranges.

    Args:
        values: float64 of shape (n,), with no NaN and n >= 1.
        mass: The probability of each value, float64 of shape (n,).
    """
    order = values.argsort()
    ordered = values[order].tolist()
    cumulative = mass[order].cumsum().tolist()
    cuts: list[float] = []
    start = 0
    for remaining in range(range_count, 1, -1):
        used = cumulative[start - 1] if start else 0.0
        share = (cumulative[-1] - used) / remaining
        # A cut may move by a third of a range to reach a rounder number.
        low, ideal, high = (
            ordered[min(bisect_left(cumulative, used + factor * share), len(ordered) - 1)] for factor in (0.7, 1, 1.3)
        )
        above = bisect_left(ordered, math.nextafter(high, math.inf))
        if above == len(ordered):
            if low == high:
                break
        elif low == high:
            high = ordered[above]
        cut = select_round_number(low, high, min(math.nextafter(ideal, math.inf), high))
        start = bisect_left(ordered, cut)
        if cumulative[-1] - cumulative[start - 1] < MIN_VALUE_PROBABILITY * cumulative[-1]:
            break
        cuts.append(cut)
    return cuts


def format_number(number: float, unit: tuple[str, str], *, is_price: bool = False) -> str:
    """`number` between the prefix and the suffix of `unit`. An amount of money has no decimals or two."""
    has_cents = (is_price or unit[0]) and number % 1 and round(number, 2) == number
    specification = ("," if abs(number) >= 10_000 else "") + (".2f" if has_cents else ".12g")
    return f"{unit[0]}{number + 0.0:{specification}}{unit[1]}"


def make_range_conditions(
    type_name: str, cuts: list[float], distinct: np.ndarray, unit: tuple[str, str]
) -> list[Condition]:
    """One condition for each range between `cuts`, which holds its lower bound only.

    Args:
        distinct: The increasing values of the type in the whole catalogue. A range with one is labelled by it.
    """
    positions = [0, *distinct.searchsorted(cuts).tolist(), len(distinct)]
    is_year = not any(unit) and YEARS[0] < distinct[0] and distinct[-1] < YEARS[1] and not (distinct % 1).any()
    is_year = is_year and "price" not in type_name.lower()
    conditions = []
    for position, (low, high) in enumerate(zip([None, *cuts], [*cuts, None], strict=True)):
        first = distinct[positions[position]]
        last = distinct[positions[position + 1] - 1]
        if first == last:
            label = format_number(first, unit)
        elif high is None:
            label = f"{first:.0f} or later" if is_year else f"{format_number(cuts[-1], unit)} or more"
        elif low is None:
            label = f"{last:.0f} or earlier" if is_year else f"under {format_number(high, unit)}"
        elif is_year:
            label = f"{first:.0f} to {last:.0f}"
        else:
            label = f"{format_number(low, unit)} to {format_number(high, unit)}"
        upper = None if high is None else math.nextafter(high, -math.inf)
        conditions.append(Condition("range", type_name, label, "", low, upper))
    return conditions

"""Numeric constraints: their grammar, and the attribute type that each one applies to."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtamcr_env.data.dataset import Dataset
from mtamcr_env.text.name_index import NO_TYPE, PRICE_TYPE, NameIndex
from mtamcr_env.text.request import NumericRange
from mtamcr_env.text.tokens import CURRENCY_SIGNS, split_words

MAX_INTERVAL_WORDS = 10
FIRST_YEAR = 1800
LAST_YEAR = 2100

_UNIT_SPELLINGS = """$ dollar dollars usd bucks; € euro euros eur; £ gbp quid; ¥ yen jpy; ₹ rupees inr; pound pounds;
    lb lbs; kg kgs kilo kilos kilograms; g gram grams; oz ounces; mm; cm; m metres meters; km; mile miles;
    inch inches; ft feet; l litre litres liter liters; ml; mb; gb; tb; w watts; min mins minutes; h hour hours;
    day days; week weeks; month months; years; % percent; star stars; people person persons"""
UNITS = {spelling: group.split()[0] for group in _UNIT_SPELLINGS.split(";") for spelling in group.split()}


def _number(name: str) -> str:
    units = "|".join(map(re.escape, sorted(UNITS, key=len, reverse=True)))
    digits = r"-?\d+(?:[.,]\d+)*(?:k\b)?"
    return rf"(?:(?P<{name}_sign>[{CURRENCY_SIGNS}]) )?(?P<{name}>{digits})(?: ?(?P<{name}_unit>{units}))?"


# Each maps a number to inclusive bounds.
_BELOW = "under|below|less than|fewer than|lower than|cheaper than|before|earlier than|older than|<"
_AT_MOST = "up to|at most|no more than|max|maximum|maximum of|within|until|budget|budget of|budget is|<="
_ABOVE = "over|above|more than|greater than|higher than|after|later than|newer than|>"
_AT_LEAST = "at least|no less than|min|minimum|minimum of|since|>="
_ABOUT = "around|about|roughly|approximately"
_SPAN = re.compile(
    rf"(?:(?P<between>between )|from )?{_number('low')} (?(between)(?:and|to)|to) {_number('high')}(?= |$)"
)
_BOUND = re.compile(
    rf"(?:(?:(?P<below>{_BELOW})|(?P<at_most>{_AT_MOST})|(?P<above>{_ABOVE})|(?P<at_least>{_AT_LEAST})"
    rf"|(?P<about>{_ABOUT})) )?{_number('low')}"
    r"(?:(?P<or_more>\+| onwards?| (?:or|and) (?:more|later|newer|higher|up|above|over)(?! than| \W? ?\d))"
    r"|(?P<or_less> max| (?:or|and) (?:less|fewer|earlier|older|lower|under|below)(?! than| \W? ?\d))"
    r"|(?P<decade>(?<=\d{3}0)s))?(?= |$)"
)
_TEMPORAL_WORD = re.compile(r"\b(before|after|since|until|earlier|later|older|newer)\b")
_RELATIVE_TOLERANCE = 0.2  # of "around 50"


class Interval(NamedTuple):
    """A numeric phrase of `length` words, with inclusive bounds."""

    length: int
    low: float
    high: float
    unit: str  # a value of `UNITS`, or ""
    is_year: bool
    is_temporal: bool  # "before 10" is not about a price


def _parse_number(text: str) -> float:
    digits = text.removesuffix("k")
    if re.fullmatch(r"-?\d{1,3}(,\d{3})+(\.\d+)?", digits):
        digits = digits.replace(",", "")
    return float(digits.replace(",", ".")) * (1000 if text.endswith("k") else 1)


def parse_interval(words: Sequence[str]) -> Interval | None:
    """The numeric phrase that the normalized `words` start with, if any."""
    text = " ".join(words[:MAX_INTERVAL_WORDS])
    match = _SPAN.match(text) or _BOUND.match(text)
    if not match:
        return None
    parts = {name: value for name, value in match.groupdict().items() if value}
    try:
        low, high = sorted(_parse_number(parts.get(name, parts["low"])) for name in ("low", "high"))
    except ValueError:  # "1.2.3"
        return None
    unit = next((UNITS[value] for name, value in parts.items() if name.endswith(("_sign", "_unit"))), "")
    is_year = not unit and parts["low"].isdigit() and FIRST_YEAR <= low <= high <= LAST_YEAR
    if "decade" in parts:
        high += 9
    if "below" in parts:
        high = math.nextafter(low, -math.inf)
    elif "above" in parts:
        low = math.nextafter(high, math.inf)
    elif "about" in parts:
        tolerance = 2 if is_year else abs(low) * _RELATIVE_TOLERANCE
        low -= tolerance
        high += tolerance
    if parts.keys() & {"below", "at_most", "or_less"}:
        low = -math.inf
    elif parts.keys() & {"above", "at_least", "or_more"}:
        high = math.inf
    return Interval(match[0].count(" ") + 1, low, high, unit, is_year, bool(_TEMPORAL_WORD.search(match[0])))


class NumericType(NamedTuple):
    """An attribute type whose values are all numbers or intervals."""

    attributes: np.ndarray  # int64 of shape (n,), by ascending bounds
    bounds: np.ndarray  # inclusive, float64 of shape (n, 2)
    units: set[str]
    is_year: bool
    is_price: bool


class RangeResolver:
    """Assigns intervals to a dataset's numeric types. Bounds come from the attributes' names."""

    def __init__(self, dataset: Dataset, index: NameIndex) -> None:
        self._dataset = dataset
        self._intervals: dict[int, Interval] = {}
        members = defaultdict(list)
        for attribute, type_index in enumerate(index.attribute_types):
            members[type_index].append(attribute)
        members.pop(NO_TYPE, None)
        self.types = {
            type_index: numeric_type
            for type_index, attributes in members.items()
            if (numeric_type := self._build_type(dataset.names.types[type_index], attributes, index.values))
        }

    def _build_type(self, name: str, attributes: list[int], values: Sequence[str]) -> NumericType | None:
        intervals = {}
        for attribute in attributes:
            words = split_words(values[attribute])
            interval = parse_interval(words)
            # One more word may be a unit that `UNITS` lacks.
            if interval is None or interval.length < len(words) - 1:
                return None
            intervals[attribute] = interval
        self._intervals |= intervals
        attributes = sorted(attributes, key=lambda attribute: intervals[attribute].low)
        bounds = np.array([(intervals[attribute].low, intervals[attribute].high) for attribute in attributes])
        # "30 to 60" before "60 to 90" excludes 60.
        shared = np.flatnonzero((bounds[:-1, 1] == bounds[1:, 0]) & (bounds[:-1, 0] < bounds[:-1, 1]))
        bounds[shared, 1] = np.nextafter(bounds[shared, 1], -np.inf)
        units = {interval.unit for interval in intervals.values() if interval.unit}
        units |= {UNITS[word] for word in split_words(name) if word in UNITS}
        is_price = bool(PRICE_TYPE.search(name) or units & set(CURRENCY_SIGNS))
        is_year = not is_price and all(interval.is_year for interval in intervals.values())
        return NumericType(np.array(attributes), bounds, units, is_year, is_price)

    def find_price_type(self) -> int | None:
        """The numeric price type with the shortest name: "price" before "sale price"."""
        prices = [type_index for type_index, numeric_type in self.types.items() if numeric_type.is_price]
        return min(prices, key=lambda type_index: len(self._dataset.names.types[type_index]), default=None)

    def select_type(self, interval: Interval, named_types: Sequence[int]) -> int | None:
        """The type that `interval` constrains, given the types named beside it. None if that is not certain."""
        candidates = [type_index for type_index in named_types if type_index in self.types]
        if candidates:
            units = self.types[candidates[0]].units
            return candidates[0] if not units or interval.unit in {"", "pound", *units} else None
        price = self.find_price_type()
        if interval.unit:
            units = {"£", "lb"} if interval.unit == "pound" else {interval.unit}
            candidates = [index for index, numeric_type in self.types.items() if numeric_type.units & units]
            if not candidates and units & set(CURRENCY_SIGNS) and price is not None and not self.types[price].units:
                return price
        elif interval.is_year:
            candidates = [index for index, numeric_type in self.types.items() if numeric_type.is_year]
        is_comparison = not interval.unit and not interval.is_temporal and interval.low < interval.high
        if is_comparison and price is not None and not (candidates and self._overlaps_years(interval, candidates)):
            return price
        if is_comparison and not candidates:
            candidates = [index for index, numeric_type in self.types.items() if not numeric_type.is_year]
        return price if price in candidates else candidates[0] if len(candidates) == 1 else None

    def _overlaps_years(self, interval: Interval, year_types: list[int]) -> bool:
        """Whether a bound is near the catalogue's years. "Under 2000" among items of 2015 to 2025 is a price."""
        bounds = np.concatenate([self.types[type_index].bounds for type_index in year_types])
        bound = interval.low if math.isfinite(interval.low) else interval.high
        return bool((abs(bounds - bound) <= 10).any())

    def find_attribute(self, type_index: int, interval: Interval) -> int | None:
        """The attribute of the type whose name gives exactly the bounds of `interval`."""
        for attribute in self.create_range(type_index, interval.low, interval.high, "").attributes:
            if (self._intervals[attribute].low, self._intervals[attribute].high) == (interval.low, interval.high):
                return attribute
        return None

    def create_range(self, type_index: int, low: float, high: float, text: str) -> NumericRange:
        """The range from `low` to `high`, both inclusive, labelled with the type's name and `text`."""
        attributes, bounds, *_ = self.types[type_index]
        overlapping = attributes[(bounds[:, 0] <= high) & (bounds[:, 1] >= low)].tolist()
        return NumericRange(type_index, low, high, f"{self._dataset.names.types[type_index]}: {text}", overlapping)

    def negate_range(self, numeric_range: NumericRange) -> NumericRange | None:
        """The complement of a range that is open at one end. None for a closed range."""
        type_index, low, high, label, _ = numeric_range
        text = "not " + label.removeprefix(f"{self._dataset.names.types[type_index]}: ")
        if low == -math.inf:
            return self.create_range(type_index, math.nextafter(high, math.inf), math.inf, text)
        if high == math.inf:
            return self.create_range(type_index, -math.inf, math.nextafter(low, -math.inf), text)
        return None

    def create_price_range(self, level: int, item_mask: np.ndarray, text: str) -> NumericRange | None:
        """The lowest, middle or highest third of the prices, for `level` 0, 1 or 2.

        Prices are compared among the items of `item_mask`, bool of shape (n_items,), so that "cheap tent" is not
        judged against bottles. Returns None if the dataset has no numeric price.
        """
        type_index = self.find_price_type()
        if type_index is None:
            return None
        items, bounds = self._sorted_prices
        rows = np.flatnonzero(item_mask[items])
        rows = rows if len(rows) else np.arange(len(items))
        low = -math.inf if level == 0 else bounds[rows[len(rows) * level // 3], 0]
        high = math.inf if level == 2 else bounds[rows[math.ceil(len(rows) * (level + 1) / 3) - 1], 1]
        return self.create_range(type_index, float(low), float(high), text)

    @cached_property
    def _sorted_prices(self) -> tuple[np.ndarray, np.ndarray]:
        """Item ids of shape (n,) and price bounds of shape (n, 2), by ascending price. Exact where that is stored."""
        type_index = self.find_price_type()
        assert type_index is not None
        variants = self._dataset.variants
        if type_index in variants.numbers:
            rows, values, _ = variants.numbers[type_index]
            order = np.argsort(values)
            return variants.items[rows[order]], np.column_stack([values[order]] * 2)
        attributes, bounds, *_ = self.types[type_index]
        members = [self._dataset.catalogue.items_with(attribute) for attribute in attributes]
        return np.concatenate(members), np.repeat(bounds, list(map(len, members)), axis=0)

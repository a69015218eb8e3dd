"""What a report is made of, before it takes any format. All text here is plain text."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mtamcr_env.metrics import Estimate


class Number(NamedTuple):
    value: float
    digits: int = 0
    interval: tuple[float, float] | None = None
    signed: bool = False
    best: bool = False
    floor: float = 0  # smaller values are shown as "<floor"

    @classmethod
    def from_estimate(cls, estimate: Estimate, metric: str, signed: bool = False) -> Number:
        return cls(estimate.mean, 2 if metric == "at" else 3, (estimate.low, estimate.high), signed)

    def _format(self, value: float) -> str:
        return f"{value:{'+' * self.signed},.{self.digits}f}"

    @property
    def text(self) -> str:
        return f"<{self._format(self.floor)}" if 0 <= self.value < self.floor else self._format(self.value)

    @property
    def brackets(self) -> str:
        return f"[{', '.join(map(self._format, self.interval))}]" if self.interval else ""


type Value = Number | str | list[str] | None  # a list is several lines
type Row = dict[str, Value]


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    caption: str
    rows: list[Row]
    collapsed: bool = False

    @property
    def columns(self) -> list[str]:
        """The names of the columns that have a value."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(row.get(name) is not None for row in self.rows)]

    def has_type(self, column: str, value_type: type) -> bool:
        return any(isinstance(row.get(column), value_type) for row in self.rows)

    def is_numeric(self, column: str) -> bool:
        return self.has_type(column, Number)


class Plot(NamedTuple):
    name: str
    caption: str
    png: bytes
    svg: bytes


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[str | Table | Plot] = field(default_factory=list)  # a string is a paragraph

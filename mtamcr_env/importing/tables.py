"""A table of any source: its header, the roles of its columns, and the rows that are still kept."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing.cells import Cells, find_first_indices
from mtamcr_env.importing.headers import USUAL_NAMES, normalize_header
from mtamcr_env.importing.limits import check_limit
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.readers import READ_ERRORS, open_file, open_frame
from mtamcr_env.importing.report import Report, quote_text

type Source = str | Path | pd.DataFrame
_TOTALS = ("total", "totals", "grand total", "sum")


class Table:
    """Opening a text file reads only its header, so that a wrong column name is reported before any long read.

    Args:
        label: "items" or "interactions", as in the name of the table's flag.
        anchors: Column names by which to recognise the header.
        header: The column names of a file that has no header row.
        is_atomic: Whether it is a RecBole file, whose header cells read `name:kind`.
    """

    def __init__(
        self,
        source: Source,
        label: str,
        anchors: Collection[str],
        options: ImportOptions,
        report: Report,
        header: Sequence[str] = (),
        is_atomic: bool = False,
    ) -> None:
        self.label = label
        self.report = report
        self.roles: dict[str, int] = {}
        self.columns: dict[int, Cells] = {}
        self.rows = np.zeros(0, np.int32)
        if isinstance(source, pd.DataFrame):
            self.name = f"the {label} frame"
            self._reader = open_frame(source, self.name)
        elif isinstance(source, str | Path):
            path = Path(source).expanduser()
            self.name = path.name
            with self._report_read_errors():
                self._reader = open_file(path, set(map(normalize_header, anchors)), header, options, is_atomic)
        else:
            raise MtamcrError(f"The {label} must be a path or a pandas DataFrame, not a {type(source).__name__}.")
        check_limit("columns", len(self._reader.header), self.name)
        parts = [name.partition(":") if is_atomic else (name, "", "") for name in self._reader.header]
        self.header = [name.strip() for name, _, _ in parts]
        self.kinds = {index: normalize_header(kind) for index, (_, _, kind) in enumerate(parts)}
        self._read_count = 0

    @contextmanager
    def _report_read_errors(self) -> Iterator[None]:
        try:
            yield
        except READ_ERRORS as error:
            raise MtamcrError(f"{self.name} cannot be read ({error}). Check it, or export it again.") from error

    def __getitem__(self, role: str) -> Cells:
        return self.columns[self.roles[role]]

    def find_index(self, *names: str) -> int | None:
        """The index of the column with the first of `names` that occurs. An added column hides one that was read."""
        indices = {normalize_header(name): index for index, name in enumerate(self.header)}
        return next((indices[key] for key in map(normalize_header, names) if key in indices), None)

    def assign_role(self, role: str, given: str | None, required: bool = False, usual: Sequence[str] = ()) -> bool:
        """Give `role` the column `given`, or else the first free one with a usual name. Return whether there is one."""
        keys = [
            "" if index in self.roles.values() else normalize_header(name) for index, name in enumerate(self.header)
        ]
        for name in [given] if given else usual or USUAL_NAMES[role]:
            key = normalize_header(name)
            if keys.count(key) > 1:
                raise MtamcrError(f"{self.name} has several columns named {quote_text(name)}. Rename all but one.")
            if key in keys and not key.isdigit():  # a number is a data cell of a file with no header
                self.roles[role] = keys.index(key)
                return True
        if given or required:
            expected = f"column named {quote_text(given)}" if given else f"{role} column with a usual name"
            remedy = (
                f"Name it with --{role}-column. If that row is data, give the column names with --{self.label}-header. "
                "If its cells were not split, pass --delimiter."
            )
            raise MtamcrError(
                f"{self.name} has no {expected}. Its header reads: {', '.join(map(quote_text, self.header[:20]))}. "
                + (remedy if role in USUAL_NAMES else "Rename the column.")
            )
        return False

    def load_columns(self, key_role: str, indices: Iterable[int] = ()) -> None:
        """Read the columns with a role and those at `indices`. Drop the rows with no `key_role` or no data."""
        indices = sorted({*indices, *self.roles.values()})
        with self._report_read_errors():
            arrays = self._reader.read_columns(indices)
        self.rows = np.arange(len(arrays[0]), dtype=np.int32) + self._reader.first_row
        for index in indices:
            self.columns[index] = Cells.from_array(self.name, self.header[index], arrays.pop(0), self.rows)
        self.drop_rows(np.logical_and.reduce([cells.find_blanks() for cells in self.columns.values()]))
        self._read_count = len(self.rows)
        self.drop_rows(self[key_role].find_blanks(), f"with no {key_role}")
        self.drop_rows(
            np.array(pc.equal(self[key_role].to_text(), self[key_role].column), bool), "that repeat the header"
        )
        if not len(self.rows):
            raise MtamcrError(f"{self.name} has no row with a value for {key_role}. Export it again.")
        is_last = self.rows == self.rows[-1]
        is_total = self[key_role].to_text()[-1].as_py().lower().rstrip(":") in _TOTALS
        if is_total and any(cells[is_last].find_blanks().all() for cells in self.columns.values()):
            self.drop_rows(is_last, "that hold totals")

    def drop_rows(self, mask: np.ndarray, reason: str = "") -> None:
        """Remove the rows where `mask` is true. Given a `reason`, count them in the report."""
        if not mask.any():
            return
        if reason:
            example = f"row {self.rows[mask.argmax()]}"
            self.report.count_drop(f"rows of {self.name} {reason}", np.count_nonzero(mask), example)
        self.rows = self.rows[~mask]
        for index, cells in self.columns.items():
            self.columns[index] = Cells(cells.source, cells.column, cells.values.filter(~mask), self.rows)

    def fill_from_first_rows(self, role: str, is_shared: Callable[[str], bool]) -> None:
        """Exports write what the rows of one product or order share on its first row only. Copy it to the others."""
        first_indices = find_first_indices(self[role].encode_text().codes)
        for index, cells in self.columns.items():
            if is_shared(cells.column):
                self.columns[index] = cells.fill_blanks(first_indices)

    def add_column(self, name: str, values: pa.Array | pd.Series, role: str = "") -> int:
        """Append a column with one value for each kept row, and return its index."""
        index = len(self.header)
        self.header.append(name)
        self.columns[index] = Cells.from_array(self.name, name, pa.array(values), self.rows)
        if role:
            self.roles[role] = index
        return index

    def get_text(self, *names: str) -> pd.Series:
        """The loaded column `find_index(*names)` as strings, all empty if there is none."""
        index = self.find_index(*names)
        if index is None:
            return pd.Series([""] * len(self.rows), dtype="str")
        # pandas saves an integer column that has blank cells as 1.0.
        return pc.replace_substring_regex(self.columns[index].to_text(), r"^(-?\d+)\.0$", r"\1").to_pandas()

    def report_roles(self, description: str = "") -> None:
        """Add the table's line to the report. `description` replaces the list of roles."""
        roles = ", ".join(f"{role} = {quote_text(self.header[index])}" for role, index in self.roles.items())
        parts = (f"{self._read_count:,} rows", self._reader.note, description or roles)
        self.report.read.append(f"{self.name}: " + "; ".join(filter(None, parts)))

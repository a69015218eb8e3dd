"""Delimited text: find the header and the delimiter, then read the selected columns as strings."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Literal

import pyarrow as pa

from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing.headers import normalize_header
from mtamcr_env.importing.limits import MAX_CELL_LENGTH, check_limit
from mtamcr_env.importing.options import ImportOptions

DELIMITERS = (",", "\t", ";", "|")
HEADER_SEARCH_LINES = 30
BATCH_ROWS = 500  # small, so that the rows are freed before the garbage collector has to scan them
_UNIT_SEPARATOR = "\x1f"  # replaces a delimiter of several characters, which the csv module does not take


def find_header_index(rows: Sequence[Sequence[str]], anchors: Collection[str]) -> int | None:
    """The index of the first row with a cell among `anchors`, unless an earlier row is as full and so is the header."""
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    matches = [
        index
        for index, row in enumerate(rows)
        if widths[index] > 1 and any(normalize_header(cell).removesuffix(":token") in anchors for cell in row)
    ]
    if not matches:
        return None
    # A row of group names above the header has gaps between its cells.
    has_gap = {index: "\n\n" in "\n".join(map(str.strip, rows[index])).strip() for index in matches[:2]}
    match = min(has_gap, key=has_gap.__getitem__)
    for index, row in enumerate(rows[:match]):
        is_note = widths[index] <= 2 and 0 in widths[index:match]  # as in "Made by,Ann" above an empty line
        if widths[index] > 1 and not is_note and widths[index] + (not row[0].strip()) >= widths[match]:
            return index
    return match


def check_text_size(path: Path) -> None:
    """Refuse a text file with too many bytes or lines, without parsing it."""
    check_limit("bytes", path.stat().st_size, str(path))
    byte_count = 0
    line_count = 0
    with pa.input_stream(str(path)) as stream:
        while block := stream.read(2**22):
            byte_count += len(block)
            line_count += block.count(b"\n") or block.count(b"\r")
            check_limit("bytes", byte_count, str(path))
            check_limit("rows", line_count - 1, str(path))


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Open a text file, and decompress it as its suffix says."""
    try:
        with io.TextIOWrapper(pa.input_stream(str(path)), encoding, newline="") as file:
            yield file
    except (UnicodeError, LookupError) as error:
        raise MtamcrError(
            f"{path} cannot be read as {encoding} text ({error}). Save it as CSV UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error


class DelimitedFile:
    """A CSV-like file.

    Args:
        anchors: Normalized column names by which to recognise the header.
        header: The column names of a file that has no header row.
        is_atomic: Read it as RecBole does, which pads short rows.
    """

    def __init__(
        self, path: Path, anchors: Collection[str], header: Sequence[str], options: ImportOptions, is_atomic: bool
    ) -> None:
        self.path = path
        self.options = options
        self.is_atomic = is_atomic
        self.skipped_count = 0
        check_text_size(path)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
        with open_text(path, options.encoding) as file:
            lines = [line[:MAX_CELL_LENGTH] for line in islice(file, HEADER_SEARCH_LINES)]
        first_index = next((index for index, line in enumerate(lines) if line.strip()), None)
        if first_index is None:
            raise MtamcrError(f"{path} is empty. Export it again.")
        candidates = []
        for delimiter in self._rank_delimiters(lines[first_index]):
            rows = [next(self._parse_lines([line], delimiter, strict=False)) for line in lines]
            candidates.append((None if header else find_header_index(rows, anchors), delimiter, rows))
        index, self.delimiter, rows = min(candidates, key=lambda entry: len(lines) if entry[0] is None else entry[0])
        self.header_index = first_index if index is None else index
        self.header = list(header or rows[self.header_index])
        self.skipped_count = 0 if header else self.header_index + 1

    def _rank_delimiters(self, line: str) -> list[str]:
        for delimiter in (self.options.delimiter, "::"):
            if delimiter and delimiter in line:
                return [delimiter]
        return sorted(DELIMITERS, key=line.count, reverse=True) + [" "] * self.is_atomic

    def _parse_lines(self, lines: Iterable[str], delimiter: str, strict: bool = True) -> Iterator[list[str]]:
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.options.quotes and len(delimiter) == 1 else csv.QUOTE_NONE
        if len(delimiter) > 1:
            lines = (line.replace(delimiter, _UNIT_SEPARATOR) for line in lines)
        character = delimiter if len(delimiter) == 1 else _UNIT_SEPARATOR
        reader = csv.reader(lines, delimiter=character, quoting=quoting, skipinitialspace=True, strict=strict)
        try:
            yield from reader
        except csv.Error as error:
            raise MtamcrError(
                f"{self.path} cannot be read near line {reader.line_num + self.skipped_count} ({error}). "
                "Look for an unmatched quotation mark there or above. If quotation marks are plain text "
                "in this file, pass --no-quotes."
            ) from error

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        """The columns at `indices`. Empty rows stay, so that a cell's position gives its row."""
        chunks: list[list[pa.Array]] = [[] for _ in indices]
        row_count = self.skipped_count
        with open_text(self.path, self.options.encoding) as file:
            reader = self._parse_lines(islice(file, self.skipped_count, None), self.delimiter)
            while rows := list(islice(reader, BATCH_ROWS)):
                if set(map(len, rows)) != {len(self.header)}:
                    rows = [self._pad_row(row, number) for number, row in enumerate(rows, row_count + 1)]
                columns = list(zip(*rows, strict=True))
                for chunk, index in zip(chunks, indices, strict=True):
                    chunk.append(pa.array(columns[index], pa.large_string()))
                row_count += len(rows)
        return [pa.chunked_array(chunk, pa.large_string()) for chunk in chunks]

    def _pad_row(self, row: list[str], number: int) -> list[str]:
        width = len(self.header)
        if not "".join(row).strip():
            return [""] * width
        if len(row) == width or (self.is_atomic and len(row) < width):
            return row + [""] * (width - len(row))
        header = f"the header in row {self.skipped_count}" if self.skipped_count else "the given header"
        raise MtamcrError(
            f"{self.path}, row {number}: {header} has {width} cells, and this row {len(row)}. Complete or delete "
            f"the row, and put quotation marks around any cell that holds {self.delimiter!r}."
        )

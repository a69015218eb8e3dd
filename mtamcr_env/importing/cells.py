"""The cells of a table column, with their source rows for error messages."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing.report import Report, quote_text

_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\u200b\ufeff"


def normalize_text(text: str) -> str:
    """`text` in Unicode NFC, with each run of whitespace as one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def to_string_array(values: Iterable[str]) -> pa.Array:
    return pa.array(values, pa.large_string())


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    """bool (n,): whether each string contains the RE2 `pattern`, ignoring case."""
    return np.array(pc.match_substring_regex(texts, pattern, ignore_case=True), bool)


def match_words(texts: pa.Array, words: Iterable[str]) -> np.ndarray:
    """bool (n,): whether each string equals one of the lower-case `words`, ignoring case."""
    return np.array(pc.is_in(pc.utf8_lower(texts), to_string_array(words)), bool)


class EncodedStrings(NamedTuple):
    """Dictionary-encoded strings: entry `i` is `values[codes[i]]`."""

    codes: np.ndarray
    values: pa.Array

    @classmethod
    def from_array(cls, texts: pa.Array) -> EncodedStrings:
        encoded = texts.dictionary_encode()
        return cls(encoded.indices.to_numpy(), encoded.dictionary)

    def rename_values(self, values: Iterable[str]) -> EncodedStrings:
        """Replace each value. Values that get the same string are merged."""
        merged = EncodedStrings.from_array(to_string_array(values))
        return EncodedStrings(merged.codes[self.codes], merged.values)

    def sort_values(self) -> EncodedStrings:
        """Sort the values, so that the codes do not depend on the order of a file's rows."""
        order = pc.sort_indices(self.values).to_numpy()
        return EncodedStrings(np.argsort(order).astype(np.int32)[self.codes], self.values.take(order))

    def find_indices(self, keys: pa.Array) -> np.ndarray:
        """The index of each entry in `keys`, or -1."""
        return pc.index_in(self.values, keys).fill_null(-1).to_numpy()[self.codes]


@dataclass(frozen=True)
class Cells:
    """`values` are trimmed strings, "" where missing, unless the source had numbers, times or nested values."""

    source: str
    column: str
    values: pa.Array
    rows: np.ndarray

    @classmethod
    def from_array(cls, source: str, column: str, values: pa.Array, rows: np.ndarray) -> Cells:
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        if isinstance(values.type, pa.ExtensionType | pa.DurationType):  # a cast would give their storage integers
            values = to_string_array(values.to_pandas().astype("string").fillna("").tolist())
        cells = cls(source, column, values, rows)
        if cells.is_number or cells.is_time or cells.is_nested:
            return cells
        return replace(cells, values=pc.utf8_trim(cells._cast_to_strings(values), _PADDING))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: np.ndarray) -> Cells:
        """The cells at a boolean mask or an array of indices."""
        if selection.dtype == bool and selection.all():
            return self
        values = self.values.filter(selection) if selection.dtype == bool else self.values.take(selection)
        return replace(self, values=values, rows=self.rows[selection])

    @property
    def is_text(self) -> bool:
        return pa.types.is_large_string(self.values.type)

    @property
    def is_number(self) -> bool:
        data_type = self.values.type
        return pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)

    @property
    def is_time(self) -> bool:
        return pa.types.is_timestamp(self.values.type) or pa.types.is_date(self.values.type)

    @property
    def is_nested(self) -> bool:
        return pa.types.is_nested(self.values.type)

    @property
    def is_list(self) -> bool:
        is_map = pa.types.is_map(self.values.type)
        return isinstance(self.values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not is_map

    def find_blanks(self) -> np.ndarray:
        return np.array(pc.equal(self.values, "") if self.is_text else pc.is_null(self.values, nan_is_null=True), bool)

    def fill_blanks(self, source_indices: np.ndarray) -> Cells:
        """Give each blank cell `i` the value of cell `source_indices[i]`."""
        return replace(
            self, values=self.values.take(np.where(self.find_blanks(), source_indices, np.arange(len(self))))
        )

    def _cast_to_strings(self, values: pa.Array) -> pa.Array:
        try:
            return values.cast(pa.large_string()).fill_null("")
        except pa.ArrowException as error:
            raise MtamcrError(
                f"{self.source}, column {quote_text(self.column)}: values of type {values.type} are not text. "
                "Convert the column to text, or leave it out."
            ) from error

    def to_text(self) -> pa.Array:
        values = self.values
        if pa.types.is_floating(values.type):
            # One missing value turns a frame's integer ids into floats.
            numbers = values.to_numpy(zero_copy_only=False).astype(float)
            are_integers = np.all(np.isnan(numbers) | ((numbers == numbers.round()) & (abs(numbers) < 2**53)))
            values = pa.array(numbers, from_pandas=True).cast(pa.int64() if are_integers else values.type)
        return self._cast_to_strings(values)

    def encode_text(self) -> EncodedStrings:
        return EncodedStrings.from_array(self.to_text())

    def encode_ids(self) -> EncodedStrings:
        """The cells as sorted ids, in which letter case and leading zeros count."""
        encoded = self.encode_text()
        if not pc.all(pc.string_is_ascii(encoded.values), min_count=0).as_py():
            encoded = encoded.rename_values(unicodedata.normalize("NFC", key) for key in encoded.values.to_pylist())
        return encoded.sort_values()

    def describe_first(self, mask: np.ndarray) -> str:
        """The row and the text of the first cell where `mask` is true."""
        if not mask.any():
            return ""
        index = int(mask.argmax())
        return f"row {self.rows[index]}, {quote_text(self.values[index])}"

    def report_dropped(self, mask: np.ndarray, reason: str, report: Report) -> None:
        report.count_drop(reason, np.count_nonzero(mask), self.describe_first(mask))

    def make_error(self, mask: np.ndarray, problem: str) -> MtamcrError:
        return MtamcrError(f"{self.source}, column {quote_text(self.column)}, {self.describe_first(mask)}: {problem}")


def find_first_indices(codes: np.ndarray) -> np.ndarray:
    """For each entry of `codes`, the index of the first entry that equals it."""
    _, first_indices, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return first_indices[inverse]

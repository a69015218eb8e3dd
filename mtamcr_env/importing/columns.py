"""Reshape a table's columns into one `Column` for each attribute type."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mtamcr_env.importing.cells import Cells, match_pattern, match_words, to_string_array
from mtamcr_env.importing.headers import classify_back_office_name, format_type_name, is_listed
from mtamcr_env.importing.limits import MAX_PACKED_KEYS, check_limit
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.readers import convert_objects
from mtamcr_env.importing.report import Report, quote_text

_KEY = r"[^\W\d][\w \-]{0,60}"
_OPTION_NAME = re.compile(r"((?:option|attribute|property) ?\d+) name")
_FLAG_NAME = re.compile(r"(?!(?:is|has|can|in|on|for|with|no|non|not|use|allow)[\W_])([^\W_]+)[_:.=]\s*(.+)", re.I)


@dataclass(frozen=True, eq=False)
class Column:
    """The cells of one attribute type.

    Attributes:
        name: The type's name.
        cells: The values. `cells.column` is the name in the source table.
        owners: int (n,), the table row, item or variant that each cell describes.
        kind: RecBole's field type; "entity" for knowledge graph ids; "text" if numbers are labels; or "lenient" if
            a mix of numbers and words is read as words and is no error.
        separator: The pattern between the values of a cell: "" for none, and None to detect it.
    """

    name: str
    cells: Cells
    owners: np.ndarray
    kind: str = ""
    separator: str | None = None

    def __getitem__(self, selection: np.ndarray) -> Column:
        return replace(self, cells=self.cells[selection], owners=self.owners[selection])

    def is_listed(self, names: Iterable[str]) -> bool:
        """Whether `names` holds the type's name or its name in the source."""
        return is_listed(self.name, names) or is_listed(self.cells.column, names)

    def is_requested(self, options: ImportOptions) -> bool:
        """Whether an option names this type as one to keep."""
        return self.is_listed([*options.attributes, *options.text, *options.numeric, *options.cuts])

    def flatten_lists(self, lists: pa.Array) -> Column:
        """One cell for each element of `lists`, which has a list for each present cell."""
        check_limit("item-attribute edges", len(lists.values), self.cells.source, "Leave columns out with --ignore.")
        parents = pc.list_parent_indices(lists).to_numpy()
        cells = Cells.from_array(self.cells.source, self.cells.column, lists.flatten(), self.cells.rows[parents])
        return replace(self, cells=cells, owners=self.owners[parents])


def concatenate_columns(columns: list[Column]) -> Column:
    first = columns[0]
    if len(columns) == 1:
        return first
    is_uniform = len({column.cells.values.type for column in columns}) == 1
    values = pa.concat_arrays([column.cells.values if is_uniform else column.cells.to_text() for column in columns])
    cells = replace(first.cells, values=values, rows=np.concatenate([column.cells.rows for column in columns]))
    return replace(first, cells=cells, owners=np.concatenate([column.owners for column in columns]))


def group_by_type(types: Cells, values: Column, max_count: int | None = None) -> list[Column]:
    """Split `values` by the type in `types`. Given `max_count`, only that many of the commonest types are kept."""
    written = types.encode_text()
    codes, names = written.rename_values(map(format_type_name, written.values.to_pylist())).sort_values()
    if max_count is None:
        check_limit("attribute types", len(names), types.source, "Check --type-column.")
    counts = np.bincount(codes)
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
    columns = []
    for code in np.sort(np.argsort(-counts, kind="stable")[:max_count]):
        if name := names[code].as_py():
            column = values[groups[code]]
            columns.append(replace(column, name=name, cells=replace(column.cells, column=name)))
    return columns


def _expand_option_pairs(columns: list[Column]) -> Iterator[Column]:
    """Turn `Option1 Name` and `Option1 Value` into a column for each name that occurs."""
    by_name = {column.name.removesuffix("(s)"): column for column in columns}
    consumed = set()
    for names in columns:
        if (match := _OPTION_NAME.fullmatch(names.name)) and (values := by_name.get(f"{match[1]} value")):
            consumed |= {names.name, values.name}
            yield from group_by_type(names.cells, replace(values, kind="text"))
    yield from (column for column in columns if column.name not in consumed)


def is_option_column(name: str) -> bool:
    return bool(_OPTION_NAME.fullmatch(re.sub(r"value(\(s\))?$", "name", name)))


def _parse_packed_cell(text: str) -> list[tuple[str, str]]:
    parts = re.split(rf"(?:^|[,;|\n]) ?({_KEY})=", text)[1:]
    return [(key, value.replace('"', "")) for key, value in zip(parts[::2], parts[1::2], strict=True)]


def _expand_packed_column(column: Column, report: Report) -> list[Column]:
    """A column of objects, or of cells like `size=S,color=Red`, as a column for each key. Any other stays as it is."""
    values = column.cells.values
    if pa.types.is_struct(values.type):
        values = convert_objects(pd.Series([*values.to_pylist(), {}], dtype=object))[:-1]
    elif column.cells.is_text and not column.kind.startswith("token"):
        is_packed = match_pattern(values, r"^[\pL_][\pL\d_ \-]*=")
        if is_packed.any() and (is_packed | column.cells.find_blanks()).all():
            codes, texts = column.cells.encode_text()
            values = pa.array(map(_parse_packed_cell, texts.to_pylist()), pa.map_(pa.string(), pa.string())).take(codes)
    if not pa.types.is_map(values.type):
        return [column]
    entries = column.flatten_lists(values.cast(pa.list_(values.type.field(0))))
    keys, items = (
        Cells.from_array(entries.cells.source, entries.cells.column, field, entries.cells.rows)
        for field in entries.cells.values.flatten()
    )
    columns = group_by_type(keys, replace(entries, cells=items, kind="lenient"), MAX_PACKED_KEYS)
    dropped_count = len(keys) - sum(len(part.cells) for part in columns)
    report.count_drop(f"values of {quote_text(column.cells.column)} under its rarest keys", dropped_count)
    return columns


def expand_columns(columns: list[Column], options: ImportOptions, report: Report) -> list[Column]:
    """Replace option pairs and packed columns by the types that they hold."""
    expanded = []
    for column in _expand_option_pairs(columns):
        expanded += [column] if column.is_listed(options.ignore) else _expand_packed_column(column, report)
    return expanded


def merge_flag_columns(columns: list[Column], options: ImportOptions) -> list[Column]:
    """Turn 0/1 columns with a shared prefix, such as `genre_action` and `genre_comedy`, into the values of one type."""
    groups: dict[str, list[Column]] = defaultdict(list)
    for column in columns:
        match = _FLAG_NAME.fullmatch(column.cells.column)
        is_plain = not column.cells.is_nested and not column.kind and not classify_back_office_name(column.name)
        if match and is_plain and not column.is_listed(options.list_type_names()):
            texts = pc.unique(column.cells.to_text())
            if match_words(texts, ["", "0", "1", "0.0", "1.0", "true", "false"]).all():
                groups[match[1]].append(column)
    for prefix, flags in groups.items():
        if len(flags) > 1:
            masks = [match_words(flag.cells.to_text(), ["1", "1.0", "true"]) for flag in flags]
            labels = [format_type_name(flag.cells.column[len(prefix) + 1 :]) for flag in flags]
            # "other" keeps an item with no flag set, which might have no attribute otherwise.
            indices, label_codes = np.nonzero(np.column_stack([*masks, ~np.any(masks, axis=0)]))
            merged = flags[0][indices]
            cells = replace(merged.cells, column=prefix, values=to_string_array([*labels, "other"]).take(label_codes))
            columns = [column for column in columns if column not in flags]
            columns.append(Column(format_type_name(prefix), cells, merged.owners, "text", ""))
    return columns

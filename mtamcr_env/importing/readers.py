"""Open a data frame, or a Parquet, JSON, workbook, XML or delimited file, as a header and a column reader."""

import json
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
from python_calamine import CalamineError, CalamineWorkbook

from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing.delimited import (
    HEADER_SEARCH_LINES,
    DelimitedFile,
    check_text_size,
    find_header_index,
    open_text,
)
from mtamcr_env.importing.limits import check_limit
from mtamcr_env.importing.options import ImportOptions

READ_ERRORS = (OSError, UnicodeError, pa.ArrowException, CalamineError, ElementTree.ParseError, zipfile.BadZipFile)


class Reader(NamedTuple):
    header: list[str]
    read_columns: Callable[[Sequence[int]], list[pa.Array]]
    first_row: int = 1  # the number that messages give the first data row
    note: str = ""  # for the report


def _format_cell(cell: object) -> str:
    return "|".join(map(str, cell)) if isinstance(cell, list | tuple | set) else str(cell)


def convert_objects(series: pd.Series) -> pa.Array:
    """`series` as an Arrow array. Dictionaries become a map of strings, and mixed types become strings."""
    if series.dtype == object and any(isinstance(cell, Mapping) for cell in series):
        entries = [cell.items() if isinstance(cell, Mapping) else () for cell in series]
        pairs = [
            [(str(key), _format_cell(value)) for key, value in entry if not isinstance(value, Mapping | None)]
            for entry in entries
        ]
        return pa.array(pairs, pa.map_(pa.string(), pa.string()))
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException, OverflowError:  # such as the ids 7 and "A7"
        return pa.array(series.astype(object).map(_format_cell, na_action="ignore").astype("string"))


def open_frame(frame: pd.DataFrame, name: str, first_row: int = 1, note: str = "") -> Reader:
    check_limit("rows", len(frame), name)
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index_names) if index_names else frame
    header = list(map(str, frame.columns))
    return Reader(header, lambda indices: [convert_objects(frame.iloc[:, index]) for index in indices], first_row, note)


def _open_parquet(path: Path) -> Reader:
    dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    row_count = dataset.count_rows()
    check_limit("rows", row_count, str(path))
    # pandas stores an index of consecutive integers in the metadata of each file, and not as a column.
    range_indices: dict[str, list[np.ndarray]] = {}
    for fragment in dataset.get_fragments():
        for index in (fragment.physical_schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["name"] not in (None, *dataset.schema.names):
                part = np.arange(index["start"], index["stop"], index["step"])
                range_indices.setdefault(index["name"], []).append(part)
    virtual = {name: pa.chunked_array(parts) for name, parts in range_indices.items()}
    header = [*(name for name, array in virtual.items() if len(array) == row_count), *dataset.schema.names]

    def read_columns(indices: Sequence[int]) -> list[pa.Array]:
        names = [header[index] for index in indices]
        table = dataset.to_table(columns=[name for name in names if name not in virtual])
        return [virtual[name] if name in virtual else table[name] for name in names]

    return Reader(header, read_columns)


def _open_json(path: Path, options: ImportOptions) -> Reader:
    """JSON Lines, or one JSON array of objects."""
    check_text_size(path)
    records: list[Mapping[str, object]] = []
    with open_text(path, options.encoding) as file:
        for number, line in enumerate(file, 1):
            try:
                if not records and line.lstrip().startswith("["):
                    records = json.loads(line + file.read())
                elif line.strip():
                    records.append(json.loads(line))
            except (json.JSONDecodeError, RecursionError) as error:
                line_number = number - 1 + getattr(error, "lineno", 1)
                raise MtamcrError(f"{path}, line {line_number}, is not a JSON object ({error}).") from error
    if not all(isinstance(record, dict) for record in records):
        raise MtamcrError(f"{path} must hold one JSON object per line, or one array of objects.")
    return _open_records(records, path)


def _open_feed(path: Path) -> Reader:
    """The RSS 2.0 or Atom form of a Google Merchant feed."""
    check_text_size(path)
    root = ElementTree.parse(pa.input_stream(str(path)))
    entries = root.findall(".//{*}item") or root.findall(".//{*}entry")
    records = [
        {field.tag.rpartition("}")[2]: field.text or field.get("href") for field in reversed(entry)}
        for entry in entries
    ]
    return _open_records(records, path)


def _open_records(records: Sequence[Mapping[str, object]], path: Path) -> Reader:
    if not records:
        raise MtamcrError(f"{path} holds no records. Export it again.")
    check_limit("columns", len(set().union(*records)), str(path))
    return open_frame(pd.DataFrame(records, dtype=object), str(path))


def _open_workbook(path: Path, anchors: Collection[str], header: Sequence[str]) -> Reader:
    """The first sheet that has a recognised header, or else the first sheet."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_limit("bytes", sum(member.file_size for member in archive.infolist()), str(path))
    with CalamineWorkbook.from_path(path) as workbook:
        for name in [*workbook.sheet_names, workbook.sheet_names[0]]:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            check_limit("columns", sheet.total_width, str(path))
            rows = sheet.to_python(skip_empty_area=False)
            texts = [list(map(str, row)) for row in rows[:HEADER_SEARCH_LINES]]
            if (index := find_header_index(texts, anchors)) is not None or header:
                break
    index = index or next((number for number, row in enumerate(texts) if any(row)), None) or 0
    if not rows or len(header) not in (0, len(rows[0])):
        raise MtamcrError(f"{path}, sheet {name!r}, is empty or has other columns than the given header.")
    start = 0 if header else index + 1
    # A workbook stores every number as a float, the id 7 included.
    cells = [
        [int(cell) if isinstance(cell, float) and cell.is_integer() else None if cell == "" else cell for cell in row]
        for row in rows[start:]
    ]
    frame = pd.DataFrame(cells, columns=list(header) or texts[index], dtype=object)
    return open_frame(frame, str(path), start + 1, f"sheet {name!r}")


def open_file(
    path: Path, anchors: Collection[str], header: Sequence[str], options: ImportOptions, is_atomic: bool
) -> Reader:
    """Open `path` by its suffix. The other parameters are those of `DelimitedFile`."""
    if not path.exists():
        raise MtamcrError(f"There is no file {path}.")
    suffixes = [suffix.lower() for suffix in path.suffixes if suffix not in (".gz", ".bz2", ".zst")]
    suffix = suffixes[-1] if suffixes else ""
    if path.is_dir() or suffix in (".parquet", ".pq"):
        return _open_parquet(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _open_json(path, options)
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _open_workbook(path, anchors, header)
    if suffix in (".xml", ".rss", ".atom"):
        return _open_feed(path)
    if suffix == ".zip":
        raise MtamcrError(f"{path} is an archive. Extract it, and import the table inside.")
    file = DelimitedFile(path, anchors, header, options, is_atomic)
    note = f"header in row {file.skipped_count}" if file.skipped_count > 1 else ""
    return Reader(file.header, file.read_columns, file.skipped_count + 1, note)

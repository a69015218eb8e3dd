"""Split the cells of a column into single values: lists, category paths and dates."""

import ast
import html
import re
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from mtamcr_env.importing.cells import match_pattern, match_words
from mtamcr_env.importing.columns import Column
from mtamcr_env.importing.limits import check_limit
from mtamcr_env.importing.numbers import MISSING_MARKERS, parse_numbers
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.report import Report, quote_text

_ENTITY = r"&#?\w{1,8};"
_PYTHON_LIST = r"""^\[(['"\d].*)?\]$"""
_LIST_NAME = re.compile(
    r"\b(tags?|genres?|cast|categories|(keyword|size|colou?r|material|feature|label|platform|language|actor|director)s)$"
)
_DATE = (
    r"^(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|(?:\d\d?[ -])?"
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?(?: \d\d?)?,?[ -]\d{4})(?:[ T]|$)"
)


def _drop_missing(column: Column, report: Report) -> Column:
    column = column[~column.cells.find_blanks()]
    if not column.cells.is_text:
        return column
    is_missing = match_words(column.cells.values, MISSING_MARKERS)
    column.cells.report_dropped(is_missing, f"cells of {quote_text(column.cells.column)} marked as missing", report)
    return column[~is_missing]


def _convert_dates_to_years(column: Column) -> Column:
    cells = column.cells
    if cells.is_time:
        return replace(column, cells=replace(cells, values=pc.year(cells.values)))
    if cells.is_text and match_pattern(cells.values[:100], _DATE).all() and match_pattern(cells.values, _DATE).all():
        years = pc.extract_regex(cells.values, r"(?P<year>\d{4})").field("year")
        return replace(column, cells=replace(cells, values=years))
    return column


def _parse_python_list(text: str) -> list[str]:
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return [str(element) for element in ast.literal_eval(text) if element is not None]
    return text.strip("[]").split(",")


def _split_cells(column: Column, separator: str, report: Report) -> Column:
    """Split at the pattern `separator`, or parse the cells if it is `_PYTHON_LIST`."""
    codes, texts = column.cells.encode_text()
    if separator == _PYTHON_LIST:
        parts = list(map(_parse_python_list, texts.to_pylist()))
    elif column.separator is not None:  # shops escape a separator inside a value, and write HTML entities
        parts = [
            [re.sub(r"\\([,/])", r"\1", part) for part in re.split(separator, html.unescape(text))]
            for text in texts.to_pylist()
        ]
    else:
        # The semicolon of &amp; separates nothing.
        split = re.compile(rf"(?:{_ENTITY}|[^;])+").findall if separator == ";" else re.compile(separator).split
        parts = list(map(split, texts.to_pylist()))
    lists = pa.array(parts, pa.large_list(pa.large_string()))
    count = int(pc.list_value_length(lists).to_numpy()[codes].sum())
    check_limit("item-attribute edges", count, column.cells.source, "Leave columns out with --ignore.")
    return _drop_missing(column.flatten_lists(lists.take(codes)), report)


def _is_comma_list(column: Column, texts: pa.Array, options: ImportOptions) -> bool:
    """Commas also stand inside values, as in "Portland, OR". The parts of real lists recur, or stand alone."""
    listed = texts.filter(match_pattern(texts, ","))
    if not len(listed) or parse_numbers(column.cells, options.decimal).is_mostly_numeric:
        return False
    parts = pc.utf8_trim_whitespace(pc.split_pattern(listed, ",").flatten())
    distinct = pc.unique(parts)
    standalone_count = pc.sum(pc.is_in(distinct, texts)).as_py()
    do_parts_recur = len(parts) >= 2 * len(distinct) or len(distinct) - standalone_count <= len(listed)
    return bool(_LIST_NAME.search(column.name)) or do_parts_recur or 5 * standalone_count >= len(distinct)


def _detect_separator(column: Column, options: ImportOptions) -> str:
    texts = pc.unique(column.cells.values)
    if match_pattern(texts, r"\|").any():
        return "|"
    if match_pattern(pc.replace_substring_regex(texts, _ENTITY, ""), ";").any():
        return ";"
    if match_pattern(texts, r"\n").any():
        return "\n"
    return "," if _is_comma_list(column, texts, options) else ""


def split_values(column: Column, options: ImportOptions, report: Report) -> tuple[Column, str]:
    """`column` with one present value in each cell, and a note for the report on how it was split."""
    is_list = column.cells.is_list
    column = _drop_missing(column.flatten_lists(column.cells.values) if is_list else column, report)
    if column.cells.is_time or not (column.is_listed(options.text) or column.kind in ("text", "entity")):
        column = _convert_dates_to_years(column)
    if not column.cells.is_text or not len(column.cells) or column.kind in ("token", "float", "entity"):
        return column, ""

    separator = options.get_value_separator(column.name, column.cells.column)
    if separator is None and column.separator is not None:
        return _split_cells(column, column.separator or "(?!)", report), ""
    if separator is None and column.kind == "tokenseq":
        separator = " "
    note = ""
    if separator is None:
        if match_pattern(column.cells.values, _PYTHON_LIST).all():
            column = _split_cells(column, _PYTHON_LIST, report)
            is_list = True
            note += "; cells read as lists"
        if match_pattern(column.cells.values, r"^[^<]*\pL\S* > \S").any():
            column = _split_cells(column, " > ", report)
            note += "; paths split at '>'"
        separator = "" if is_list or not len(column.cells) else _detect_separator(column, options)
        if not separator and not is_list and column.kind != "text" and match_pattern(column.cells.values, r",\D").any():
            note += f"; commas kept (--value-separator {quote_text(column.name + '=,')} splits at them)"
    elif is_list or not pc.any(pc.match_substring(column.cells.values, separator)).as_py():
        separator = ""
    if separator:
        column = _split_cells(replace(column, separator=None), re.escape(separator), report)
        note += f"; cells split at {separator!r}"
    return column, note

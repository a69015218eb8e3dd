"""Turn the values of one attribute type into named attributes: words, or ranges of numbers."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mtamcr_env.importing.cells import EncodedStrings, match_pattern, normalize_text, to_string_array
from mtamcr_env.importing.columns import Column
from mtamcr_env.importing.headers import classify_back_office_name, is_code_name
from mtamcr_env.importing.numbers import Numbers, build_ranges, parse_numbers
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.report import Report, quote_text

_YEAR_NAME = re.compile("year|date|release|publi", re.IGNORECASE)
_BOOLEANS = {"true": "yes", "yes": "yes", "false": "no", "no": "no"}
_BINARY_DIGITS = {"1": "yes", "1.0": "yes", "0": "no", "0.0": "no"}
_BACK_OFFICE_VALUES = {
    "it holds links or file names": r"^(https?|gid)://|^//[\w-]+\.|^www\.|\.(jpe?g|png|gif|webp|avif|svg|pdf|html?)(\?|$|[,|])",
    "it holds codes": r"^'?\d{11,}$|^[\da-f]{8}(-[\da-f]{4}){3}-|^[^@\s]+@[^@\s]+\.\w+$",
    "it is markup": r'</(p|li|div|td)>|<br\b|^\[?\{"',  # descriptions in HTML, and JSON
}
_SAMPLE_SIZE = 1000


class AttributeType(NamedTuple):
    """Variant `variants[i]` has the attribute named `names.values[names.codes[i]]`."""

    name: str
    variants: np.ndarray
    names: EncodedStrings
    numbers: np.ndarray | None = None  # float64, the exact value of each entry of a numeric type
    bounds: np.ndarray | None = None  # float64 (len(names.values), 2), as in `Dataset.attribute_bounds`
    unit: tuple[str, str] = ("", "")


def explain_exclusion(column: Column, options: ImportOptions) -> str:
    """Why `column` gives no attributes, judged before its cells are split. "" if it may give some."""
    if column.is_listed(options.ignore) or (options.attributes and not column.is_requested(options)):
        return "as asked"
    if column.kind == "floatseq":
        return "since it holds vectors"
    if column.is_requested(options) or column.kind == "entity":
        return ""
    if category := classify_back_office_name(column.name) or classify_back_office_name(column.cells.column):
        return f"since it is {category}"
    cells = column.cells
    if not cells.is_nested and len(texts := cells[np.flatnonzero(~cells.find_blanks())[:_SAMPLE_SIZE]].to_text()):
        for reason, pattern in _BACK_OFFICE_VALUES.items():
            if match_pattern(texts, pattern).mean() > 0.5:
                return f"since {reason}"
    return ""


def _parse_numeric_column(column: Column, options: ImportOptions) -> Numbers | None:
    """The column's numbers, or None for a column of words."""
    cells = column.cells
    is_forced = column.is_listed([*options.numeric, *options.cuts])
    is_label = column.kind in ("text", "token", "tokenseq") or is_code_name(cells.column)
    if not is_forced and (is_label or column.is_listed(options.text) or _is_binary(column)):
        return None
    numbers = parse_numbers(cells, options.decimal)
    is_mixed = column.kind == "lenient" and (numbers.unreadable | numbers.ambiguous).any()
    if not is_forced and (is_mixed or not numbers.is_mostly_numeric):
        return None
    name = quote_text(cells.column)
    remedy = f"Correct it, or pass --numeric {name} to drop such cells or --text {name} to keep all."
    numbers.check(cells, None if is_forced else remedy)
    if (is_missing := np.isnan(numbers.values)).all():
        raise cells.make_error(is_missing, "no cell of this column is a number. Check --numeric, --cuts and --decimal.")
    return numbers


def _is_binary(column: Column) -> bool:
    texts = pc.unique(column.cells.to_text()) if column.cells.is_text else pc.unique(column.cells.values).cast("string")
    return len(texts) == 2 and {_BINARY_DIGITS.get(text) for text in texts.to_pylist()} == {"yes", "no"}


def _normalize_words(column: Column, options: ImportOptions, report: Report) -> EncodedStrings:
    """Spellings that differ only in case, letter width or a final stop become the commonest of them."""
    encoded = column.cells.encode_text()
    if column.kind.startswith("token"):  # RecBole's tokens are ids
        return encoded
    spellings = [normalize_text(text) for text in encoded.values.to_pylist()]
    keys = [unicodedata.normalize("NFKC", spelling).casefold().removesuffix(".") for spelling in spellings]
    is_label = column.kind == "text" or column.is_listed(options.text) or is_code_name(column.cells.column)
    booleans = _BOOLEANS if is_label else _BOOLEANS | _BINARY_DIGITS
    if all(key in booleans for key in keys):
        return encoded.rename_values(booleans[key] for key in keys)
    ranked = sorted(zip((-np.bincount(encoded.codes)).tolist(), spellings, keys, strict=True), reverse=True)
    commonest = {key: spelling for _, spelling, key in ranked}
    is_rare = np.array([commonest[key] != spelling for key, spelling in zip(keys, spellings, strict=True)])
    reason = f"rarer spellings in {quote_text(column.cells.column)}, read as the commonest"
    column.cells.report_dropped(is_rare[encoded.codes], reason, report)
    return encoded.rename_values(commonest[key] for key in keys)


def _drop_repeats(values: np.ndarray, items: np.ndarray | None) -> np.ndarray:
    """`values` once for each item, so that a product with many variants weighs no more than another."""
    return (
        values
        if items is None
        else pd.DataFrame({"item": items, "value": values}).drop_duplicates()["value"].to_numpy()
    )


def build_attribute_type(
    column: Column, variant_items: np.ndarray | None, options: ImportOptions, report: Report
) -> AttributeType | None:
    """The attributes, named "type: value", of a column of single values. `report.types` says how it was read.

    Args:
        column: Its owners are variants.
        variant_items: The item of each variant, or None if every item has one variant.
    """
    name = column.name
    if column.kind == "entity":
        entities = column.cells.encode_ids()
        report.types[name] = f"{len(entities.values):,} entities"
        return AttributeType(name, column.owners, entities)
    items = None if variant_items is None else variant_items[column.owners]

    if numbers := _parse_numeric_column(column, options):
        is_present = ~np.isnan(numbers.values)
        column.cells.report_dropped(~is_present, f"cells of {quote_text(column.cells.column)} with no number", report)
        sample = _drop_repeats(numbers.values, items)
        cuts = next((cuts for key, cuts in options.cuts.items() if column.is_listed([key])), ())
        bounds, labels = build_ranges(sample, numbers.unit, options.ranges, cuts, bool(_YEAR_NAME.search(name)))
        values = numbers.values[is_present]
        codes = np.searchsorted(bounds[:, 0], values, "right") - 1
        report.types[name] = "numbers (" + " / ".join(labels) + ")"
        names = EncodedStrings(codes, to_string_array([f"{name}: {label}" for label in labels]))
        return AttributeType(name, column.owners[is_present], names, values, bounds, numbers.unit)

    words = _normalize_words(column, options, report)
    counts = np.bincount(_drop_repeats(words.codes, items))
    reason = ""
    if counts.sum() >= 50 and len(counts) > 0.9 * counts.sum():
        reason = "nearly every value is on one item only"
    elif pc.mean(pc.utf8_length(words.values)).as_py() > 80:
        reason = "it is free text"
    if reason and not column.is_requested(options):
        report.types[name] = f"left out, since {reason} (--text {quote_text(name)} keeps it)"
        return None
    examples = ", ".join(map(quote_text, words.values.take(np.argsort(-counts, kind="stable")[:3]).to_pylist()))
    report.types[name] = f"{len(counts):,} values ({examples}{', ...' if len(counts) > 3 else ''})"
    return AttributeType(
        name, column.owners, words.rename_values(f"{name}: {word}" for word in words.values.to_pylist())
    )

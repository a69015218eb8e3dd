"""Open the tables of items, and resolve the lookup tables among them."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from mtamcr_env.importing.cells import find_first_indices
from mtamcr_env.importing.headers import USUAL_NAMES, normalize_header
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.report import Report, quote_text
from mtamcr_env.importing.shop_formats import ShopFormat, detect_shop_format
from mtamcr_env.importing.tables import Source, Table


def _list_key_names(table: Table) -> list[str]:
    """The names under which another table may refer to the first column of `table`: `id` in brands.csv is brand_id."""
    key = table.header[0]
    if normalize_header(key) != "id":
        return [key]
    stem = Path(table.name).name.partition(".")[0].lower()
    return [f"{noun}id" for noun in (stem, stem.removesuffix("s"), stem.removesuffix("es"), re.sub("ies$", "y", stem))]


def _find_foreign_key(table: Table, tables: Sequence[Table], id_names: Sequence[str]) -> tuple[Table, int] | None:
    """The table and column index that refer to `table`, if it is a lookup table."""
    first = tables[0]
    item_key = first.header[first.roles["id"]]
    if normalize_header(item_key) != "id" and table.find_index(item_key) is not None:
        return None
    for other in tables:
        index = None if other is table else other.find_index(*_list_key_names(table))
        if index is not None and index != other.find_index(*id_names):
            return other, index
    return None


def _join_lookup_table(lookup: Table, target: Table, key_index: int, report: Report) -> None:
    """Append the columns of `lookup` to `target`. Its label column takes the key's name: tag for tagID."""
    keys = lookup["key"].encode_ids()
    if (is_repeat := find_first_indices(keys.codes) != np.arange(len(keys.codes))).any():
        raise lookup["key"].make_error(is_repeat, f"this key repeats, so {target.name} cannot look it up.")
    references = target.columns[key_index]
    rows = references.encode_ids().find_indices(keys.values.take(keys.codes))
    reason = f"cells of {quote_text(references.column)} that {lookup.name} lacks"
    references.report_dropped((rows < 0) & ~references.find_blanks(), reason, report)
    noun = re.sub(r"[\s_.-]*(ids?|code|key)$", "", references.column, flags=re.IGNORECASE)
    label_index = None
    if noun and noun != references.column:
        del target.columns[key_index]
        report.known_names.append(references.column)
        names = [
            prefix + word for prefix in (noun, "") for word in ("name", "value", "title", "label", "") if prefix + word
        ]
        label_index = 1 if len(lookup.header) == 2 else lookup.find_index(*names)
    for index, cells in lookup.columns.items():
        if index != lookup.roles["key"]:
            name = noun if index == label_index else cells.column
            name = f"{noun} {name}" if index != label_index and target.find_index(name) is not None else name
            target.add_column(name, cells.values.take(pa.array(rows, mask=rows < 0)))
    lookup.report_roles(f"looked up by {quote_text(references.column)} of {target.name}")


def load_item_tables(
    sources: Sequence[Source],
    log_item_name: str | None,
    options: ImportOptions,
    report: Report,
    is_atomic: bool = False,
) -> list[tuple[Table, ShopFormat | None]]:
    """Load each table that has item ids, with its shop format, after joining the lookup tables into them.

    Args:
        log_item_name: The item column of the log, which is preferred as the id column.
    """
    id_names = [name for name in (options.id_column, log_item_name, *USUAL_NAMES["id"]) if name]
    anchors = [options.id_column] if options.id_column and len(sources) == 1 else [*id_names, "url handle"]
    tables = [
        Table(source, "items", anchors, options, report, () if index else options.items_header, is_atomic)
        for index, source in enumerate(sources)
    ]
    has_id_column = any(table.find_index(options.id_column or "") is not None for table in tables)
    item_tables: list[tuple[Table, ShopFormat | None]] = []
    lookups = []
    for table in tables:
        shop = detect_shop_format(table, options)
        if item_tables and not shop and (foreign_key := _find_foreign_key(table, tables, id_names)):
            table.roles["key"] = 0
            lookups.append((table, *foreign_key))
            continue
        given = None if shop or (has_id_column and len(tables) > 1) else options.id_column
        table.assign_role("id", given, required=True, usual=shop.signature[0] if shop else id_names)
        if not shop:
            id_names.insert(0, table.header[table.roles["id"]])
        item_tables.append((table, shop))
    for table in tables:
        table.load_columns(next(iter(table.roles)), range(len(table.header)))
    for lookup, target, key_index in reversed(lookups):
        _join_lookup_table(lookup, target, key_index, report)
    return item_tables

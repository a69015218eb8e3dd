"""Read one table of items (wide, long or a shop's export) into product ids, variant rows and typed columns."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing import filters
from mtamcr_env.importing.attributes import explain_exclusion
from mtamcr_env.importing.cells import Cells, EncodedStrings, find_first_indices, to_string_array
from mtamcr_env.importing.columns import Column, expand_columns, group_by_type, merge_flag_columns
from mtamcr_env.importing.headers import USUAL_NAMES, format_type_name, is_listed
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.report import Report, quote_text
from mtamcr_env.importing.shop_formats import ShopFormat
from mtamcr_env.importing.tables import Table

DISPLAY_ROLES = ("name", "sku", "price", "image", "link")
_PRODUCT_ID_NAMES = ("product id", "handle", "id")


@dataclass
class ItemTable:
    """A table of `n` rows. An owner `i` of a column is row `i`, and an owner `n + i` is the product of row `i`.

    Attributes:
        ids: The product id of each row.
        columns: The candidates for attribute types.
        fields: The columns of `DISPLAY_ROLES` that the table has.
        is_variant: bool (n,), whether each row is a variant. Any other row describes its whole product.
        available: bool (n,), whether each row is in stock.
        aliases: Further ids, one per row, by which a log may name the product.
        defines_items: Whether its ids are items even if no other table has them.
        excluded_ids: The products that a filter removed from the catalogue.
    """

    name: str
    ids: EncodedStrings
    columns: list[Column]
    is_variant: np.ndarray
    available: np.ndarray
    fields: dict[str, Column] = field(default_factory=dict)
    aliases: list[Cells] = field(default_factory=list)
    defines_items: bool = True
    excluded_ids: pa.Array = field(default_factory=lambda: to_string_array([]))


def _assign_plain_roles(table: Table, options: ImportOptions) -> None:
    """In a join, an option that names a column applies to the tables that have it."""
    given = {role: getattr(options, f"{role}_column") for role in ("name", "group", "type", "value")}
    given = {role: name for role, name in given.items() if name and table.find_index(name) is not None}
    for role in ("name", "group"):
        table.assign_role(role, given.get(role))
    # A log of SKUs makes the SKU the id column, but the product is still the id that its variants share.
    has_skus = "group" not in table.roles and is_listed(table["id"].column, USUAL_NAMES["sku"])
    if has_skus and table.get_text(*_PRODUCT_ID_NAMES).replace("", None).dropna().duplicated().any():
        table.assign_role("group", None, usual=_PRODUCT_ID_NAMES)
    wide_roles = dict(table.roles)
    is_long = bool(given.keys() & {"type", "value"})
    if all(table.assign_role(role, given.get(role), is_long) for role in ("type", "value")):
        # With one row for each item and further columns, "type" and "value" are attribute types like any other.
        is_long |= len(table.roles) == len(table.header) or len(table["id"].encode_text().values) < len(table.rows)
    if not is_long:
        table.roles = wide_roles


def _build_plain_columns(table: Table, status_indices: list[int], options: ImportOptions) -> list[Column]:
    """A column with a role, or a status column, is also an attribute type only if an option names it."""
    owners = np.arange(len(table.rows), dtype=np.int32)
    report = table.report
    if "type" in table.roles:
        other_count = sum(map(bool, table.header)) - len(table.roles)
        report.count_drop(f"other columns of the long table {table.name}", other_count)
        table["id"].report_dropped(table["type"].find_blanks(), f"rows of {table.name} with no type", report)
        return group_by_type(table["type"], Column("", table["value"], owners))
    columns = []
    used_names = set()
    for index, cells in table.columns.items():
        column = Column(format_type_name(cells.column), cells, owners, table.kinds.get(index, ""))
        is_empty = cells.find_blanks().all()
        # pandas saves its index with no name, or with one of these.
        if not column.name or cells.column.startswith(("Unnamed: ", "__index_level_")):
            report.count_drop(f"columns of {table.name} with values but no name", not is_empty)
        elif index not in (*table.roles.values(), *status_indices) or column.is_requested(options):
            columns.append(column)
            if not is_empty and not explain_exclusion(column, options):
                if column.name in used_names:
                    raise MtamcrError(f"{table.name} has several columns named {quote_text(cells.column)}. Rename one.")
                used_names.add(column.name)
    return columns


def _find_display_fields(table: Table, columns: list[Column], options: ImportOptions) -> dict[str, Column]:
    """The column of each display role: a column of the table, or a type of a long table."""
    owners = np.arange(len(table.rows), dtype=np.int32)
    fields = {role: Column(role, table[role], owners) for role in DISPLAY_ROLES if role in table.roles}
    for role in (role for role in DISPLAY_ROLES if role not in fields):
        given = getattr(options, f"{role}_column", None)
        names = [given] if given else ["title", "name"] if role == "name" else USUAL_NAMES[role]
        if matches := [column for name in names for column in columns if column.is_listed([name])]:
            fields[role] = matches[0]
    if "group" in table.roles:
        fields.setdefault("sku", Column("sku", table["id"], owners))
    return fields


def _has_variant_rows(table: Table, columns: list[Cells]) -> bool:
    """One column that varies within an id is a list written over several rows. Two or more describe variants."""
    first_indices = find_first_indices(table["id"].encode_text().codes)
    codes = [cells.encode_text().codes for cells in columns if not cells.is_nested]
    if sum(bool((column_codes != column_codes[first_indices]).any()) for column_codes in codes) > 1:
        return True
    reason = f"rows of {table.name} that repeat an id, merged into its first row"
    table["id"].report_dropped(first_indices != np.arange(len(first_indices)), reason, table.report)
    return False


def read_item_table(table: Table, shop: ShopFormat | None, options: ImportOptions, report: Report) -> ItemTable:
    """Interpret a loaded `table`, which is in the format `shop` if that is given."""
    if shop:
        shop.add_standard_columns(table, options)
        publication_indices = [table.roles["published"]]
        stock_indices = [table.roles["available"]]
    else:
        _assign_plain_roles(table, options)
        publication_indices = filters.find_status_indices(table, filters.PUBLICATION)
        stock_indices = filters.find_status_indices(table, filters.STOCK)
    table.report_roles(shop.title if shop else "")
    report.known_names += filter(None, table.header)
    all_ids = pc.unique(table["id"].to_text())
    is_id_unique = len(all_ids) == len(table.rows)
    has_continuation_rows = not is_id_unique and "type" not in table.roles
    if has_continuation_rows:
        table.fill_from_first_rows("id", lambda name: not is_listed(name, USUAL_NAMES["sku"]))
    ids, is_parent = filters.filter_item_rows(table, publication_indices, options)

    if shop:
        columns = shop.build_columns(table, options)
    else:
        columns = _build_plain_columns(table, publication_indices + stock_indices, options)
    fields = _find_display_fields(table, columns, options)
    has_variants = bool(shop) or "group" in table.roles
    if has_continuation_rows and not has_variants:
        varying = [
            column for column in columns if column is fields.get("sku") or not explain_exclusion(column, options)
        ]
        stock_columns = [table.columns[index] for index in stock_indices]
        has_variants = _has_variant_rows(table, [column.cells for column in varying] + stock_columns)
    if not shop:
        columns = [column for column in columns if column is not fields.get("name") or column.is_requested(options)]
        columns = merge_flag_columns(expand_columns(columns, options, report), options)
    # Filtering all rows of an item out of a table of tags removes the tags, not the item.
    excluded_ids = all_ids.filter(pc.invert(pc.is_in(all_ids, table["id"].to_text())))
    return ItemTable(
        name=table.name,
        ids=ids,
        columns=columns,
        is_variant=~is_parent & has_variants,
        available=~filters.find_excluded_rows(table, stock_indices, filters.STOCK),
        fields=fields,
        aliases=[table[role] for role in table.roles if role.startswith("alias") or (role == "id" and has_variants)],
        defines_items="name" in fields,
        excluded_ids=excluded_ids if is_id_unique and "group" not in table.roles else excluded_ids[:0],
    )

"""Join the tables of items into products, their variants, and each variant's attributes and display fields."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urljoin

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing.attributes import AttributeType, build_attribute_type, explain_exclusion
from mtamcr_env.importing.cells import EncodedStrings, normalize_text
from mtamcr_env.importing.columns import Column, concatenate_columns
from mtamcr_env.importing.item_tables import ItemTable
from mtamcr_env.importing.limits import check_limit
from mtamcr_env.importing.numbers import parse_numbers
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.report import Report, quote_text
from mtamcr_env.importing.values import split_values

MIN_ITEMS_FOR_CONSTANT = 5  # in a smaller catalogue, one shared value may be a coincidence


@dataclass
class Items:
    """The catalogue before filtering. The fields from `variant_items` on are those of `Variants`."""

    keys: pa.Array  # the owner's ids, sorted
    names: list[str]  # empty if no table has any
    types: list[AttributeType]
    aliases: list[tuple[pa.Array, np.ndarray]]  # unambiguous further ids, and the item of each
    variant_items: np.ndarray
    available: np.ndarray
    prices: np.ndarray
    price_unit: tuple[str, str]
    texts: dict[str, list[str]]  # keys, images and links


class _Owners:
    """Numbers the variants of all tables. An owner `v` is a variant, and an owner `variant_count + i` is item `i`."""

    def __init__(self, tables: Sequence[ItemTable], keys: pa.Array, report: Report) -> None:
        self.row_items = [table.ids.find_indices(keys) for table in tables]
        # The first table with variant rows for an item defines its variants. Any other item gets one.
        has_variants = np.zeros(len(keys), bool)
        variant_rows = []
        for table, items in zip(tables, self.row_items, strict=True):
            example = quote_text(table.ids.values[table.ids.codes[items.argmin()]])
            report.count_drop(
                f"rows of {table.name} for an item that is not in the catalogue", np.sum(items < 0), example
            )
            variant_rows.append(np.flatnonzero(table.is_variant & (items >= 0) & ~has_variants[items]))
            has_variants[items[variant_rows[-1]]] = True
        parts = [items[rows] for items, rows in zip(self.row_items, variant_rows, strict=True)]
        unsorted = np.concatenate([*parts, np.flatnonzero(~has_variants)]).astype(np.int32)
        order = np.argsort(unsorted, kind="stable")
        self.variant_items = unsorted[order]
        self.variant_count = len(order)
        self.has_variants = self.variant_count > len(keys)
        variants = np.split(np.argsort(order), np.cumsum(list(map(len, parts))))
        self.row_owners = []
        for items, rows, table_variants in zip(self.row_items, variant_rows, variants, strict=False):
            owners = np.tile(np.where(items < 0, -1, items + self.variant_count), 2).astype(np.int32)
            owners[rows] = table_variants
            self.row_owners.append(owners)

    def assign_owners(self, column: Column, table_index: int) -> Column:
        """`column` with variants and items as owners instead of rows, without the rows of unknown items."""
        owners = self.row_owners[table_index][column.owners]
        return replace(column, owners=owners)[owners >= 0]

    def expand_to_variants(self, column: Column) -> Column:
        """`column` with variants as owners. A variant with no value of its own inherits its item's."""
        is_own = column.owners < self.variant_count
        if not self.has_variants and not is_own.any():
            return replace(column, owners=column.owners - self.variant_count)
        heirs = np.flatnonzero(np.bincount(column.owners[is_own], minlength=self.variant_count) == 0)
        entries = pd.DataFrame({"entry": np.flatnonzero(~is_own), "item": column.owners[~is_own] - self.variant_count})
        count = np.bincount(entries["item"], minlength=self.variant_count)[self.variant_items[heirs]].sum()
        check_limit("item-attribute edges", int(count), column.cells.source, "Leave columns out with --ignore.")
        inherited = entries.merge(pd.DataFrame({"variant": heirs, "item": self.variant_items[heirs]}))
        expanded = column[np.concatenate([np.flatnonzero(is_own), inherited["entry"]])]
        return replace(expanded, owners=np.concatenate([column.owners[is_own], inherited["variant"]]))


def _collect_field(tables: Sequence[ItemTable], role: str, owners: _Owners) -> Column | None:
    """The non-blank cells of a display field, from all tables."""
    columns = []
    for index, table in enumerate(tables):
        if column := table.fields.get(role):
            column = column.flatten_lists(column.cells.values) if column.cells.is_list else column
            if not column.cells.is_nested:
                columns.append(owners.assign_owners(column[~column.cells.find_blanks()], index))
    return concatenate_columns(columns) if any(len(column.cells) for column in columns) else None


def _select_first_texts(column: Column, defaults: list[str]) -> list[str]:
    """`defaults`, with the first cell of each owner at its index."""
    for owner, text in zip(column.owners.tolist()[::-1], column.cells.to_text().to_pylist()[::-1], strict=True):
        defaults[owner] = text
    return defaults


def _build_names(column: Column, keys: pa.Array, owners: _Owners) -> list[str]:
    """Each item's own name, or else its first variant's, or else its id."""
    column = column[np.argsort(column.owners < owners.variant_count, kind="stable")]
    items = np.concatenate([owners.variant_items, np.arange(len(keys))])[column.owners]
    return list(map(normalize_text, _select_first_texts(replace(column, owners=items), keys.to_pylist())))


def _build_display_texts(
    tables: Sequence[ItemTable], owners: _Owners, options: ImportOptions, report: Report
) -> dict[str, list[str]]:
    texts = {}
    for name, role in {"keys": "sku", "images": "image", "links": "link"}.items():
        if column := _collect_field(tables, role, owners):
            texts[name] = _select_first_texts(owners.expand_to_variants(column), [""] * owners.variant_count)
    if "images" in texts:
        texts["images"] = [re.split(r",\s+|,(?=https?:)|[|\n]", cell)[0] for cell in texts["images"]]
    for name in ("images", "links"):
        relative = [index for index, url in enumerate(texts.get(name, ())) if url and not re.match(r"[\w+.-]+:", url)]
        if options.base_url:
            for index in relative:
                with suppress(ValueError):
                    texts[name][index] = urljoin(options.base_url.rstrip("/") + "/", texts[name][index])
        elif relative:
            example = quote_text(texts[name][relative[0]])
            report.warnings.append(f"The {name} are relative, such as {example}. Pass --base-url to show them.")
    return texts


def _build_prices(column: Column | None, owners: _Owners, options: ImportOptions) -> tuple[np.ndarray, tuple[str, str]]:
    prices = np.full(owners.variant_count, np.nan)
    if not column:
        return prices, ("", "")
    column = owners.expand_to_variants(column)
    numbers = parse_numbers(column.cells, options.decimal)
    np.fmin.at(prices, column.owners, np.where(numbers.ambiguous, np.nan, numbers.values))
    return prices, numbers.unit


def _build_availability(tables: Sequence[ItemTable], owners: _Owners, report: Report) -> np.ndarray:
    """A variant is out of stock if its own row says so, or any row for its whole product."""
    is_sold_out = np.zeros(owners.variant_count + owners.variant_items[-1] + 1, bool)
    for row_owners, table in zip(owners.row_owners, tables, strict=True):
        sold_out = row_owners[np.flatnonzero(~table.available)]
        is_sold_out[sold_out[sold_out >= 0]] = True
    available = ~(is_sold_out[: owners.variant_count] | is_sold_out[owners.variant_count + owners.variant_items])
    if not available.any():
        report.warnings.append("Every item is marked as out of stock, so the stock columns were ignored.")
        return ~available
    return available


def _build_aliases(tables: Sequence[ItemTable], owners: _Owners) -> list[tuple[pa.Array, np.ndarray]]:
    aliases = []
    for table, items in zip(tables, owners.row_items, strict=True):
        sources = [(cells, items) for cells in table.aliases]
        if sku := table.fields.get("sku"):
            sources.insert(0, (sku.cells, items[sku.owners]))
        for cells, cell_items in sources:
            codes, values = cells.encode_ids()
            frame = pd.DataFrame({"alias": codes, "item": cell_items}).drop_duplicates()
            frame = frame[(frame["item"] >= 0) & ~frame["alias"].duplicated(keep=False)]
            aliases.append((values.take(frame["alias"].to_numpy()), frame["item"].to_numpy()))
    return aliases


def _build_types(
    tables: Sequence[ItemTable], owners: _Owners, options: ImportOptions, report: Report
) -> list[AttributeType]:
    by_name = defaultdict(list)
    spellings: dict[str, str] = {}
    for index, table in enumerate(tables):
        for column in table.columns:
            report.known_names += [column.name, column.cells.column]
            reason = explain_exclusion(column, options)
            name = spellings.setdefault(column.name.replace("colour", "color"), column.name)  # shops mix the two
            report.types.setdefault(name, f"left out, {reason or 'since it is empty'}")
            if not reason:
                by_name[name].append((index, replace(column, name=name)))
    types = []
    edge_count = 0
    requested_names = set()
    for name, columns in by_name.items():
        parts = [split_values(owners.assign_owners(column, index), options, report) for index, column in columns]
        if any(column.cells.is_nested for column, _ in parts):
            report.types[name] = "left out, since its values are nested"
        elif present := [column for column, _ in parts if len(column.cells)]:
            column = owners.expand_to_variants(concatenate_columns(present))
            edge_count += len(column.owners)
            check_limit("item-attribute edges", edge_count, column.cells.source, "Leave columns out with --ignore.")
            variant_items = owners.variant_items if owners.has_variants else None
            if attribute_type := build_attribute_type(column, variant_items, options, report):
                types.append(attribute_type)
                report.types[name] += parts[0][1]
                requested_names |= {name} if column.is_requested(options) else set()
    return _drop_constant_types(types, requested_names, owners.variant_items, report)


def _drop_constant_types(
    types: list[AttributeType], requested_names: set[str], variant_items: np.ndarray, report: Report
) -> list[AttributeType]:
    """Drop the types with one value on every item, unless that leaves an item with no attribute."""
    item_count = variant_items[-1] + 1
    is_covered = np.zeros(item_count, bool)
    constant_names = set()
    for attribute_type in types:
        has_type = np.bincount(variant_items[attribute_type.variants], minlength=item_count) > 0
        if len(attribute_type.names.values) == 1 and has_type.all() and attribute_type.name not in requested_names:
            constant_names.add(attribute_type.name)
        else:
            is_covered |= has_type
    if item_count < MIN_ITEMS_FOR_CONSTANT or not is_covered.all():
        return types
    report.types |= dict.fromkeys(constant_names, "left out, since every item has the same value")
    return [attribute_type for attribute_type in types if attribute_type.name not in constant_names]


def join_items(tables: Sequence[ItemTable], options: ImportOptions, report: Report) -> Items:
    """The items are those of the tables with names or, if none has names, of all tables."""
    defining = [table for table in tables if table.defines_items] or tables
    keys = EncodedStrings.from_array(pa.concat_arrays([table.ids.values for table in defining])).sort_values().values
    keys = keys.filter(pc.invert(pc.is_in(keys, pa.concat_arrays([table.excluded_ids for table in tables]))))
    if not len(keys):
        raise MtamcrError("No items remain after filtering. Check --where, or pass --no-status-filter.")
    check_limit("items", len(keys), "The catalogue")
    owners = _Owners(tables, keys, report)
    names = _collect_field(tables, "name", owners)
    types = _build_types(tables, owners, options, report)
    prices, price_unit = _build_prices(_collect_field(tables, "price", owners), owners, options)
    return Items(
        keys=keys,
        names=_build_names(names, keys, owners) if names else [],
        types=types,
        aliases=_build_aliases(tables, owners),
        variant_items=owners.variant_items,
        available=_build_availability(tables, owners, report),
        prices=prices,
        price_unit=price_unit,
        texts=_build_display_texts(tables, owners, options, report),
    )

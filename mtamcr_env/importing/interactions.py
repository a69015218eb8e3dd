"""Read a log of interactions into distinct (user, item) pairs."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing import filters
from mtamcr_env.importing.cells import Cells, match_words
from mtamcr_env.importing.headers import USUAL_NAMES, is_listed
from mtamcr_env.importing.items import Items
from mtamcr_env.importing.numbers import MISSING_MARKERS, parse_numbers
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.report import Report, quote_text
from mtamcr_env.importing.tables import Source, Table
from mtamcr_env.importing.times import parse_times

RATING_SCALE_MAXIMA = (1, 5, 7, 10, 20, 100)
_CANCELLATION_NAMES = ("cancelled at", "canceled at")


class Log(NamedTuple):
    users: pa.Array  # the owner's ids, sorted
    pairs: np.ndarray  # (n, 2), distinct and sorted
    counts: np.ndarray  # (n,), the number of separate purchases of each pair
    times: np.ndarray | None  # (n,), when each pair first occurred, for a split by time


def _is_shopify_orders(table: Table, options: ImportOptions) -> bool:
    return options.detect_format and None not in (table.find_index("lineitem sku"), table.find_index("name"))


def open_log(source: Source, options: ImportOptions, report: Report, is_atomic: bool = False) -> Table:
    """Open the log and assign its roles, without reading its rows."""
    anchors = [options.user_column] if options.user_column else USUAL_NAMES["user"]
    table = Table(source, "interactions", anchors, options, report, options.interactions_header, is_atomic)
    table.assign_role("user", options.user_column, required=True)
    table.assign_role(
        "item", options.item_column, required=True, usual=[*USUAL_NAMES["item"], options.id_column or "item"]
    )
    if not options.all_ratings:
        table.assign_role("rating", options.rating_column, required=options.min_rating is not None)
    table.assign_role("time", options.time_column, required=options.split == "time")
    table.assign_role("order", None, usual=["name"] if _is_shopify_orders(table, options) else ())
    return table


def _load_rows(table: Table, options: ImportOptions) -> None:
    """Read the log, and drop cancelled orders, rows that fail `--where`, and rows that lack a required value."""
    conditions = [(condition, table.find_index(condition.column)) for condition in filters.parse_conditions(options)]
    names = [*filters.ORDER_STATUS.names, *_CANCELLATION_NAMES, "lineitem name"]
    indices = [index for index, name in enumerate(table.header) if is_listed(name, names)]
    indices += [index for _, index in conditions if index is not None]
    is_shopify = _is_shopify_orders(table, options) and "order" in table.roles
    table.load_columns("order" if is_shopify else "user", indices)
    table.report_roles("Shopify orders" if is_shopify else "")
    if is_shopify:
        table.fill_from_first_rows("order", lambda name: not name.lower().startswith("lineitem"))
        # A line with no SKU is matched by its name.
        skus = table.get_text(table["item"].column).str.removeprefix("'")
        table.add_column(table["item"].column, skus.mask(skus == "", table.get_text("lineitem name")), "item")
    if options.status_filter:
        status_indices = filters.find_status_indices(table, filters.ORDER_STATUS)
        is_cancelled = filters.find_excluded_rows(table, status_indices, filters.ORDER_STATUS)
        if (index := table.find_index(*_CANCELLATION_NAMES)) is not None:
            is_cancelled |= ~match_words(table.columns[index].to_text(), MISSING_MARKERS)
        table.drop_rows(is_cancelled, "of cancelled or refunded orders")
    for condition, index in conditions:
        if index is not None:
            table.drop_rows(
                ~condition.evaluate(table.columns[index], options.decimal), f"that fail --where {condition}"
            )
    for role in ("user", "item", "time") if options.split == "time" else ("user", "item"):
        table.drop_rows(table[role].find_blanks(), f"with no {role}")
    if not len(table.rows):
        raise MtamcrError(f"No row of {table.name} remains after filtering: " + "; ".join(table.report.format_drops()))


def _strip_numeric_formatting(key: str) -> str:
    return re.sub(r"^0+(?=.)|\.0+$", "", key.casefold())


def _explain_unknown_items(cells: Cells, is_unknown: np.ndarray, keys: pa.Array, report: Report) -> None:
    """Say so if ids differ as they do once a spreadsheet has read them as numbers."""
    known = {_strip_numeric_formatting(key): key for key in keys.to_pylist()}
    hint = ""
    for key in pc.unique(cells[is_unknown].to_text())[:1000].to_pylist():
        if similar := known.get(_strip_numeric_formatting(key)):
            hint = (
                f"{cells.source} names the item {quote_text(key)}, and the catalogue has {quote_text(similar)}. "
                "Ids must match exactly: export both as text."
            )
            report.warnings.append(hint)
            break
    if is_unknown.all():
        hint = hint or f"The catalogue's ids are like {quote_text(keys[0])}. Check --item-column and --id-column."
        raise cells.make_error(is_unknown, f"neither this nor any other row names an item of the catalogue. {hint}")


def _find_items(cells: Cells, items: Items, report: Report) -> np.ndarray:
    """The item of each cell, or -1. Of the item ids and each kind of alias, those that match most take precedence."""
    ids = cells.encode_ids()
    distinct = ids._replace(codes=np.arange(len(ids.values)))
    matches = [distinct.find_indices(items.keys)]
    matches += [np.append(alias_items, -1)[distinct.find_indices(aliases)] for aliases, alias_items in items.aliases]
    found = np.full(len(ids.values), -1, np.int32)
    for match in sorted(matches, key=lambda match: np.count_nonzero(match < 0)):
        found = np.where(found < 0, match, found)
    found = found[ids.codes]
    if (is_unknown := found < 0).any():
        cells.report_dropped(is_unknown, "interactions with an unknown item", report)
        _explain_unknown_items(cells, is_unknown, items.keys, report)
    return found


def _filter_ratings(cells: Cells, is_kept: np.ndarray, options: ImportOptions, report: Report) -> np.ndarray:
    """`is_kept` without the ratings under `min_rating` or, by default, in the lower half of the scale."""
    if cells.is_text and match_words(pc.unique(cells.values), ["true", "false"]).all():
        cells = replace(cells, values=pa.array(match_words(cells.values, ["true"]).astype(int)))
    ratings = parse_numbers(cells, options.decimal)
    if options.min_rating is not None:
        ratings.check(cells, "Correct or empty the cell.")
        is_missing = is_kept & np.isnan(ratings.values)
        cells.report_dropped(is_missing, "interactions with no rating", report)
        is_kept = is_kept & ~is_missing
        is_low = ratings.values < options.min_rating
        rule = f"under {options.min_rating:g}"
        remedy = "Lower --min-rating."
    else:
        maximum = np.nanmax(abs(ratings.values), initial=0)
        top = next((top for top in RATING_SCALE_MAXIMA if maximum <= top), None)
        if top is None or not ratings.is_mostly_numeric:
            if not cells.find_blanks().all():
                report.warnings.append(
                    f"{quote_text(cells.column)} is on no known rating scale, so every row counts as positive. "
                    "--min-rating or --where sets a threshold."
                )
            return is_kept
        ratings.check(cells, "Correct or empty the cell, or pass --all-ratings.")
        # A few -1 among star ratings mean "not rated"; a scale such as -10 to 10 is centred on 0.
        midpoint = 0 if np.nanmin(ratings.values) <= -maximum / 2 else top / 2
        is_low = ratings.values <= midpoint
        rule = f"{midpoint:g} or less on a scale up to {top} (--all-ratings keeps them)"
        remedy = "Pass --min-rating or --all-ratings."
    report.count_drop(f"interactions rated {rule}", np.count_nonzero(is_kept & is_low))
    if not (is_kept & ~is_low).any():
        raise MtamcrError(f"Every row of {cells.source} is rated {rule}. {remedy}")
    return is_kept & ~is_low


def _count_purchases(row_counts: np.ndarray, rows: np.ndarray, occasions: Cells) -> np.ndarray:
    """The number of distinct `occasions` of each pair. `rows` lists each pair's `row_counts` rows in turn."""
    is_repeated = np.repeat(row_counts > 1, row_counts)
    pair_indices = np.repeat(np.arange(len(row_counts)), row_counts)[is_repeated]
    distinct = np.unique(pair_indices << 32 | occasions[rows[is_repeated]].encode_text().codes)
    return np.bincount(distinct >> 32, minlength=len(row_counts)).clip(1)


def read_log(table: Table, items: Items, options: ImportOptions, report: Report) -> Log:
    _load_rows(table, options)
    row_items = _find_items(table["item"], items, report)
    is_kept = row_items >= 0
    if "rating" in table.roles:
        is_kept = _filter_ratings(table["rating"], is_kept, options, report)
    rows = np.flatnonzero(is_kept)
    users = table["user"][is_kept].encode_ids()
    if markers := users.values.filter(match_words(users.values, MISSING_MARKERS)).to_pylist():
        report.warnings.append(
            f"{quote_text(markers[0])} was read as one user's id. If it means none, empty those cells."
        )
    codes = users.codes.astype(np.int64) * len(items.keys) + row_items[rows]
    order = np.argsort(codes)
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    rows = rows[order]
    report.count_drop("interactions that repeat a user and an item", len(codes) - len(starts))
    pairs = np.column_stack([users.codes[order[starts]], row_items[rows[starts]]])
    counts = np.diff(starts, append=len(codes))
    if occasion_role := next((role for role in ("order", "time") if role in table.roles), None):
        counts = _count_purchases(counts, rows, table[occasion_role])
    times = None
    if options.split == "time":
        times = np.minimum.reduceat(parse_times(table["time"], options.time_format)[rows], starts)
    table.columns.clear()
    return Log(users.values, pairs, counts.astype(np.int32), times)

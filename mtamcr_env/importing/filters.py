"""Row filters: the conditions of `--where`, and the status columns that shops export."""

import operator
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing.cells import Cells, EncodedStrings, match_pattern, match_words
from mtamcr_env.importing.headers import is_listed
from mtamcr_env.importing.limits import check_limit
from mtamcr_env.importing.numbers import parse_numbers
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.tables import Table

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_ISO_DATE = r"^\d{4}-\d\d-\d\d"


class StatusColumns(NamedTuple):
    """A column with one of `names` is a status column if each of its cells is blank or matches a pattern."""

    names: tuple[str, ...]
    included: str
    excluded: str


PUBLICATION = StatusColumns(
    names=("published", "is published", "status", "active", "is active", "enabled", "visible", "visibility"),
    included=r"true|yes|y|1|active|publish(ed)?|enabled|visible|public|live",
    excluded=r"false|no|n|0|-1|draft|archived|unlisted|unpublished|inactive|disabled|hidden|private|pending|trash",
)
STOCK = StatusColumns(
    names=("availability", "available", "in stock", "is in stock", "stock status", "stock", "stock quantity"),
    included=r"true|yes|y|[1-9]\d*|available|in.?stock|limited.*|low.?stock|pre.?order|(on.?)?back.?order",
    excluded=r"false|no|n|0|-\d+|unavailable|out.?of.?stock|sold.?out|discontinued",
)
ORDER_STATUS = StatusColumns(
    names=("financial status", "order status", "payment status", "status"),
    included=r".*",
    excluded=r"(wc-)?(cancell?ed|refunded|voided|returned|failed|expired)",
)


def find_status_indices(table: Table, status: StatusColumns) -> list[int]:
    """The indices of the loaded columns of `table` that are status columns."""
    return [
        index
        for index, cells in table.columns.items()
        if is_listed(cells.column, status.names)
        and not cells.is_nested
        and match_pattern(pc.unique(cells.to_text()), rf"^({status.included}|{status.excluded}|)(\.0)?$").all()
    ]


def find_excluded_rows(table: Table, indices: list[int], status: StatusColumns) -> np.ndarray:
    """bool (n_rows,): whether any of the status columns at `indices` excludes each row."""
    excluded = np.zeros(len(table.rows), bool)
    for index in indices:
        codes, texts = table.columns[index].encode_text()
        excluded |= match_pattern(texts, rf"^({status.excluded})(\.0)?$")[codes]
    return excluded


class Condition(NamedTuple):
    """One `--where` condition, such as `status=paid|shipped` or `price<100`."""

    column: str
    operator: str
    value: str

    def __str__(self) -> str:
        return repr("".join(self))

    def evaluate(self, cells: Cells, decimal: str | None) -> np.ndarray:
        """bool (n,): whether each cell meets the condition. A blank cell fails every comparison of order."""
        texts = cells.to_text()
        if self.operator in ("=", "!="):
            return match_words(texts, [word.strip().lower() for word in self.value.split("|")]) == (
                self.operator == "="
            )
        compare = _COMPARISONS[self.operator]
        if re.fullmatch(_ISO_DATE, self.value):
            is_date = match_pattern(texts, _ISO_DATE)
            if (invalid := ~is_date & ~cells.find_blanks()).any():
                raise cells.make_error(invalid, f"--where {self} needs dates written as 2024-01-31.")
            return is_date & np.array(compare(pc.utf8_slice_codeunits(texts, 0, 10).to_pandas(), self.value))
        numbers = parse_numbers(cells, decimal)
        numbers.check(cells, f"--where {self} compares numbers.")
        return compare(numbers.values, float(self.value))


def parse_conditions(options: ImportOptions) -> list[Condition]:
    conditions = []
    for text in options.where:
        match = re.fullmatch(r"(.+?)\s*(!=|>=|<=|==?|>|<)\s*(.*)", text.strip())
        if not match or (match[2] in _COMPARISONS and not re.fullmatch(rf"-?\d+(\.\d+)?|{_ISO_DATE}", match[3])):
            raise MtamcrError(
                f"--where {text!r} is not a condition. Write COLUMN=A|B, COLUMN!=A, or a comparison with a number "
                "or a date, as in 'price<100' or 'date>=2024-01-31'."
            )
        conditions.append(Condition(match[1], match[2].replace("==", "="), match[3]))
    return conditions


def _get_product_ids(table: Table) -> tuple[EncodedStrings, np.ndarray]:
    """The product id of each row, and whether each row is a parent: one that other rows name as their group."""
    if "group" not in table.roles:
        return table["id"].encode_ids(), np.zeros(len(table.rows), bool)
    ids = table["id"].to_text()
    groups = table["group"].to_text()
    has_group = ~table["group"].find_blanks()
    is_parent = ~has_group & np.array(pc.is_in(ids, groups), bool)
    return replace(table["id"], values=pc.if_else(has_group, groups, ids)).encode_ids(), is_parent


def filter_item_rows(
    table: Table, publication_indices: list[int], options: ImportOptions
) -> tuple[EncodedStrings, np.ndarray]:
    """Drop unpublished rows and those that fail `--where`. A variant inherits its parent's status and blank cells.

    Returns:
        The product id of each remaining row, and whether each is a parent.
    """
    ids, is_parent = _get_product_ids(table)
    check_limit("items", len(ids.values), table.name)
    row_indices = np.arange(len(table.rows))
    parent_indices = np.full(len(ids.values), -1)
    parent_indices[ids.codes[is_parent]] = row_indices[is_parent]
    source_indices = np.where(parent_indices[ids.codes] >= 0, parent_indices[ids.codes], row_indices)
    failures = {}
    if options.status_filter:
        is_unpublished = find_excluded_rows(table, publication_indices, PUBLICATION)
        failures["that are not published"] = is_unpublished | is_unpublished[source_indices]
    for condition in parse_conditions(options):
        if (index := table.find_index(condition.column)) is not None:
            cells = table.columns[index].fill_blanks(source_indices)
            failures[f"that fail --where {condition}"] = ~is_parent & ~condition.evaluate(cells, options.decimal)
    is_kept = np.ones(len(table.rows), bool)
    for reason, mask in failures.items():
        table.drop_rows(mask[is_kept], reason)
        is_kept &= ~mask
    has_variant = np.bincount(ids.codes[is_kept & ~is_parent], minlength=len(ids.values)) > 0
    table.drop_rows(~has_variant[ids.codes[is_kept]], "with no variant left")
    if not len(table.rows):
        raise MtamcrError(f"No row of {table.name} remains after filtering. Check --where, or pass --no-status-filter.")
    return (ids, is_parent) if is_kept.all() else _get_product_ids(table)

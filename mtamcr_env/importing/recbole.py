"""RecBole's atomic files: tables whose headers read `name:kind`, with a knowledge graph beside them."""

from pathlib import Path

import numpy as np
import pandas as pd

from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing.cells import Cells
from mtamcr_env.importing.columns import Column, group_by_type
from mtamcr_env.importing.item_tables import ItemTable
from mtamcr_env.importing.limits import check_limit
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.report import Report, quote_text
from mtamcr_env.importing.tables import Table


def find_files(directory: Path) -> dict[str, Path]:
    """The atomic files of a directory, by suffix."""
    if not directory.is_dir():
        raise MtamcrError(f"There is no directory {directory}.")
    files = {}
    for suffix in ("inter", "item", "kg", "link"):
        found = sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() == f".{suffix}")
        if len(found) > 1:
            raise MtamcrError(f"{directory} has several .{suffix} files. Join them into one, or move the others away.")
        if found:
            files[suffix] = found[0]
    if ("kg" in files) != ("link" in files):
        raise MtamcrError(f"{directory} has only one of .kg and .link. Add the other, or move this one away.")
    if "inter" not in files or len(files) == 1:
        raise MtamcrError(f"{directory} needs an .inter file, and for attributes an .item file or .kg with .link.")
    return files


def _load_ids(path: Path, roles: list[str], options: ImportOptions, report: Report) -> list[Cells]:
    table = Table(path, "items", [f"{role}_id" for role in roles], options, report, is_atomic=True)
    for role in roles:
        table.assign_role(role, None, required=True, usual=[f"{role}_id", role, options.item_column or role])
    table.load_columns(roles[0])
    for role in roles[1:]:
        table.drop_rows(table[role].find_blanks(), f"with no {role}")
    table.report_roles()
    return [table[role] for role in roles]


def read_graph(
    files: dict[str, Path], item_tables: list[ItemTable], options: ImportOptions, report: Report
) -> ItemTable:
    """Each triple whose head is an item gives it the tail as an attribute, with the relation as its type."""
    items, entities = (cells.encode_ids() for cells in _load_ids(files["link"], ["item", "entity"], options, report))
    heads, relations, tails = _load_ids(files["kg"], ["head", "relation", "tail"], options, report)
    for table in item_tables:
        if (is_unknown := items.find_indices(table.ids.values) < 0).any():
            example = quote_text(items.values[items.codes[is_unknown.argmax()]])
            report.warnings.append(
                f"{is_unknown.sum():,} links name items that the .item file lacks, such as {example}."
            )

    link_count = len(items.codes)
    links = pd.DataFrame({"entity": entities.codes, "row": np.arange(link_count)})
    head_entities = heads.encode_ids().find_indices(entities.values)
    heads.report_dropped(head_entities < 0, "triples that do not start at an item", report)
    edge_count = np.bincount(entities.codes)[head_entities[head_entities >= 0]].sum()
    check_limit("item-attribute edges", edge_count, files["kg"].name)
    joined = pd.DataFrame({"entity": head_entities, "triple": np.arange(len(heads))}).merge(links)
    triples = joined["triple"].to_numpy()
    columns = group_by_type(relations[triples], Column("", tails[triples], joined["row"].to_numpy(), "entity"))
    return ItemTable(files["kg"].name, items, columns, np.zeros(link_count, bool), np.ones(link_count, bool))

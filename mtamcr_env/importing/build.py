"""The entry points: tables of your own, and a RecBole directory."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from mtamcr_env.errors import MtamcrError, check_name
from mtamcr_env.importing import output, recbole
from mtamcr_env.importing.assembly import assemble_dataset
from mtamcr_env.importing.filters import parse_conditions
from mtamcr_env.importing.headers import is_listed
from mtamcr_env.importing.interactions import open_log, read_log
from mtamcr_env.importing.item_tables import ItemTable, read_item_table
from mtamcr_env.importing.items import join_items
from mtamcr_env.importing.joins import load_item_tables
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.report import Imported, Report, quote_text
from mtamcr_env.importing.tables import Source, Table

_LOG_OPTIONS = (
    *("user_column", "rating_column", "time_column", "interactions_header"),
    *("min_rating", "min_user", "min_item", "split", "shares"),
)
_ITEM_ROLES = ("name", "group", "type", "value", "price", "image", "link")


class _Importer:
    def __init__(self, out: str | Path | None, overwrite: bool, options: Mapping[str, Any]) -> None:
        for name in options:
            check_name("import option", name, [field.name for field in fields(ImportOptions)])
        self.options = ImportOptions(**options)
        self.conditions = parse_conditions(self.options)
        self.report = Report()
        self.directory = None if out is None else Path(out).expanduser().resolve()
        self.overwrite = overwrite
        if self.directory:
            output.check_output_directory(self.directory, overwrite)

    def read_item_tables(
        self, sources: Sequence[Source], log: Table | None, is_atomic: bool = False
    ) -> list[ItemTable]:
        options = self.options
        log_item_name = log.header[log.roles["item"]] if log else options.item_column
        loaded = load_item_tables(sources, log_item_name, options, self.report, is_atomic)
        tables = [read_item_table(table, shop, options, self.report) for table, shop in loaded]
        header = [name for table, _ in loaded for name in table.header]
        for role in _ITEM_ROLES:
            _check_names([getattr(options, f"{role}_column")], header, f"--{role}-column: there is no column")
        columns = [condition.column for condition in self.conditions]
        _check_names(columns, header + (log.header if log else []), "--where: there is no column")
        return tables

    def build_result(self, tables: list[ItemTable], log_table: Table | None, origin: str) -> Imported:
        options = self.options
        items = join_items(tables, options, self.report)
        tables.clear()  # frees the cells before the log is read
        _check_names(options.list_type_names(), self.report.known_names, "There is no attribute type")
        log = read_log(log_table, items, options, self.report) if log_table else None
        if log:
            origin += ", split by time" if options.split == "time" else f", split at random with seed {options.seed}"
        name = self.directory.name if self.directory else "imported"
        dataset = assemble_dataset(name, output.SOURCE_PREFIX + origin, items, log, options, self.report)
        self.report.preview_questions(dataset)
        if self.directory:
            output.store_dataset(dataset, self.directory, self.overwrite)
        return Imported(dataset, self.report)


def _check_names(names: Sequence[str | None], known: Sequence[str], message: str) -> None:
    for name in names:
        if name and not is_listed(name, known):
            raise MtamcrError(
                f"{message} {quote_text(name)}. Choose from: {', '.join(list(dict.fromkeys(known))[:50])}."
            )


def import_dataset(
    *,
    items: Source | Sequence[Source],
    interactions: Source | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Imported:
    """Build a dataset from files or data frames.

    Args:
        items: The catalogue, or a list of tables to join. A shop's export is recognised by its header.
        interactions: The log of (user, item) rows. Without it, every item is an equally likely target.
        out: The directory to store the dataset in. It must be absent or empty.
        overwrite: Whether to replace an earlier import in `out`.
        **options: The fields of `ImportOptions`.

    Returns:
        The dataset and the report. Print it to read the report.
    """
    importer = _Importer(out, overwrite, options)
    log = None
    if interactions is not None:
        log = open_log(interactions, importer.options, importer.report)
    elif unused := [name for name in _LOG_OPTIONS if getattr(importer.options, name) != getattr(ImportOptions, name)]:
        raise MtamcrError(f"--{unused[0].replace('_', '-')} needs --interactions.")
    sources = list(items) if isinstance(items, list | tuple) and items else [items]
    tables = importer.read_item_tables(sources, log)
    origin = ", ".join(table.name for table in tables) + (f" and {log.name}" if log else "")
    return importer.build_result(tables, log, origin)


def import_recbole(
    directory: str | Path, *, out: str | Path | None = None, overwrite: bool = False, **options: Any
) -> Imported:
    """Like `import_dataset`, from the `.inter`, `.item`, `.kg` and `.link` files of RecBole in `directory`."""
    importer = _Importer(out, overwrite, options)
    files = recbole.find_files(Path(directory).expanduser())
    log = open_log(files["inter"], importer.options, importer.report, is_atomic=True)
    tables = importer.read_item_tables([files["item"]] if "item" in files else [], log, is_atomic=True)
    if "kg" in files:
        tables.append(recbole.read_graph(files, tables, importer.options, importer.report))
    for table in tables:
        table.defines_items = True
    return importer.build_result(tables, log, ", ".join(path.name for path in files.values()))

"""The flags of `mtamcr data import`. Those that are typed become keywords of `import_dataset`."""

import argparse
from dataclasses import fields
from functools import partial
from typing import Any

COLUMNS = {
    "user": "the user, in the interactions",
    "item": "the item, in the interactions",
    "rating": "the rating, in the interactions",
    "time": "the time, in the interactions",
    "id": "the item's id, in the items",
    "name": "the item's name, in the items",
    "type": "the attribute type, in a long table of items",
    "value": "the attribute value, in a long table of items",
    "group": "the product that a variant belongs to, in the items",
    "price": "the price to display, in the items",
    "image": "the image address to display, in the items",
    "link": "the product page address, in the items",
}
TYPE_LISTS = {
    "attributes": "use only these attribute types",
    "ignore": "leave these types out",
    "text": "keep these types as words, even if they hold numbers",
    "numeric": "make ranges of these types, and drop cells that are not numbers",
}


def _parse_numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} as numbers with commas between them") from None


def _parse_cuts(text: str) -> tuple[str, list[float]]:
    name, equals, cuts = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write {text!r} as TYPE=CUTS, as in price=10,25,50")
    return name, _parse_numbers(cuts)


def _parse_separator(text: str) -> tuple[str, str]:
    """`tags=,` names one type. Text with no name before an equals sign is the separator of all types."""
    name, equals, separator = text.partition("=")
    return (name, separator) if equals and any(map(str.isalnum, name)) else ("", text)


def configure(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--items",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="a shop's export, or tables to join: CSV, TSV, Parquet, JSON Lines or .xlsx",
    )
    source.add_argument("--recbole", metavar="DIR", help="a directory of RecBole's atomic files")
    parser.add_argument("--interactions", metavar="FILE", help="who chose what; without it, targets are uniform")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty directory for the dataset")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier import at --out")
    add_options(parser)


def get_options(args: argparse.Namespace) -> dict[str, Any]:
    """The flags of `add_options` that were typed, as keywords of `import_dataset`."""
    from mtamcr_env.importing.options import ImportOptions

    options = {field.name: getattr(args, field.name) for field in fields(ImportOptions) if field.name in args}
    return options | {name: dict(options[name]) for name in ("cuts", "value_separator") if name in options}


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each field of `ImportOptions`."""
    add_group = partial(parser.add_argument_group, argument_default=argparse.SUPPRESS)
    group = add_group("columns, where their names are not the usual ones")
    for role, meaning in COLUMNS.items():
        group.add_argument(f"--{role}-column", metavar="NAME", help=meaning)

    group = add_group("reading")
    group.add_argument("--encoding", help="of text files (UTF-8)")
    group.add_argument("--quotes", action=argparse.BooleanOptionalAction, help="quotation marks enclose cells (on)")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', if a column leaves it open")
    group.add_argument("--time-format", metavar="FORMAT", help="as in %%d/%%m/%%Y, if the column leaves it open")
    group.add_argument("--delimiter", type=lambda text: text.replace(r"\t", "\t"), help="between cells, as in '::'")
    for table in ("items", "interactions"):
        group.add_argument(f"--{table}-header", metavar="A,B,C", help=f"column names, if the {table} have no header")
    group.add_argument("--detect-format", action=argparse.BooleanOptionalAction, help="recognise shop exports (on)")
    group.add_argument(
        "--value-separator",
        type=_parse_separator,
        action="append",
        metavar="[TYPE=]TEXT",
        help="between the values of a cell, for one type or for all; '' never splits",
    )
    group.add_argument("--base-url", metavar="URL", help="the shop's address, for relative links and images")

    group = add_group("attributes")
    for name, meaning in TYPE_LISTS.items():
        group.add_argument(f"--{name}", nargs="+", action="extend", metavar="TYPE", help=meaning)
    group.add_argument("--ranges", type=int, metavar="N", help="ranges for each numeric type (5)")
    group.add_argument("--cuts", type=_parse_cuts, action="append", metavar="TYPE=A,B", help="your own ends of ranges")

    group = add_group("filters and splits")
    group.add_argument("--where", action="append", metavar="CONDITION", help="keep rows with 'status=paid', 'price<50'")
    group.add_argument(
        "--status-filter",
        action=argparse.BooleanOptionalAction,
        help="drop unpublished items and cancelled orders (on)",
    )
    group.add_argument(
        "--min-rating", type=float, metavar="R", help="keep ratings of R or more (the scale's upper half)"
    )
    group.add_argument("--all-ratings", action="store_true", help="keep every interaction, whatever its rating")
    group.add_argument("--min-user", type=int, metavar="N", help="keep users with at least N items (1)")
    group.add_argument("--min-item", type=int, metavar="N", help="keep items with at least N users (0)")
    group.add_argument("--min-attribute", type=int, metavar="N", help="keep attributes on at least N items (1)")
    group.add_argument("--split", choices=["random", "time"], help="default: random")
    group.add_argument(
        "--shares", type=_parse_numbers, metavar="H,T,V,T", help="history, train, valid, test (70,15,5,10)"
    )
    group.add_argument("--seed", type=int, help="of the split (0)")

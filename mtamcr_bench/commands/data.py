"""List, describe and import datasets."""

import argparse
import json
import shlex

from mtamcr_bench.commands import import_options
from mtamcr_bench.commands.options import DATASET_HELP


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    actions.add_parser("list", help="the built-in datasets").set_defaults(action=_list_datasets)
    show = actions.add_parser("show", help="a dataset's counts, source and measured quirks")
    show.add_argument("dataset", metavar="DATASET", help=DATASET_HELP)
    show.add_argument("--json", action="store_true")
    show.set_defaults(action=_show_dataset)
    summary = "make a dataset from your own tables"
    importing = actions.add_parser("import", help=summary, description=summary, argument_default=argparse.SUPPRESS)
    import_options.configure(importing)
    importing.set_defaults(action=_import_dataset)


def run(args: argparse.Namespace) -> None:
    args.action(args)


def _list_datasets(args: argparse.Namespace) -> None:
    from mtamcr_env.data.benchmarks import ORIGINS
    from mtamcr_env.data.loading import get_cache_directory

    for name, origin in ORIGINS.items():
        print(f"{name:<11}{origin:<24}{'cached' if get_cache_directory(name).exists() else 'downloads on first use'}")
    print(f"{'demo':<11}{'Invented films':<24}generated")


def _show_dataset(args: argparse.Namespace) -> None:
    from mtamcr_env.data.loading import load_dataset
    from mtamcr_env.data.summary import summarise_dataset
    from mtamcr_env.text.terminal import print_sanitized

    summary = summarise_dataset(load_dataset(args.dataset))
    if args.json:
        print(json.dumps(summary, indent=1))
        return
    quirks = summary.pop("quirks")
    for name, value in summary.items():
        print_sanitized(f"{name:<13}{f'{value:,}' if isinstance(value, int) else value}")
    for quirk in quirks:
        print_sanitized(f"- {quirk}")


def _import_dataset(args: argparse.Namespace) -> None:
    from mtamcr_env.data.loading import BUILT_IN
    from mtamcr_env.errors import MtamcrError
    from mtamcr_env.importing import import_dataset, import_recbole
    from mtamcr_env.text.terminal import print_sanitized

    given = {
        name: getattr(args, name) for name in ("items", "recbole", "interactions", "out", "overwrite") if name in args
    }
    given |= import_options.get_options(args)
    if "recbole" in given and "interactions" in given:
        raise MtamcrError("--recbole reads the interactions from its directory. Leave --interactions out.")
    result = import_recbole(given.pop("recbole"), **given) if "recbole" in given else import_dataset(**given)
    # A bare name such as "demo" would mean the built-in dataset.
    directory = shlex.quote(f"./{args.out}" if args.out in BUILT_IN else args.out)
    print_sanitized(*str(result).splitlines(), f"Next: mtamcr train planner --dataset {directory} --out RUN")

"""Command-line options that several commands share."""

import argparse
import json
from typing import Any

AGENT_HELP = "cochpl, planner, maskable-ppo, a baseline, or your own module:Class"
DATASET_HELP = "lastfm, yelp, yelp-full, book, movielens, ml-100k, demo, or the directory of an import"
USER_HELP = "truthful (default), human, multi-target, abandon:N, skip:RATE, wrong:RATE, or your own module:Class"
RULE_OPTIONS = ("max_attributes", "max_items", "max_turns", "prune_rejected", "simulated_user")
SPLIT_CHOICES = ("train", "valid", "test")


def _parse_setting(text: str) -> tuple[str, Any]:
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    try:
        return name, json.loads(value.lower() if value.lower() in ("true", "false", "null") else value)
    except ValueError:
        return name, value


def _parse_prior_class(text: str) -> str:
    if not text.startswith("prior="):
        raise argparse.ArgumentTypeError(f"a run's settings are fixed; expected prior=MODULE:CLASS, got {text!r}")
    return text


def parse_count_or_all(text: str) -> int | None:
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number or 'all', got {text!r}")
    return None if text == "all" else int(text)


def add_device(parser: argparse.ArgumentParser, default: str = "auto") -> None:
    parser.add_argument("--device", default=default, choices=["auto", "cpu", "cuda"], help=f"default: {default}")


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", type=_parse_setting, action="append", default=[], metavar="NAME=VALUE", help="a setting of the agent"
    )


def add_run(parser: argparse.ArgumentParser, run_help: str = "the directory of a training") -> None:
    """Add `run`, `dataset`, and `agent`: the list to pass to `Run.agent` as `own_class`."""
    parser.add_argument("run", metavar="RUN", help=run_help)
    parser.add_argument("--dataset", help="where the run's dataset is now, if it has moved")
    parser.add_argument(
        "--agent",
        action="append",
        metavar="MODULE:CLASS",
        help="allow the run to import this class, as its agent or simulated user; repeat for several",
    )
    parser.add_argument(
        "--set",
        dest="agent",
        action="append",
        type=_parse_prior_class,
        metavar="prior=MODULE:CLASS",
        help="allow the run to import this class as its prior",
    )


def add_rules(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("rules")
    group.add_argument("--max-attributes", type=int, metavar="K_P", help="questions in a turn (3)")
    group.add_argument("--max-items", type=int, metavar="K_V", help="items in a list (10)")
    group.add_argument("--max-turns", type=int, metavar="T", help="turns in a conversation (15)")
    group.add_argument(
        "--prune-rejected", action=argparse.BooleanOptionalAction, help="drop items with a rejected attribute (on)"
    )
    group.add_argument("--simulated-user", metavar="USER", help=USER_HELP)


def get_rule_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """The rule options that the command line gave, as fields of a `Job`."""
    return {name: getattr(args, name) for name in RULE_OPTIONS if getattr(args, name) is not None}

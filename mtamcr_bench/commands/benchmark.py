"""Train and evaluate a grid of agents, datasets, seeds and settings, skipping the cells that are finished."""

import argparse
import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mtamcr_bench.commands import options

if TYPE_CHECKING:
    from mtamcr_bench.benchmark.workers import Workers

PRESET_HELP = (
    "as-published, same-footing, policy-by-prior, rules-and-users, or tracks for these four; "
    "main, ablations, attributes, pruning, noise, learning, paper-settings, or paper for these seven"
)
AXES = ("agent", "dataset", "seed", "episodes", "preset", *options.RULE_OPTIONS, "anonymous")
MAX_LISTED_FILES = 5


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, got {text!r}")
    return text.lower() == "true"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new directory, or one to add to")
    parser.add_argument("--preset", dest="presets", nargs="+", default=[], metavar="NAME", help=PRESET_HELP)
    grid = parser.add_argument_group("grid", "Each takes a list. Give --set the same name again for another value.")
    add_axis = partial(grid.add_argument, nargs="+", action="extend")
    add_axis("--agents", dest="agent", help=options.AGENT_HELP)
    add_axis("--datasets", dest="dataset", help=options.DATASET_HELP)
    add_axis("--seeds", dest="seed", type=int, help="default: 0")
    add_axis("--episodes", type=int, metavar="N", help="of training (10000)")
    add_axis("--agent-presets", dest="preset", metavar="NAME", help="named groups of settings, such as paper")
    add_axis("--max-attributes", type=int, metavar="K_P", help="default: 3")
    add_axis("--max-items", type=int, metavar="K_V", help="default: 10")
    add_axis("--max-turns", type=int, metavar="T", help="default: 15")
    add_axis("--prune-rejected", type=_parse_boolean, metavar="BOOL", help="true (default) or false")
    add_axis("--simulated-user", metavar="USER", help=options.USER_HELP)
    add_axis(
        "--anonymous",
        nargs="*",
        type=_parse_boolean,
        metavar="BOOL",
        help="hide users' ids in evaluation (cold start); with no value, true",
    )
    options.add_settings(parser)
    parser.add_argument(
        "--label", metavar="TEXT", help="the name of the row in reports, for one agent and its settings"
    )
    parser.add_argument("--split", default="test", choices=options.SPLIT_CHOICES, help="to score on (test)")
    parser.add_argument(
        "--conversations", type=options.parse_count_or_all, default=4000, metavar="N", help="to score on, or all (4000)"
    )
    executor = parser.add_mutually_exclusive_group()
    executor.add_argument("--workers", type=int, metavar="N", help="processes on this machine (default: one a core)")
    executor.add_argument("--cluster", metavar="ADDRESS", help="use the workers of this Dask scheduler")
    options.add_device(parser, "cpu")
    parser.add_argument("--dry-run", action="store_true", help="list the cells and their state, and run nothing")


def _create_workers(args: argparse.Namespace, cell_count: int) -> Workers:
    if args.cluster:
        from mtamcr_bench.benchmark.cluster import ClusterWorkers

        return ClusterWorkers(args.cluster)
    from mtamcr_bench.benchmark.workers import LocalWorkers

    return LocalWorkers(min(args.workers or os.process_cpu_count() or 1, cell_count))


def run(args: argparse.Namespace) -> int:
    from mtamcr_bench.benchmark import grids, planning, running
    from mtamcr_env.errors import MtamcrError, check_range
    from mtamcr_env.text.terminal import print_sanitized

    if args.workers is not None:
        check_range("--workers", args.workers, 1, 1024, whole=True)
    axes = {axis: getattr(args, axis) or [True] for axis in AXES if getattr(args, axis) is not None}
    settings = {name: [value for other, value in args.set if other == name] for name, _ in args.set}
    jobs = grids.expand_grids(args.presets, axes, settings)
    plan = planning.create_plan(jobs, args.split, args.conversations, args.label)
    stale_files = running.find_stale_files(plan.cells, args.out)
    if args.dry_run:
        for cell in plan.cells:
            try:
                print("finished" if running.open_finished(cell, args.out) else "to run  ", cell.name)
            except MtamcrError as error:
                print_sanitized(f"blocked  {error}")
        for path in stale_files:
            print_sanitized(f"stale    {path.stem}")
        return 0
    if stale_files:
        print_sanitized(
            f"Stale cells: {len(stale_files):,}, made by another version of the code. They are kept and do not count "
            "as finished; reports show them apart.",
            *(f"  {path}" for path in stale_files[:MAX_LISTED_FILES]),
            *["  ... (--dry-run lists all)"] * (len(stale_files) > MAX_LISTED_FILES),
        )
    try:
        summary = running.Benchmark(plan, args.out, args.device).run(partial(_create_workers, args))
    except KeyboardInterrupt:
        print("\nFinished cells are kept. Repeat the command to continue.", end="", file=sys.stderr)
        raise
    failures = summary.failures
    print_sanitized(
        f"Cells: {summary.run_count:,} run, {summary.finished_count:,} already finished, {len(failures):,} failed.",
        *(f"  {name}: {reason}" for name, reason in failures.items()),
        "Repeat the command to retry those." if failures else f"Next: mtamcr report {shlex.quote(str(args.out))}",
    )
    return 1 if failures else 0

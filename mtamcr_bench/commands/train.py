"""Train an agent, pretraining included, and store the run."""

import argparse
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mtamcr_bench.commands import options

RESUME_HINT = "Repeat the command with --resume to continue."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="AGENT", help=options.AGENT_HELP)
    parser.add_argument("--dataset", required=True, help=options.DATASET_HELP)
    parser.add_argument("--out", required=True, type=Path, metavar="RUN", help="a new or empty directory")
    parser.add_argument("--episodes", type=int, default=10_000, help="default: 10000")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--preset", default="default", help="a named group of settings, such as paper")
    parser.add_argument("--resume", action="store_true", help="continue an interrupted run")
    parser.add_argument("--tensorboard", action="store_true", help="also log to RUN/tensorboard")
    options.add_settings(parser)
    options.add_device(parser)
    options.add_rules(parser)


def run(args: argparse.Namespace) -> None:
    from mtamcr_bench import curves, runs
    from mtamcr_bench.documents import is_number
    from mtamcr_bench.jobs import Job
    from mtamcr_env.storage import report_write_error
    from mtamcr_env.text.terminal import print_sanitized

    rules = options.get_rule_overrides(args)
    job = Job(args.agent, args.dataset, args.seed, args.episodes, args.preset, dict(args.set), **rules)
    with report_write_error(args.out, RESUME_HINT), ExitStack() as stack:
        callbacks: dict[str, Any] = {}
        if args.tensorboard:
            callbacks["watch"] = stack.enter_context(curves.open_tensorboard_log(args.out / "tensorboard"))
        try:
            trained = runs.train(job, args.out, resume=args.resume, device=args.device, progress=True, **callbacks)
        except KeyboardInterrupt:
            print(f"\n{RESUME_HINT}", end="", file=sys.stderr)
            raise
    facts = trained.facts or {}
    duration = f" in {facts['seconds']:.0f} s" if is_number(facts.get("seconds")) else ""
    updates = f", {facts['updates']:,} updates" if is_number(facts.get("updates")) else ""
    print_sanitized(f"Trained {job.agent} on {job.dataset}{duration}{updates}.")
    if curves.plot_curves(trained.curves(), args.out / "curves.png", f"{job.agent} on {Path(job.dataset).name}"):
        print_sanitized(f"Learning curves: {args.out / 'curves.png'}")
    print_sanitized(f"Next: mtamcr evaluate {shlex.join([str(args.out), *trained.list_class_flags()])}")

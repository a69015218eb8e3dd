"""Time each interface, with CartPole-v1 as a baseline. Run it on an idle machine."""

import argparse
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mtamcr_bench.commands import options

PARTS = ("environments", "data", "agents")
GENERATED = "generated:"


def configure(parser: argparse.ArgumentParser) -> None:
    dataset_help = f"{options.DATASET_HELP}; or {GENERATED}N, shaped like Yelp at N times its size"
    parser.add_argument("--datasets", nargs="+", default=["demo", f"{GENERATED}1"], help=dataset_help)
    parser.add_argument("--agents", nargs="+", default=["cochpl", "planner"], help="names, or all")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS, help="default: all three")
    parser.add_argument("--episodes", type=int, default=1000, help="of training (1000)")
    parser.add_argument("--conversations", type=int, default=4000, metavar="N", help="to evaluate (4000)")
    parser.add_argument("--seconds", type=float, default=1.0, help="of stepping each environment (1)")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    options.add_device(parser, "cpu")


def _load_dataset(name: str) -> Any:
    from mtamcr_bench.speed.generated import generate_dataset
    from mtamcr_env.data.loading import load_dataset
    from mtamcr_env.errors import MtamcrError

    if not name.startswith(GENERATED):
        return load_dataset(name)
    scale = name.removeprefix(GENERATED)
    if not scale.replace(".", "", 1).isdecimal() or not 0.01 <= float(scale) <= 50:
        raise MtamcrError(f"{name} needs a size from 0.01 to 50, as in {GENERATED}10.")
    return generate_dataset(float(scale))


def _time_agents(args: argparse.Namespace, dataset: Any, temporary_directory: Path) -> Iterator[tuple[str, float, str]]:
    from unittest import mock

    from mtamcr_bench.registry import AGENTS
    from mtamcr_bench.speed import agents

    # An empty cache, so that pretraining is timed now.
    with mock.patch.dict(os.environ, MTAMCR_HOME=str(temporary_directory)):
        for name in AGENTS if args.agents == ["all"] else args.agents:
            agents.warm_up_agent(name, args.device)
            job = agents.make_short_job(name, args.episodes)
            yield from agents.time_agent(job, dataset, args.conversations, args.device)


def run(args: argparse.Namespace) -> None:
    from mtamcr_bench.speed import data, environments
    from mtamcr_env.errors import check_range
    from mtamcr_env.text.terminal import sanitize_text

    def print_timings(dataset: str, timings: Iterable[tuple[str, float, str]]) -> None:
        for description, value, unit in timings:
            figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
            record = json.dumps({"dataset": dataset, "what": description, "value": value, "unit": unit})
            print(
                record if args.json else sanitize_text(f"{dataset:<14}{description:<42}{figure:>10} {unit}"), flush=True
            )

    check_range("--seconds", args.seconds, 0.001, 3600)
    datasets = [_load_dataset(name) for name in args.datasets]
    print_timings(
        "",
        [("CartPole-v1", environments.cartpole(args.seconds), "steps/s"), ("mtamcr --help", data.time_help(), "s")],
    )
    for dataset in datasets:
        with TemporaryDirectory() as temporary_directory:
            if "environments" in args.parts:
                print_timings(dataset.name, environments.environments(dataset, args.seconds))
            if "data" in args.parts:
                print_timings(dataset.name, data.time_data(dataset, Path(temporary_directory)))
            if "agents" in args.parts:
                print_timings(dataset.name, _time_agents(args, dataset, Path(temporary_directory)))

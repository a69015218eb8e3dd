"""Score a run, or an agent class of your own, on a fixed list of conversations."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from mtamcr_bench.commands import options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser, "the directory of a training, or module:Class with --dataset")
    parser.add_argument("--split", default="test", choices=options.SPLIT_CHOICES, help="default: test")
    parser.add_argument(
        "--episodes", type=options.parse_count_or_all, default=4000, help="a number, or all (default: 4000)"
    )
    parser.add_argument("--anonymous", action="store_true", help="hide every user's id from the agent (cold start)")
    parser.add_argument("--json", action="store_true")
    options.add_device(parser, "cpu")
    options.add_rules(parser)


def run(args: argparse.Namespace) -> None:
    from mtamcr_bench.jobs import Job
    from mtamcr_bench.registry import is_own_class
    from mtamcr_bench.runs import Run
    from mtamcr_env.data.loading import load_dataset
    from mtamcr_env.errors import MtamcrError

    overrides = options.get_rule_overrides(args)
    if args.anonymous:
        overrides["anonymous"] = True
    class_names = args.agent or []
    if is_own_class(args.run) and not Path(args.run).exists():
        if not args.dataset:
            raise MtamcrError(f"--dataset is required to evaluate the class {args.run}.")
        settings = dict(name.split("=", 1) for name in class_names if name.startswith("prior="))
        job = Job(args.run, args.dataset, settings=settings, **overrides)
        dataset = load_dataset(args.dataset)
        agent = job.build(dataset, args.device)
        job.fit(agent, progress=True)
    else:
        stored = Run.open(args.run)
        job = replace(stored.job, **overrides)
        dataset = stored.dataset(args.dataset)
        agent = stored.agent(dataset, args.device, [*class_names, args.simulated_user or ""])
    results = job.evaluate(agent, dataset, split=args.split, episodes=args.episodes, progress=True)
    usage = agent.get_usage() if hasattr(agent, "get_usage") else {}
    if args.json:
        summary = {"agent": job.agent, "dataset": dataset.name, "split": args.split, **results.summary()}
        print(json.dumps(summary | ({"usage": usage} if usage else {})))
    else:
        print(results)
        print("Choices a turn: {ask_chain:.2f} asking, {recommend_chain:.2f} recommending.".format(**results.play))
        if usage:
            print("Usage:", ", ".join(f"{name} {count:,}" for name, count in usage.items()))

"""Train CoCHPL, evaluate it on the test conversations, and plot its learning curves."""

import argparse
import time
from pathlib import Path

import cochpl_agent
from cochpl_agent.tensors import resolve_device
from mtamcr_bench.curves import plot_curves
from mtamcr_env import MtamcrError, evaluate, load_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", default="demo", help="demo, lastfm, yelp, book, movielens or an import")
parser.add_argument("--episodes", type=int, help="default: 10,000, and 2,000 on demo")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
args = parser.parse_args()
if args.episodes is None:
    args.episodes = 2000 if args.dataset == "demo" else 10_000

try:
    dataset = load_dataset(args.dataset)
    agent = cochpl_agent.CoCHPL(dataset, seed=args.seed, device=resolve_device(args.device))
    points = []
    started = time.perf_counter()
    facts = agent.fit(cochpl_agent.Training(args.episodes, progress=True, log=points.append))
    print(f"Trained on {dataset.name} in {time.perf_counter() - started:.0f} s, with {facts['updates']:,} updates.\n")
    print(evaluate(agent, dataset, split="test", episodes=4000, progress=True))
except MtamcrError as error:
    raise SystemExit(error) from None

if points:
    plot = Path("runs") / time.strftime("cochpl-%Y%m%d-%H%M%S.png")
    plot_curves(points, plot, f"CoCHPL on {dataset.name}")
    print(f"\nLearning curves: {plot}")

"""Compare questions by type with the agent's yes/no questions, for a shopper who errs and skips like a person."""

import argparse

import numpy as np

from mtamcr_bench.runs import Run
from mtamcr_env.finder import Finder, evaluate_finder
from mtamcr_env.finder.evaluation import HUMAN

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", help="the directory of a training")
parser.add_argument("--conversations", type=int, default=500)
parser.add_argument("--split", default="test")
args = parser.parse_args()

run = Run.open(args.run)
dataset = run.dataset()
finder = Finder(run.agent(dataset), dataset, answer_model=HUMAN)
for label, by_type in (("yes/no", False), ("by type", True)):
    results = evaluate_finder(finder, args.conversations, split=args.split, by_type=by_type)
    margin = 1.96 * results.turns.std() / np.sqrt(args.conversations)
    print(
        f"{label:<8} found {results.found.mean():.1%}, turns {results.turns.mean():.2f} ± {margin:.2f}, "
        f"choices shown {results.choices.mean():.1f}, items shown {results.items.mean():.1f}"
    )

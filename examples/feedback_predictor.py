"""Compare a CoCHPL run's predicted answers with the best constant guess, by squared error on test conversations."""

import argparse

import numpy as np

from mtamcr_bench.runs import Run
from mtamcr_env import ASK, RECOMMEND
from mtamcr_env.evaluation import make_turn_env, play
from mtamcr_env.metrics import Estimate
from mtamcr_env.rules.settings import ACCEPTED, NO_ANSWER

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", help="the directory of a CoCHPL training")
run = Run.open(parser.parse_args().run)
dataset = run.dataset()
agent = run.agent(dataset)

env = make_turn_env(dataset, agent.rules, 500, split="test")
steps = list(play(env, agent.act, min(4000, len(dataset.splits["test"]))))
option = np.concatenate([step.option for step in steps])
answers = np.vstack([step.info["answers"] for step in steps])
predicted = np.vstack([agent.predict(step.before) for step in steps])

# A later question is predicted from imagined answers to the earlier ones, so the first is shown apart.
first = np.arange(agent.rules.width) == 0
groups = {
    "first questions": (option == ASK)[:, None] & first,
    "later questions": (option == ASK)[:, None] & ~first,
    "items": (option == RECOMMEND)[:, None],
}
for name, group in groups.items():
    links = group & (answers != NO_ANSWER)
    truth = answers[links] == ACCEPTED
    own = (predicted[links] - truth) ** 2
    constant = (truth.mean() - truth) ** 2
    _, low, high = Estimate.of_mean(constant - own)
    print(f"{name:<16} predictor {own.mean():.4f}   base rate {constant.mean():.4f}   gain {low:.4f} to {high:.4f}")

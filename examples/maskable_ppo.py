"""Train MaskablePPO on the native vector environment, then score it as any other agent is scored."""

import argparse

import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecMonitor

from mtamcr_bench.sb3 import NativeVecEnv, as_agent
from mtamcr_env import evaluate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", default="lastfm")
parser.add_argument("--steps", type=int, default=1_000_000)
parser.add_argument("--split", default="test", help="the split to score on; use valid while tuning")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--save", metavar="FILE", help="where to save the model")
args = parser.parse_args()

torch.set_num_threads(1)  # the network is too small to gain from more
# The default rewards barely price a turn, so a good learner stalls. "turns" charges for each.
env = VecMonitor(NativeVecEnv("MTAMCR-v0", n_envs=256, dataset=args.dataset, rewards="turns"))
model = MaskablePPO(
    "MultiInputPolicy",
    env,
    n_steps=32,
    batch_size=1024,
    n_epochs=4,
    learning_rate=lambda remaining: 3e-3 * remaining,
    gamma=1.0,  # a step is a link, not a turn: a discount would punish full lists
    seed=args.seed,
    device="cpu",
    verbose=1,
)
model.learn(args.steps, log_interval=20)
if args.save:
    model.save(args.save)

print(evaluate(as_agent(model, args.dataset), args.dataset, split=args.split))

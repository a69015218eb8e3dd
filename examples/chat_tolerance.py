"""Score a run's default chat with a truthful person and a careless one, beside the chat that trusts every answer."""

import argparse

import numpy as np

from mtamcr_bench.runs import Run
from mtamcr_env import ASK, evaluate
from mtamcr_env.random_agent import RandomAgent
from mtamcr_env.threads import map_in_threads

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", help="the directory of a training")
parser.add_argument("--split", default="test", choices=["valid", "test"])
parser.add_argument("--conversations", type=int, default=4000)
args = parser.parse_args()

run = Run.open(args.run)
dataset = run.dataset()
agent = run.agent(dataset).holding_out(args.split)
frame = evaluate(RandomAgent(), dataset, split=args.split, episodes=args.conversations).to_frame()
# The chat's answer model, then how often the person misses a true attribute and ticks a false one.
CASES = {
    "exact chat, truthful": ("exact", 0, 0),
    "default chat, truthful": (None, 0, 0),
    "default chat, careless": (None, 0.25, 0.03),
}


def run_chats(index: int) -> list[tuple[bool, int]]:
    """Whether each case finds the target of conversation `index`, and in how many turns."""
    user, target, opening = (int(frame[column][index]) for column in ("user", "target", "opening"))
    held = np.isin(np.arange(dataset.n_attributes), dataset.catalogue.attributes_of(target))
    draws = np.random.default_rng(index).random(dataset.n_attributes)
    outcomes = []
    for answer_model, false_no, false_yes in CASES.values():
        ticked = np.where(held, draws >= false_no, draws < false_yes)
        chat = agent.start(user, [opening], answer_model)
        while not chat.done:
            option, choices = chat.propose()
            chat.answer([choice for choice in choices if (ticked[choice] if option == ASK else choice == target)])
        outcomes.append((chat.found is not None, chat.turns if chat.found is not None else chat.rules.max_turns))
    return outcomes


for case, (success_rate, turns) in zip(
    CASES, np.mean(map_in_threads(run_chats, range(len(frame))), axis=0), strict=True
):
    print(f"{case:<24} SR {success_rate:.3f}   AT {turns:.2f}")

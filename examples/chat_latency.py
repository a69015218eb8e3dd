"""Time the turns of a chat: a truthful person answers for test pairs, and each turn's whole view is built."""

import argparse
import time

import numpy as np

from mtamcr_bench.chat.views import Host
from mtamcr_bench.runs import Run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", help="the directory of a training")
parser.add_argument("--conversations", type=int, default=40)
args = parser.parse_args()


def read_clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


run = Run.open(args.run)
dataset = run.dataset()
host = Host(run.agent(dataset), dataset, run.job.rules)
host.warm_up()
random = np.random.default_rng(0)
seconds = []
found = 0
for user, target in random.choice(dataset.splits["test"], args.conversations).tolist():
    attributes = dataset.catalogue.attributes_of(target).tolist()
    started = read_clocks()
    chat = host.start(dataset.names.users[user] if dataset.names.users else str(user), [int(random.choice(attributes))])
    while not chat.done:
        view = host.view(chat)
        seconds.append(read_clocks() - started)
        started = read_clocks()
        chat.answer(set(chat.propose().choices) & set(attributes if view.state == "ask" else [target]))
    found += chat.found is not None

for clock, times in zip(("wall", "CPU"), np.transpose(seconds), strict=True):
    median, p95, slowest = 1000 * np.percentile(times, [50, 95, 100])
    print(f"{clock} time: median {median:.0f} ms, 95th percentile {p95:.0f} ms, slowest {slowest:.0f} ms")
print(f"Found {found} of {args.conversations} targets among {dataset.n_items:,} items, in {len(seconds)} turns.")

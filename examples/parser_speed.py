"""Time `parse_request` on a generated catalogue with 100,000 attributes and 100,000 items."""

import string
import time

import numpy as np

from mtamcr_env import Dataset
from mtamcr_env.data.catalogue import Catalogue
from mtamcr_env.data.dataset import Names
from mtamcr_env.text import MAX_TEXT_LENGTH, get_parser

COUNT = 100_000
TYPE_COUNT = 20

random = np.random.default_rng(0)
letters = random.choice(list(string.ascii_lowercase), (2 * COUNT, 10))
words = ["".join(row[: 5 + index % 6]) for index, row in enumerate(letters.tolist())]
names = Names(
    items=[f"{words[COUNT + item]} {words[item]}" for item in range(COUNT)],
    attributes=[f"type{attribute % TYPE_COUNT}: {words[attribute]}" for attribute in range(COUNT)],
    types=[f"type{index}" for index in range(TYPE_COUNT)],
)
ids = np.arange(COUNT)
catalogue = Catalogue(COUNT, COUNT, np.column_stack([np.tile(ids, 5), random.permutation(5 * COUNT) % COUNT]))
dataset = Dataset("generated", 1, catalogue, {}, np.column_stack([ids, ids % TYPE_COUNT]), names=names)

started = time.process_time()
parser = get_parser(dataset)
print(f"index: {time.process_time() - started:.1f} s")
messages = {
    "a sentence with a misspelling": f"I want {words[1]} or {words[2]} in a big size, but not {words[5]}x please",
    "longest text, all attributes": " ".join(words[:200])[:MAX_TEXT_LENGTH],
    "longest text, all unknown": " ".join(words[-200:])[:MAX_TEXT_LENGTH],
}
for label, message in messages.items():
    durations = []
    for _ in range(20):
        started = time.process_time()
        parser.parse(message)
        durations.append(time.process_time() - started)
    print(f"{label}: median {1000 * np.median(durations):.1f} ms, maximum {1000 * max(durations):.1f} ms")

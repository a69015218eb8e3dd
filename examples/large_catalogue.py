"""Write an invented catalogue of a million items and ten million purchases, to measure imports and chats on."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path, help="a new directory, for items.csv and interactions.csv")
parser.add_argument("--items", type=int, default=1_000_000)
args = parser.parse_args()
args.out.mkdir(parents=True)
random = np.random.default_rng(0)
n_items = args.items
n_rows = 10 * args.items


def make_labels(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def sample_skewed(value_count: int, count: int = n_items) -> np.ndarray:
    return (value_count * random.random(count) ** 3).astype(np.int64)


items = {
    "item_id": make_labels("p", np.arange(n_items)),
    "name": make_labels("Product ", np.arange(n_items)),
    "category": make_labels("category ", sample_skewed(200)),
    "brand": make_labels("brand ", sample_skewed(5000)),
    "colour": make_labels("colour ", sample_skewed(16)),
    "tags": pc.binary_join_element_wise(*(make_labels("tag ", sample_skewed(2000)) for _ in range(4)), "|"),
    "price": random.lognormal(3.5, 1, n_items).round(2),
    "year": random.integers(1990, 2027, n_items),
}
interactions = {
    "user_id": make_labels("u", random.integers(n_items // 2, size=n_rows)),
    "item_id": make_labels("p", random.permutation(n_items)[sample_skewed(n_items, n_rows)]),
    "rating": 5 - sample_skewed(5, n_rows),
    "time": random.integers(1_600_000_000, 1_790_000_000, n_rows).astype("datetime64[s]"),
}
for name, columns in {"items": items, "interactions": interactions}.items():
    csv.write_csv(pa.table(columns), args.out / f"{name}.csv")

"""Importing, loading and starting up."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from mtamcr_env.data.dataset import Dataset
from mtamcr_env.data.directory import open_dataset, save_dataset
from mtamcr_env.importing import import_dataset

FIRST_STEP = """
import sys, gymnasium, mtamcr_env
env = gymnasium.make("MTAMCR-v0", dataset=sys.argv[1])
env.reset()
env.step(0)
"""


def _time_process(*arguments: str) -> float:
    """The second of two starts, since the first may fill a cache."""
    for _ in range(2):
        start_time = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time


def time_help() -> float:
    return _time_process("-m", "mtamcr_bench", "--help")


def time_data(dataset: Dataset, temporary_directory: Path) -> Iterator[tuple[str, float, str]]:
    save_dataset(dataset, temporary_directory / "stored")
    start_time = time.perf_counter()
    open_dataset(temporary_directory / "stored")
    yield "loading", time.perf_counter() - start_time, "s"
    yield "new process to first step", _time_process("-c", FIRST_STEP, str(temporary_directory / "stored")), "s"

    pairs = pd.concat(pd.DataFrame(split, columns=["user", "item"]) for split in dataset.splits.values())
    pairs.to_csv(temporary_directory / "interactions.csv", index=False)
    items, attributes = dataset.catalogue.edges.T
    item_table = pd.DataFrame({"item": items, "type": "tag", "value": "tag " + pd.Series(attributes).astype(str)})
    item_table.to_csv(temporary_directory / "items.csv", index=False)
    start_time = time.perf_counter()
    import_dataset(
        interactions=temporary_directory / "interactions.csv",
        items=temporary_directory / "items.csv",
        out=temporary_directory / "imported",
    )
    yield "import from CSV", time.perf_counter() - start_time, "s"

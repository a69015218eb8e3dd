"""The two-target test sets that the authors of MCMIPL published for LastFM and Book."""

import numpy as np

from mtamcr_env import storage
from mtamcr_env.data.benchmarks import parse_source_file
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.data.download import SOURCES, download_sources, lock_cache_entry
from mtamcr_env.data.loading import get_cache_directory, load_dataset


def load_second_targets(dataset: Dataset) -> np.ndarray | None:
    """The published second target of each test pair, downloaded on first use.

    The sets are test data, so they are not stored on `Dataset`, and `dataset.without_test()` gives None.

    Returns:
        int32 (n_test_pairs,), aligned with `dataset.splits["test"]`. None if `dataset` is not LastFM or Book with
        its published test split.
    """
    name = f"{dataset.name}-target-sets"
    test = dataset.splits["test"]
    if name not in SOURCES or not get_cache_directory(dataset.name).exists():
        return None
    if not np.array_equal(test, load_dataset(dataset.name).splits["test"]):
        return None
    path = get_cache_directory(name).with_suffix(".npz")
    if not path.exists():
        with lock_cache_entry(name, path):
            if not path.exists():
                sets = parse_source_file(SOURCES[name]["sets"]["path"], download_sources(name)["sets"])
                second_of = {(int(user), first): second for user, pairs in sets.items() for first, second in pairs}
                second_targets = np.array([second_of[user, item] for user, item in test.tolist()], np.int32)
                storage.write_arrays(path, {"second_targets": second_targets})
    return storage.read_arrays(path, f"Delete {path} and it will be downloaded again.")["second_targets"]

"""Which known pairs the prior learns from, and which it only reads as history."""

from dataclasses import replace

import numpy as np

from cochpl_agent.priors.settings import PriorSettings
from mtamcr_env.data.dataset import Dataset

TRIAL_COUNT = 20


def get_recent_splits(settings: PriorSettings) -> list[str]:
    return ["train", "valid"] if settings.refit else ["train"]


def get_recent_pairs(dataset: Dataset, settings: PriorSettings) -> np.ndarray:
    """The distinct pairs beyond the history that the prior learns from, sorted, as int64 of shape (n, 2)."""
    pairs = np.vstack([dataset.splits[name] for name in get_recent_splits(settings)])
    keys = np.sort(pairs[:, 0].astype(np.int64) * dataset.n_items + pairs[:, 1])
    keys = keys[np.diff(keys, prepend=-1) > 0]  # np.unique hashes, which is many times slower on millions
    return np.column_stack(np.divmod(keys, dataset.n_items))


def has_exchangeable_splits(dataset: Dataset, settings: PriorSettings) -> bool:
    """Whether the recent pairs are distributed over the items as a random sample of all the known pairs would be."""
    history_counts = np.bincount(dataset.splits["history"][:, 1], minlength=dataset.n_items)
    recent_counts = np.bincount(get_recent_pairs(dataset, settings)[:, 1], minlength=dataset.n_items)
    known_counts = history_counts + recent_counts
    share = recent_counts.sum() / known_counts.sum()
    recent_counts = recent_counts[known_counts > 0]
    known_counts = known_counts[known_counts > 0]

    def compute_chi_square(counts: np.ndarray) -> float:
        return ((counts - share * known_counts) ** 2 / known_counts).sum()

    random = np.random.default_rng(0)
    null_values = [compute_chi_square(random.binomial(known_counts, share)) for _ in range(TRIAL_COUNT)]
    return bool(compute_chi_square(recent_counts) < np.mean(null_values) + 3 * np.std(null_values))


def reshuffle_splits(dataset: Dataset, settings: PriorSettings) -> Dataset:
    """The history and the recent pairs split again at random, so that the rule that split them cannot be learned."""
    names = ["history", *get_recent_splits(settings)]
    parts = [dataset.splits[name] for name in names]
    pairs = np.random.RandomState(0).permutation(np.vstack(parts))  # its stream is frozen across NumPy releases
    shuffled = np.split(pairs, np.cumsum([len(part) for part in parts[:-1]]))
    return replace(dataset, splits={**dataset.splits, **dict(zip(names, shuffled, strict=True))})

"""Split pairs into history, train, valid and test."""

import numpy as np

from mtamcr_env.data.dataset import SPLITS
from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.report import Report

UNIFORM_PAIRS = 1000  # the fewest in each split of a catalogue with no interactions


def split_pairs(
    pair_count: int, times: np.ndarray | None, options: ImportOptions, report: Report
) -> dict[str, np.ndarray]:
    """The sorted pair indices of each split, none of which is empty. Equal `times` are ordered at random."""
    if pair_count < len(SPLITS):
        raise MtamcrError(
            f"Only {pair_count} distinct interactions are left, and the four splits need one each. "
            "Keep more, or import the items alone."
        )
    # RandomState's stream is frozen across NumPy releases, so the same files give the same dataset.
    order = np.random.RandomState(options.seed).permutation(pair_count)
    if times is not None:
        order = order[np.argsort(times[order], kind="stable")]
    ends = np.rint(np.cumsum(options.shares)[:-1] / sum(options.shares) * pair_count).astype(int)
    ends = np.maximum.accumulate(np.clip(ends - [1, 2, 3], 0, pair_count - len(SPLITS))) + [1, 2, 3]
    if times is not None:
        cut = times[order[ends]][times[order[ends]] == times[order[ends - 1]]]
        if (tied := np.isin(times, cut).mean()) >= 0.05:
            report.warnings.append(f"{tied:.0%} of the pairs share the time of a cut, and were split at random.")
    return {name: np.sort(part) for name, part in zip(SPLITS, np.split(order, ends), strict=True)}


def build_uniform_splits(n_items: int) -> tuple[list[str], dict[str, np.ndarray]]:
    """Synthetic users who each target every item once, with different users in each split, and no history.

    Partitioning the items instead would teach an agent that the test items are never targets.
    """
    user_count = -(-UNIFORM_PAIRS // n_items)
    pairs = np.indices((3 * user_count, n_items), np.int32).reshape(2, -1).T
    names = [f"visitor {index + 1}" for index in range(3 * user_count)]
    return names, dict(zip(SPLITS[1:], np.split(pairs, 3), strict=True))

"""A dataset's counts, and the measured quirks that would make a benchmark on it misleading."""

from typing import Any

import numpy as np

from mtamcr_env.data.dataset import Dataset, select_shared_pairs


def get_counts(dataset: Dataset) -> dict[str, int]:
    return {
        "users": dataset.n_users,
        "items": dataset.n_items,
        "attributes": dataset.n_attributes,
        "edges": dataset.catalogue.matrix.nnz,
        "types": len(np.unique(dataset.attribute_types[:, 1])),
        **{name: len(pairs) for name, pairs in dataset.splits.items()},
    }


def _count_identical_items(dataset: Dataset) -> np.ndarray:
    """How many items share each distinct set of attributes, found by summing a random code for each."""
    codes = np.random.default_rng(0).integers(2**63, size=dataset.n_attributes, dtype=np.uint64)
    return np.unique(dataset.catalogue.matrix.astype(np.uint64) @ codes, return_counts=True)[1]


def find_quirks(dataset: Dataset) -> list[str]:
    warnings = []
    targets = dataset.splits["test"][:, 1]
    demand = np.sort(np.bincount(targets, minlength=1))[::-1]
    if len(targets) and demand[:10].sum() >= len(targets) / 4 and dataset.n_items > 40:
        warnings.append(
            f"Targets fall on few items: the test pairs name {np.count_nonzero(demand):,} of "
            f"{dataset.n_items:,}, and ten of them make up {demand[:10].sum() / len(targets):.0%}. "
            "Popularity alone will do well."
        )
    popularity = np.bincount(dataset.splits["history"][:, 1], minlength=dataset.n_items)
    if len(targets) and popularity.any() and (cold := np.mean(popularity[targets] == 0)) >= 0.05:
        warnings.append(f"{cold:.0%} of the test pairs name an item with no history.")
    for split in ("train", "valid"):
        if leaked_count := len(select_shared_pairs(dataset.splits["test"], dataset.splits[split])):
            warnings.append(f"{leaked_count:,} test pairs are also in the {split} split, so test scores are inflated.")
    groups = _count_identical_items(dataset)
    if len(groups) < dataset.n_items:
        warnings.append(
            f"Some items cannot be told apart: {len(groups):,} distinct attribute sets for "
            f"{dataset.n_items:,} items, and {groups.max():,} items share the commonest."
        )
    used = np.bincount(dataset.catalogue.matrix.indices, minlength=dataset.n_attributes) > 0
    if not used.all():
        warnings.append(f"{np.count_nonzero(~used):,} attribute ids are on no item.")
    n_types = np.bincount(dataset.attribute_types[:, 0], minlength=dataset.n_attributes)[used]
    if (n_types != 1).any():
        warnings.append(
            f"Types are not a partition: {np.count_nonzero(n_types == 0):,} attributes have none and "
            f"{np.count_nonzero(n_types > 1):,} have several."
        )
    return warnings


def summarise_dataset(dataset: Dataset) -> dict[str, Any]:
    return {
        "name": dataset.name,
        **get_counts(dataset),
        "fingerprint": dataset.fingerprint,
        "source": dataset.source,
        "quirks": [*dataset.notes, *find_quirks(dataset)],
    }

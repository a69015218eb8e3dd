"""The prior that needs no training run: popularity and attribute lifts, counted in the history split."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mtamcr_env.compiled import float32, int64, noalloc_kernel, search_sorted, uint64
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.errors import MtamcrError
from mtamcr_env.inference.priors import ItemPrior
from mtamcr_env.rules.blocks import LANE_COUNT, AttributeBlocks, get_attribute_blocks

type Scorer = Callable[[np.ndarray, np.ndarray], Any]

# Chosen on the valid splits, by the likelihood of the target among the opening's candidates.
POPULARITY_POWER = 0.75
PROFILE_POWER = 0.6
PROFILE_PRIOR = 10.0  # a user's profile is smoothed with this many average items
MAX_PROFILE_LOGIT = 30.0
LOG_OWNED = np.log(1e-3)


class _Tables(NamedTuple):
    history_starts: np.ndarray
    history_items: np.ndarray
    expected_counts: np.ndarray  # of each attribute, among PROFILE_PRIOR average items
    anonymous_logits: np.ndarray
    profile_scales: np.ndarray


@noalloc_kernel
def _write_profile(
    blocks: AttributeBlocks, expected_counts: np.ndarray, history: np.ndarray, lifts: np.ndarray, touched: np.ndarray
) -> None:
    """Write the log lift of each attribute among the items `history`, and 0 for the padding lanes."""
    baseline = float32(np.log1p(len(history) / PROFILE_PRIOR))
    # An entry starts at its value for an attribute that no item has, which is at most 0, and then counts from 1.
    for attribute in range(len(lifts)):
        lifts[attribute] = -baseline if attribute < len(expected_counts) else float32(1)
    touched_count = 0
    for position in range(len(history)):
        for block in range(uint64(blocks.starts[history[position]]), uint64(blocks.starts[history[position] + 1])):
            for lane in range(LANE_COUNT):
                holder_count = lifts[blocks.attributes[block, lane]]
                lifts[blocks.attributes[block, lane]] = float32(1) + (holder_count if holder_count > 0 else float32(0))
                touched[uint64(touched_count)] = blocks.attributes[block, lane]
                touched_count += holder_count <= 0
    for position in range(touched_count):
        liked = touched[position]
        lifts[liked] = np.log(float32(1) + lifts[liked] / expected_counts[liked]) - baseline
    lifts[len(expected_counts) :] = 0


@noalloc_kernel
def _compute_segment_logits(
    blocks: AttributeBlocks,
    tables: _Tables,
    users: np.ndarray,
    starts: np.ndarray,
    items: np.ndarray,
    logits: np.ndarray,
    lifts: np.ndarray,
    touched: np.ndarray,
) -> None:
    limit = float32(MAX_PROFILE_LOGIT)
    for segment in range(len(users)):
        user = users[segment]
        history = tables.history_items[:0]
        if user >= 0:
            history = tables.history_items[tables.history_starts[user] : tables.history_starts[user + 1]]
        _write_profile(blocks, tables.expected_counts, history, lifts, touched)
        for entry in range(uint64(starts[segment]), uint64(starts[segment + 1])):
            item = uint64(items[entry])
            fit = float32(0)
            block = uint64(blocks.starts[item])
            while block < blocks.starts[item + uint64(1)]:
                for lane in range(LANE_COUNT):
                    fit += lifts[blocks.attributes[block, lane]]
                block += uint64(1)
            profile = fit * tables.profile_scales[item]
            profile = profile if profile < limit else limit
            logits[entry] = tables.anonymous_logits[item] + (profile if profile > -limit else -limit)
        segment_items = items[starts[segment] : starts[segment + 1]]
        for position in range(len(history)):
            found = search_sorted(segment_items, int64(history[position]))
            if found < len(segment_items) and segment_items[found] == history[position]:
                logits[starts[segment] + found] += LOG_OWNED


class HistoryScorer:
    """An `ItemPrior` from the counts of the history split, and the default `scorer` of `actions="choice"`.

    A weight is the product of damped popularity, the lift of the item's attributes in the user's history, and the
    probability of the opening, which is 1 / the item's number of attributes. An item of the history gets 0.001 of that.
    """

    fitted_splits = ("history",)
    includes_opening = True

    def __init__(self, dataset: Dataset) -> None:
        history = dataset.history
        matrix = dataset.catalogue.matrix
        popularity = np.bincount(history.indices, minlength=dataset.n_items)
        degree = np.maximum(np.diff(matrix.indptr), 1)
        smoothed = popularity + 0.1
        anonymous_logits = POPULARITY_POWER * np.log1p(popularity) - np.log(degree)
        self.shape = (dataset.n_users, dataset.n_items)
        self._blocks = get_attribute_blocks(dataset.catalogue)
        self._tables = _Tables(
            history.indptr,
            history.indices,
            expected_counts=(PROFILE_PRIOR * (matrix.T @ smoothed) / smoothed.sum()).astype(np.float32),
            anonymous_logits=anonymous_logits.astype(np.float32),
            profile_scales=(PROFILE_POWER / np.sqrt(degree)).astype(np.float32),
        )

    def __call__(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The float32 weight of each (user, item) pair: the exponential of `compute_logits`."""
        return np.exp(self.compute_logits(users, items))

    def compute_logits(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The float32 logit of each pair of the aligned integer arrays. User -1 is anonymous."""
        users = np.asarray(users)
        items = np.asarray(items)
        if not (
            users.ndim == 1
            and users.shape == items.shape
            and {users.dtype.kind, items.dtype.kind} <= {"i", "u"}
            and ((users >= -1) & (users < self.shape[0]) & (items >= 0) & (items < self.shape[1])).all()
        ):
            raise MtamcrError(
                "A scorer takes two integer arrays of one length: users (or -1) and items of its dataset."
            )
        keys = (users.astype(np.int64) + 1) * self.shape[1] + items.astype(np.int64)
        inverse: Any = slice(None)
        if (np.diff(keys) <= 0).any():
            keys, inverse = np.unique(keys, return_inverse=True)
            users, items = np.divmod(keys - self.shape[1], self.shape[1])
        starts = np.append(np.flatnonzero(np.diff(users.astype(np.int64), prepend=-2)), len(keys))
        logits = np.empty(len(keys), np.float32)
        self.write_segment_logits(users[starts[:-1]].astype(np.int64), starts, items.astype(np.uint32), logits)
        return logits[inverse]

    def write_segment_logits(
        self, users: np.ndarray, starts: np.ndarray, items: np.ndarray, logits: np.ndarray
    ) -> None:
        """Score `items[starts[i]:starts[i + 1]]` for `users[i]`. It is thread-safe, and validates no id.

        Args:
            users, starts: int64 of shapes (n,) and (n + 1,).
            items: uint32, strictly increasing within a segment.
            logits: The output, float32, aligned with `items`.
        """
        lifts = np.empty(len(self._tables.expected_counts) + LANE_COUNT, np.float32)
        touched = np.empty(len(lifts), np.uint32)
        _compute_segment_logits(self._blocks, self._tables, users, starts, items, logits, lifts, touched)

    def __deepcopy__(self, memo: dict[int, Any]) -> HistoryScorer:
        return self


def resolve_scorer(scorer: Scorer | ItemPrior | None, dataset: Dataset) -> Scorer | ItemPrior:
    """The setting `scorer`, validated; for None, the `HistoryScorer` of `dataset`."""
    if scorer is None:
        return HistoryScorer(dataset)
    if isinstance(scorer, type) or not (callable(scorer) or isinstance(scorer, ItemPrior)):
        raise MtamcrError(f"scorer must be an ItemPrior, or callable as scorer(users, items), not {scorer!r}.")
    if isinstance(scorer, HistoryScorer) and scorer.shape != (dataset.n_users, dataset.n_items):
        raise MtamcrError(f"The scorer was built for (users, items) = {scorer.shape}, not for {dataset!r}.")
    return scorer

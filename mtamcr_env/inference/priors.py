"""`ItemPrior`: how likely a user is to want each item, before any question."""

from collections.abc import Callable
from threading import RLock
from typing import Any, Protocol, runtime_checkable

import numpy as np

from mtamcr_env.errors import MtamcrError

MIN_WEIGHT, MAX_WEIGHT = 1e-30, 1e30


@runtime_checkable
class ItemPrior(Protocol):
    """A recommender, as every agent and the `"choice"` shortlists take it.

    Three attributes are optional:

    - `fitted_splits`: the names of the splits that it was fitted on. Default: `("history",)`.
    - `includes_opening`: true if it was fitted among the items with the opening attribute, and so already holds
      the probability of the opening. Default: false.
    - `item_vectors`: shape (n_items, any size). Graph agents use them as node embeddings in place of TransE's.
    """

    def compute_logits(self, users: np.ndarray, items: np.ndarray) -> Any:
        """log P(item | user), up to a constant for each user, for aligned integer arrays of shape (n,).

        User -1 is anonymous. A pair's logit must not depend on the other pairs of the call.
        """
        ...


def get_fitted_splits(prior: object) -> tuple[str, ...]:
    splits = getattr(prior, "fitted_splits", ("history",))
    return (splits,) if isinstance(splits, str) else tuple(splits)


class CountPrior:
    """Popularity: the same for every user, in proportion to 1 + `counts`, of shape (n_items,)."""

    def __init__(self, counts: np.ndarray, fitted_splits: tuple[str, ...]) -> None:
        self.logits = np.log1p(counts.astype(np.float64))
        self.fitted_splits = fitted_splits

    def compute_logits(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.logits[items]


def make_uniform_prior(item_count: int) -> CountPrior:
    return CountPrior(np.zeros(item_count), fitted_splits=())


def _validate_output(values: Any, pair_count: int, source: str) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != (pair_count,) or array.dtype.kind not in "fiub":
        raise MtamcrError(
            f"{source} must return one number for each of its {pair_count:,} pairs; "
            f"got shape {array.shape} of {array.dtype}."
        )
    return array


class ScorerPrior:
    """A callable `scorer(users, items)` that returns weights from 0 to 1e30, as an `ItemPrior`."""

    includes_opening = True

    def __init__(self, scorer: Callable[[np.ndarray, np.ndarray], Any]) -> None:
        self.scorer = scorer
        self.fitted_splits = get_fitted_splits(scorer)

    def compute_logits(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return np.log(self.compute_weights(users, items))

    def compute_weights(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The scorer's weights, validated, as float64 of at least `MIN_WEIGHT`."""
        weights = _validate_output(self.scorer(users, items), len(items), "A scorer")
        if not ((weights >= 0) & (weights <= MAX_WEIGHT)).all():
            raise MtamcrError(
                f"A scorer must return weights from 0 to {MAX_WEIGHT:g}, and no NaN. For logits, return np.exp(logits)."
            )
        return np.maximum(weights, MIN_WEIGHT, dtype=np.float64)


def as_item_prior(prior: object) -> ItemPrior:
    """`prior` itself, or a `ScorerPrior` if it is a callable that returns weights."""
    if not isinstance(prior, type):
        if isinstance(prior, ItemPrior):
            return prior
        if callable(prior):
            return ScorerPrior(prior)
    raise MtamcrError(
        f"A prior must be an object with compute_logits(users, items) or a scorer function, not {prior!r}."
    )


_PRIOR_LOCK = RLock()


def compute_checked_logits(prior: ItemPrior, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """`prior.compute_logits`, validated, as finite float64. Calls are serialised, for thread safety."""
    with _PRIOR_LOCK:
        # `astype` copies, so the prior cannot change ids that kernels trust.
        output = prior.compute_logits(users.astype(np.int64), items.astype(np.int64))
        logits = _validate_output(output, len(items), "compute_logits").astype(np.float64)
    if not (logits < MAX_WEIGHT).all():
        raise MtamcrError(f"{type(prior).__name__}.compute_logits returned NaN or +inf.")
    return np.maximum(logits, -MAX_WEIGHT, out=logits)

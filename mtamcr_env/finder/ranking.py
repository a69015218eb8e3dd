"""The posterior over the variants of one conversation."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache

import numpy as np

from mtamcr_env.finder.index import VariantIndex, compute_cache_size
from mtamcr_env.finder.transcript import Constraint
from mtamcr_env.inference.answer_model import AnswerModel
from mtamcr_env.inference.particles import sample_with_leaders
from mtamcr_env.rules.settings import ACCEPTED, REJECTED

# Log-likelihoods of the variants that violate a typed constraint. They order the near matches when nothing fits.
VIOLATION_PENALTY = 10.0
DISTANCE_PENALTY = 12.0  # the limit of the additional penalty for the relative distance to a numeric range
PRODUCT_TYPE_PENALTY = 25.0  # a tent over the budget is nearer than a bottle within it
MIN_LOG_WEIGHT = -200.0
MAX_LOG_RATIO = 20.0  # keeps an exact answer model from leaving every variant with the minimum weight
MIN_LIST_WEIGHT = 1e-3  # of a near match, relative to the first item of its list


class Likelihood:
    """The log-likelihood of constraints under `answer_model`, whose rates are averaged over each type.

    Attributes:
        type_model: An `AnswerModel` with one row for each of `index.type_names`.
    """

    def __init__(self, index: VariantIndex, answer_model: AnswerModel) -> None:
        self.index = index
        probabilities = np.broadcast_to(answer_model.probabilities, (index.dataset.n_attributes, 2, 3))
        totals = np.tile(1e-9 * probabilities.mean(axis=0), (len(index.type_names), 1, 1))
        np.add.at(totals, index.attribute_types, probabilities)
        self.type_model = AnswerModel(totals / totals.sum(axis=2, keepdims=True))
        self.compute = lru_cache(compute_cache_size(4 * index.variant_count))(self._compute)

    def _compute(self, constraint: Constraint) -> np.ndarray:
        """Up to a constant, log P(constraint | variant): float32 of shape (variant_count,)."""
        if constraint.is_stated:
            return self._compute_violation_penalties(constraint)
        index = self.index
        log_ratios = self.type_model.log_ratios[index.type_ids.get(constraint.type, -1)]
        yes, no = log_ratios[[ACCEPTED, REJECTED]].clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        accepted = index.match_any(constraint.accepted)
        rejected = index.match_any(constraint.rejected)
        other = ~(accepted | rejected)
        # Each kind of answer counts once: ticks mean either, so more values make a variant neither better nor worse.
        return accepted * yes + rejected * no + other * (yes if constraint.allows_other else no)

    def _compute_violation_penalties(self, constraint: Constraint) -> np.ndarray:
        index = self.index
        type_id = index.type_ids.get(constraint.type, -1)
        penalty = PRODUCT_TYPE_PENALTY if index.is_product_type[type_id] else VIOLATION_PENALTY
        penalties = np.full(index.variant_count, penalty)
        if constraint.accepted and constraint.accepted[0].kind == "range" and type_id in index.variants.numbers:
            values = index.get_numbers(type_id)
            nearest = np.clip(values, constraint.accepted[0].low, constraint.accepted[0].high)
            distances = np.abs(values - nearest) / (np.abs(values) + np.abs(nearest) + 1e-300)
            penalties += DISTANCE_PENALTY * np.nan_to_num(distances, nan=1)
        return -(penalties * ~index.match_constraint(constraint)).astype(np.float32)


class Ranking:
    """The variants that can be offered, and their probabilities. Each member is computed on first use.

    Args:
        likelihood: Of the catalogue version.
        constraints: The constraints in force.
        eligible: The available variants of the items that were not rejected, bool of shape (variant_count,).
        get_logits: Returns the user's prior, float32 of shape (variant_count,).

    Attributes:
        rows: The increasing eligible variants that violate the fewest typed constraints.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        constraints: Iterable[Constraint],
        eligible: np.ndarray,
        get_logits: Callable[[], np.ndarray],
    ) -> None:
        self.index = likelihood.index
        self.constraints = [constraint for constraint in constraints if not constraint.is_no_preference]
        self.eligible = eligible
        self._likelihood = likelihood
        self._get_logits = get_logits
        self._ranked_items: list[tuple[int, float]] = []
        self._ranked_count = 0
        self.rows = np.flatnonzero(eligible)
        stated = [constraint for constraint in self.constraints if constraint.is_stated]
        if stated and len(self.rows):
            counts = self._count_violations(stated)
            self.rows = self.rows[counts == counts.min()]

    def _count_violations(self, constraints: list[Constraint]) -> np.ndarray:
        satisfied = np.zeros(self.index.variant_count, np.uint16)
        for constraint in constraints:
            satisfied += self.index.match_constraint(constraint)
        return len(constraints) - satisfied[self.rows]

    @cached_property
    def violation_counts(self) -> np.ndarray:
        """How many constraints each of `rows` violates."""
        return self._count_violations(self.constraints)

    @cached_property
    def is_contradicted(self) -> bool:
        """Whether variants remain, but none satisfies every constraint."""
        return bool(len(self.rows) and self.violation_counts.min())

    @cached_property
    def candidate_count(self) -> int:
        """The number of items that satisfy every constraint or, if there are none, violate the fewest."""
        counts = self.violation_counts
        return self.index.count_items(self.rows[counts == counts.min()]) if len(counts) else 0

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Of each of `rows`, float64."""
        scores = self._get_logits().copy()
        for constraint in self.constraints:
            scores += self._likelihood.compute(constraint)
        scores = scores[self.rows].astype(np.float64)
        scores -= scores.max(initial=-np.inf)
        weights = np.exp(np.maximum(scores, MIN_LOG_WEIGHT, out=scores), out=scores)
        return weights / weights.sum()

    def has_item(self, item: int) -> bool:
        """Whether any variant of `item` is among `rows`."""
        first, stop = self.rows.searchsorted(self.index.variants.starts[item : item + 2])
        return bool(first < stop)

    def rank_items(self, count: int) -> list[tuple[int, float]]:
        """Up to `count` items with their probabilities: the exact matches first, then plausible near matches."""
        if count > self._ranked_count:
            self._ranked_items = self._rank_items(count)
            self._ranked_count = count
        return self._ranked_items[:count]

    def _rank_items(self, count: int) -> list[tuple[int, float]]:
        items = self.index.variants.items[self.rows]
        probabilities = self.probabilities
        is_exact = self.violation_counts == 0
        if self.index.variant_count > self.index.dataset.n_items and len(items):
            starts = np.flatnonzero(np.diff(items, prepend=-1))
            items = items[starts]
            probabilities = np.add.reduceat(probabilities, starts)
            is_exact = np.logical_or.reduceat(is_exact, starts)
        if not len(items):
            return []
        leaders = sample_with_leaders(np.where(is_exact, probabilities, 1e-100 * probabilities), count, count + 1)[0]
        leaders = leaders[:count]
        leaders = leaders[is_exact[leaders] | (probabilities[leaders] >= MIN_LIST_WEIGHT * probabilities[leaders[0]])]
        return list(zip(items[leaders].tolist(), probabilities[leaders].tolist(), strict=True))

    def select_variant(self, item: int) -> tuple[int, list[Constraint]]:
        """The variant of `item` to display, and the constraints that it violates.

        It is the cheapest of the eligible variants that violate the fewest.
        """
        variants = self.index.variants
        masks = [self.index.match_constraint(constraint) for constraint in self.constraints]
        row, stop = variants.starts[item : item + 2].tolist()
        if stop - row > 1:
            rows = slice(row, stop)
            scores = np.zeros(stop - row, int)
            for constraint, mask in zip(self.constraints, masks, strict=True):
                scores += mask[rows] * (len(masks) if constraint.is_stated else 1)
            row += int(np.lexsort((variants.prices[rows], -scores, ~self.eligible[rows]))[0])
        return row, [constraint for constraint, mask in zip(self.constraints, masks, strict=True) if not mask[row]]

"""`CandidateSummary`: a state's best candidates and their statistics, which policies read and replay stores."""

from typing import Any, NamedTuple

import numpy as np

from cochpl_agent.priors.embeddings import compute_dot_product
from mtamcr_env.compiled import float32, float_kernel, insert_top_k, kernel
from mtamcr_env.data.catalogue import CatalogueIndex
from mtamcr_env.inference.particles import MIN_EXPONENT
from mtamcr_env.inference.posterior import Candidates
from mtamcr_env.rules import candidates
from mtamcr_env.rules.settings import StateLayout

# How attributes are ranked: by their own score; by how evenly they split the candidates when those count equally,
# by the sigmoid of their score, or by their probability; or beforehand, by information gain.
RANKINGS = ("score", "entropy", "weighted-entropy", "belief", "gain")
BY_SCORE, BY_ENTROPY, BY_WEIGHTED_ENTROPY, BY_BELIEF, BY_GAIN = range(5)

COUNT, MASS, SCORE, GAIN = range(4)  # the columns of `attribute_statistics`
MOMENT, PEAK = 2, 3  # further columns of `totals`: the sum of weight * (score - peak), and the best score
MIN_SCORE = -1e30
NO_GAIN = -1.0  # under the other rankings


class CandidateSummary(NamedTuple):
    """n states. Lists are best first and padded with -1.

    An item's weight is `exp(score - peak)`, and a mass is a sum of weights. A count is a sum of likelihoods relative
    to the best-fitting item, so with exact answers it is a number of items.

    Attributes:
        user, turn, chain_length: int32 of shape (n,). `chain_length` counts the links of the turn so far.
        answers: The accepted, rejected and skipped attributes, shape (n, 3, longest list).
        items, item_scores: Shape (n, depth).
        attributes: Shape (n, shortlist length).
        attribute_statistics: `COUNT`, `MASS`, `SCORE` and `GAIN`, shape (n, shortlist length, 4).
        totals: `COUNT`, `MASS`, `MOMENT` and `PEAK` of all the candidates, shape (n, 4).
    """

    user: np.ndarray
    turn: np.ndarray
    chain_length: np.ndarray
    answers: np.ndarray
    items: np.ndarray
    item_scores: np.ndarray
    attributes: np.ndarray
    attribute_statistics: np.ndarray
    totals: np.ndarray

    def take(self, rows: Any) -> CandidateSummary:
        return CandidateSummary(*(field[rows] for field in self))

    @property
    def n_items(self) -> np.ndarray:
        return self.totals[:, COUNT]


@float_kernel
def compute_weight(score: float, peak: float) -> float:
    return np.exp(max(float32(score) - float32(peak), float32(MIN_EXPONENT)))


@float_kernel
def _sum_by_attribute(
    index: CatalogueIndex, items: np.ndarray, counts: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Write each attribute's count and mass among `items` to `sums`, of shape (n_attributes, 2)."""
    flat = sums.reshape(sums.size)
    flat[:] = 0
    starts = index.item_starts
    for position in range(len(items)):
        item = np.uint64(items[position])
        count = counts[position]
        weight = weights[position]
        for edge in range(starts[item], starts[item + np.uint64(1)]):
            cell = np.uint64(2) * index.item_attributes[np.uint64(edge)]
            flat[cell] += count
            flat[cell + np.uint64(1)] += weight


@float_kernel
def _select_attributes(
    sums: np.ndarray,
    total: float,
    ranking: int,
    attribute_vectors: np.ndarray,
    query: np.ndarray,
    shortlist: np.ndarray,
) -> None:
    best_scores = np.empty(len(shortlist), np.float32)
    best_scores[:] = MIN_SCORE
    column = COUNT if ranking == BY_ENTROPY else MASS
    for attribute in range(len(sums)):
        if ranking == BY_SCORE:
            score = compute_dot_product(attribute_vectors, attribute, query) if sums[attribute, COUNT] else MIN_SCORE
        else:
            score = min(sums[attribute, column], total - sums[attribute, column])  # entropy rises with the smaller side
        if score > best_scores[-1] and sums[attribute, COUNT]:
            insert_top_k(shortlist, best_scores, attribute, float32(score))


@float_kernel
def fill_summary(
    index: CatalogueIndex,
    layout: StateLayout,
    rows: np.ndarray,
    batch: Candidates,
    queries: np.ndarray,
    attribute_vectors: np.ndarray,
    ranking: int,
    shift_scores: bool,
    included: np.ndarray,
    summary: CandidateSummary,
) -> None:
    """Fill the items, attributes and statistics of `summary` from the posteriors `batch` of the states `rows`.

    Args:
        queries: What attribute vectors are multiplied by, float32 of shape (n, dimensions).
        ranking: An index of `RANKINGS`. With `BY_GAIN`, `summary.attributes` is already filled.
        shift_scores: Whether to make the best score 0, for a prior whose logits have no fixed level.
        included: For each state, an attribute that must be on its shortlist, or -1.
    """
    sums = np.empty((index.n_attributes, 2), np.float32)
    for row in range(len(rows)):
        start = np.uint64(batch.starts[row])
        items = batch.items[batch.starts[row] : batch.starts[row + 1]]
        scores = np.empty(len(items), np.float32)
        best_items = summary.items[row]
        best_scores = summary.item_scores[row]
        for position in range(np.uint64(len(items))):
            scores[position] = batch.logits[start + position] + batch.log_likelihoods[start + position]
            if scores[position] > best_scores[-1]:
                insert_top_k(best_items, best_scores, items[position], scores[position])

        peak = best_scores[0]
        counts = np.empty(len(items), np.float32)
        weights = np.empty(len(items), np.float32)
        count = mass = moment = 0.0
        for position in range(np.uint64(len(items))):
            counts[position] = batch.importance_weights[start + position]
            weights[position] = counts[position] * compute_weight(scores[position], peak)
            if batch.log_likelihoods[start + position]:
                counts[position] *= compute_weight(batch.log_likelihoods[start + position], float32(0))
            count += counts[position]
            mass += weights[position]
            moment += np.float64(weights[position]) * max(scores[position] - peak, float32(MIN_EXPONENT))
        shift = peak if shift_scores else float32(0)
        for rank in range(min(len(best_scores), len(items))):
            best_scores[rank] -= shift
        totals = summary.totals[row]
        totals[COUNT] = count
        totals[MASS] = mass
        totals[MOMENT] = moment
        totals[PEAK] = peak - shift

        total = float32(count if ranking == BY_ENTROPY else mass)
        if ranking == BY_WEIGHTED_ENTROPY:
            total = float32(0)
            for position in range(len(items)):
                weights[position] = 1 / (1 + np.exp(shift - scores[position]))
                total += weights[position]
        _sum_by_attribute(index, items, counts, weights, sums)
        shortlist = summary.attributes[row]
        if ranking != BY_GAIN:
            candidates.clear_answered(layout, rows[row], sums[:, COUNT])
            _select_attributes(sums, total, ranking, attribute_vectors, queries[row], shortlist)
        if included[row] >= 0:
            rank = 0
            while rank < len(shortlist) - 1 and shortlist[rank] >= 0 and shortlist[rank] != included[row]:
                rank += 1
            if shortlist[rank] != included[row]:
                shortlist[rank] = included[row]
                summary.attribute_statistics[row, rank, GAIN] = NO_GAIN
        for rank in range(len(shortlist)):
            attribute = shortlist[rank]
            if attribute >= 0:
                statistics = summary.attribute_statistics[row, rank]
                statistics[COUNT] = sums[attribute, COUNT]
                statistics[MASS] = sums[attribute, MASS] * (mass / total if ranking == BY_WEIGHTED_ENTROPY else 1)
                statistics[SCORE] = compute_dot_product(attribute_vectors, attribute, queries[row])


@kernel
def remove_items(index: CatalogueIndex, summary: CandidateSummary, ranks: np.ndarray) -> None:
    """Update `summary` in place for the rejection of each state's item at `ranks`. No other score changes."""
    for row in range(len(ranks)):
        items = summary.items[row]
        scores = summary.item_scores[row]
        totals = summary.totals[row]
        item = items[ranks[row]]
        score = scores[ranks[row]]
        for rank in range(ranks[row], len(items) - 1):
            items[rank] = items[rank + 1]
            scores[rank] = scores[rank + 1]
        items[-1] = -1
        scores[-1] = MIN_SCORE
        weight = compute_weight(score, float32(totals[PEAK]))
        totals[COUNT] = max(totals[COUNT] - 1, 1) if items[0] >= 0 else 0
        totals[MASS] = max(totals[MASS] - weight, compute_weight(scores[0], float32(totals[PEAK])))
        totals[MOMENT] -= np.float64(weight) * (score - totals[PEAK])
        shortlist = summary.attributes[row]
        statistics = summary.attribute_statistics[row]
        kept = 0
        for rank in range(len(shortlist)):
            if shortlist[rank] >= 0 and candidates.has_attribute(index, item, shortlist[rank]):
                statistics[rank, COUNT] -= 1
                statistics[rank, MASS] -= weight
            if shortlist[rank] >= 0 and statistics[rank, COUNT] > 0:
                shortlist[kept] = shortlist[rank]
                for column in range(statistics.shape[1]):
                    statistics[kept, column] = statistics[rank, column]
                kept += 1
        shortlist[kept:] = -1

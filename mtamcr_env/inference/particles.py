"""Particles: a posterior reduced to a few hundred weighted items, on which questions are selected."""

from typing import NamedTuple

import numpy as np

from mtamcr_env.compiled import float_kernel, insert_top_k, int64, kernel, noalloc_kernel
from mtamcr_env.data.catalogue import CatalogueIndex
from mtamcr_env.inference.posterior import Candidates
from mtamcr_env.rules import candidates
from mtamcr_env.rules.settings import StateLayout

MIN_EXPONENT = -30.0  # keeps weights clear of float32's slow subnormal range


class Particles(NamedTuple):
    """n weighted items, with their unasked attributes renumbered from 0 as questions.

    Attributes:
        items: uint32 of shape (n,).
        mass: float64 of shape (n,): each item's probability times its importance weight.
        importance_weights: float64 of shape (n,): how many items each particle represents.
        starts, questions: uint32. Particle i has the questions `questions[starts[i]:starts[i + 1]]`.
        attributes: int64: the attribute of each question.
    """

    items: np.ndarray
    mass: np.ndarray
    importance_weights: np.ndarray
    starts: np.ndarray
    questions: np.ndarray
    attributes: np.ndarray


@float_kernel
def sample_systematic(weights: np.ndarray, count: int, offset: float) -> tuple[np.ndarray, np.ndarray]:
    """Systematic sampling, with inclusion probabilities proportional to `weights` and at most 1.

    Args:
        weights: Non-negative float64 of shape (n,).
        count: The largest sample size.
        offset: The start of the sampling grid, in [0, 1).

    Returns:
        The increasing sampled positions, and the inclusion probability of each.
    """
    threshold = 0.0
    if len(weights) > count:
        for position in range(len(weights)):
            threshold += weights[position]
        threshold /= count
        previous_count = 0
        while True:
            certain_count = 0
            remainder = 0.0
            for position in range(len(weights)):
                certain_count += weights[position] >= threshold
                remainder += weights[position] if weights[position] < threshold else 0.0
            if certain_count <= previous_count or certain_count >= count or remainder <= 0:
                break
            threshold = remainder / (count - certain_count)
            previous_count = certain_count
    positions = np.empty(count, np.int64)
    probabilities = np.empty(count)
    size = 0
    cumulative = offset
    for position in range(len(weights)):
        if weights[position] <= 0 or size == count:
            continue
        probability = 1.0
        if weights[position] < threshold:
            probability = weights[position] / threshold
            cumulative += probability
            if cumulative < 1:
                continue
            cumulative -= 1
        positions[size] = position
        probabilities[size] = probability
        size += 1
    return positions[:size], probabilities[:size]


@kernel
def sample_with_leaders(weights: np.ndarray, leader_count: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `leader_count` largest of float64 `weights`, best first, then a systematic sample of the others.

    Returns:
        At most `count` positions, and the importance weight of each.
    """
    leader_count = min(leader_count, len(weights))
    positions = np.empty(count, np.int64)
    importance_weights = np.empty(count)
    leaders = positions[:leader_count]
    leader_weights = np.empty(leader_count)
    leader_weights[:] = -1.0
    threshold = -1.0
    for position in range(len(weights)):
        if weights[position] > threshold:
            insert_top_k(leaders, leader_weights, position, weights[position])
            threshold = leader_weights[-1]
    others = weights.copy()
    for rank in range(leader_count):
        others[leaders[rank]] = 0
        importance_weights[rank] = 1
    sampled, probabilities = sample_systematic(others, count - leader_count, 0.5)
    for rank in range(len(sampled)):
        positions[leader_count + rank] = sampled[rank]
        importance_weights[leader_count + rank] = 1 / probabilities[rank]
    size = leader_count + len(sampled)
    return positions[:size], importance_weights[:size]


@kernel
def build_particles(
    index: CatalogueIndex,
    layout: StateLayout,
    row: np.ndarray,
    items: np.ndarray,
    mass: np.ndarray,
    importance_weights: np.ndarray,
) -> Particles:
    """`Particles` of the given fields, with the attributes that `row` has not answered as their questions."""
    question_numbers = np.empty(index.n_attributes, np.int32)  # counted from 1; 0 if answered; -1 if not seen yet
    question_numbers[:] = -1
    candidates.clear_answered(layout, row, question_numbers)
    capacity = 0
    for item in items:
        capacity += int64(index.item_starts[item + 1]) - int64(index.item_starts[item])
    starts = np.empty(len(items) + 1, np.uint32)
    questions = np.empty(capacity, np.uint32)
    attributes = np.empty(capacity, np.int64)
    question_count = 0
    edge_count = 0
    starts[0] = 0
    for particle in range(len(items)):
        item = items[particle]
        for edge in range(index.item_starts[item], index.item_starts[item + 1]):
            attribute = index.item_attributes[np.uint64(edge)]
            if question_numbers[attribute] < 0:
                attributes[question_count] = attribute
                question_count += 1
                question_numbers[attribute] = question_count
            if question_numbers[attribute]:
                questions[edge_count] = question_numbers[attribute] - 1
                edge_count += 1
        starts[particle + 1] = edge_count
    return Particles(items, mass, importance_weights, starts, questions, attributes[:question_count])


def draw_particles(
    index: CatalogueIndex,
    layout: StateLayout,
    row: np.ndarray,
    items: np.ndarray,
    item_probabilities: np.ndarray,
    count: int,
) -> Particles:
    """At most `count` particles of a `Belief`, likeliest first. The first `max_items` are exactly the best list."""
    positions, importance_weights = sample_with_leaders(item_probabilities, layout.max_items, count)
    probabilities = item_probabilities[positions]
    order = np.argsort(-probabilities, kind="stable")
    mass = probabilities * importance_weights
    return build_particles(index, layout, row, items[positions[order]], mass[order], importance_weights[order])


@noalloc_kernel
def has_question(particles: Particles, particle: int, question: int) -> bool:
    found = False
    for edge in range(np.uint64(particles.starts[particle]), np.uint64(particles.starts[particle + 1])):
        found |= particles.questions[edge] == question
    return found


@float_kernel
def _compute_exponents(batch: Candidates) -> np.ndarray:
    exponents = np.empty(len(batch.items), np.float32)
    for row in range(len(batch.starts) - 1):
        entries = range(np.uint64(batch.starts[row]), np.uint64(batch.starts[row + 1]))
        peak = np.float32(-np.inf)
        for entry in entries:
            exponents[entry] = batch.logits[entry] + batch.log_likelihoods[entry]
            peak = max(peak, exponents[entry])
        for entry in entries:
            exponents[entry] = max(exponents[entry] - peak, np.float32(MIN_EXPONENT))
    return exponents


def compute_weights(batch: Candidates) -> np.ndarray:
    """Each entry's probability relative to the likeliest item of its conversation, as float64."""
    exponents = _compute_exponents(batch)
    return np.exp(exponents, out=exponents).astype(np.float64)


@kernel
def _sample_entries(
    starts: np.ndarray, weights: np.ndarray, leader_count: int, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sample_starts = np.empty(len(starts), np.int64)
    entries = np.empty((len(starts) - 1) * count, np.int64)
    importance_weights = np.empty(len(entries), np.float32)
    size = 0
    sample_starts[0] = 0
    for row in range(len(starts) - 1):
        positions, importance = sample_with_leaders(weights[starts[row] : starts[row + 1]], leader_count, count)
        for rank in range(len(positions)):
            entries[size] = starts[row] + positions[rank]
            importance_weights[size] = importance[rank]
            size += 1
        sample_starts[row + 1] = size
    return sample_starts, entries[:size], importance_weights[:size]


def sample_candidates(batch: Candidates, leader_count: int, count: int) -> Candidates:
    """At most `count` entries for each conversation: its `leader_count` likeliest items, and a sample of the rest."""
    starts, entries, importance_weights = _sample_entries(batch.starts, compute_weights(batch), leader_count, count)
    return Candidates(
        starts, batch.items[entries], batch.logits[entries], batch.log_likelihoods[entries], importance_weights
    )

"""Question selection: chains of questions that maximise the information in their joint answer."""

from typing import TYPE_CHECKING

import numpy as np

from mtamcr_env.compiled import float_kernel, insert_top_k, int64, noalloc_kernel
from mtamcr_env.data.catalogue import CatalogueIndex
from mtamcr_env.inference.answer_model import ANSWERED, FALSE_YES, TRUE_YES, AnswerModel
from mtamcr_env.inference.particles import (
    Particles,
    build_particles,
    compute_weights,
    has_question,
    sample_systematic,
)
from mtamcr_env.inference.posterior import Candidates
from mtamcr_env.rules.settings import StateLayout

if TYPE_CHECKING:
    from mtamcr_env.conversations import Conversations

MIN_GAIN = 1e-9
MAX_OUTCOMES = 16  # joint answers that a chain keeps apart; more are sampled down
TABLE_STEPS = 1024
_SHARES = np.clip(np.arange(TABLE_STEPS + 2) / TABLE_STEPS, 1e-300, 1)
_ENTROPY_TABLE = -_SHARES * np.log(_SHARES) - (1 - _SHARES) * np.log(np.maximum(1 - _SHARES, 1e-300))


@noalloc_kernel
def compute_entropy(probability: float) -> float:
    """The entropy of a yes/no answer in nats, interpolated from a table to within 4e-4."""
    scaled = min(max(probability, 0.0), 1.0) * TABLE_STEPS
    step = np.uint32(scaled)
    return _ENTROPY_TABLE[step] + (scaled - step) * (_ENTROPY_TABLE[step + 1] - _ENTROPY_TABLE[step])


@float_kernel
def _select_best_question(gains: np.ndarray, min_gain: float, rank: int) -> int:
    """The question with the `rank`th largest gain, from 0, or -1 if that is at most `min_gain`. Overwrites `gains`."""
    best = -1
    for _ in range(rank + 1):
        best = -1
        best_gain = min_gain
        for question in range(len(gains)):
            if gains[question] > best_gain:
                best = question
                best_gain = gains[question]
        if best >= 0:
            gains[best] = 0
    return best


@float_kernel
def compute_gains(particles: Particles, joint: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The mutual information, in nats, between the target and each question's answer, given the chain so far.

    Args:
        joint: P(the chain's answers, particle), float64 of shape (outcomes, particles).
        rates: `AnswerModel.rates`.
    """
    starts = particles.starts
    questions = particles.questions
    gains = np.zeros(len(particles.attributes))
    holder_mass = np.zeros(len(particles.attributes))
    for outcome in range(len(joint)):
        total = 0.0
        for particle in range(joint.shape[1]):
            mass = joint[outcome, particle]
            if mass > 0:
                total += mass
                for edge in range(starts[particle], starts[particle + 1]):
                    holder_mass[questions[np.uint64(edge)]] += mass
        rate_row = -1
        false_yes = true_yes = false_entropy = true_entropy = scale = 0.0
        for question in range(len(gains)):
            if holder_mass[question] > 0:
                if rate_row != min(particles.attributes[question], len(rates) - 1):
                    rate_row = min(particles.attributes[question], len(rates) - 1)
                    false_yes = rates[rate_row, FALSE_YES]
                    true_yes = rates[rate_row, TRUE_YES]
                    false_entropy = compute_entropy(false_yes)
                    true_entropy = compute_entropy(true_yes)
                    scale = total * rates[rate_row, ANSWERED]
                share = holder_mass[question] / total
                noise = false_entropy + (true_entropy - false_entropy) * share
                gains[question] += scale * (compute_entropy(false_yes + (true_yes - false_yes) * share) - noise)
                holder_mass[question] = 0
    return gains


@float_kernel
def split_outcomes(particles: Particles, joint: np.ndarray, rates: np.ndarray, question: int) -> np.ndarray:
    """`joint` after one more `question`: each outcome becomes a yes and a no, up to `MAX_OUTCOMES` in all."""
    rate_row = min(particles.attributes[question], len(rates) - 1)
    split = np.empty((2 * len(joint), joint.shape[1]))
    totals = np.zeros(len(split))
    for particle in range(joint.shape[1]):
        yes = rates[rate_row, TRUE_YES if has_question(particles, particle, question) else FALSE_YES]
        for outcome in range(len(joint)):
            split[2 * outcome, particle] = joint[outcome, particle] * yes
            split[2 * outcome + 1, particle] = joint[outcome, particle] * (1 - yes)
            totals[2 * outcome] += split[2 * outcome, particle]
            totals[2 * outcome + 1] += split[2 * outcome + 1, particle]
    kept, probabilities = sample_systematic(totals, int64(MAX_OUTCOMES), 0.5)
    for outcome in range(len(kept)):
        for particle in range(joint.shape[1]):
            split[outcome, particle] = split[kept[outcome], particle] / probabilities[outcome]
    return split[: len(kept)]


@float_kernel
def select_chain(
    particles: Particles, length: int, rates: np.ndarray, first_rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `length` questions, each adding the most information to those before it.

    Args:
        rates: `AnswerModel.rates`.
        first_rank: The first question is the one with this rank by gain, from 0.

    Returns:
        The questions, and P(their answers, particle) of shape (outcomes, particles).
    """
    joint = particles.mass.reshape(1, len(particles.mass))
    chain = np.empty(length, np.int64)
    link_count = 0
    while link_count < length:
        gains = compute_gains(particles, joint, rates)
        for link in range(link_count):
            gains[chain[link]] = 0
        best = _select_best_question(gains, MIN_GAIN, 0 if link_count else first_rank)
        if best < 0:
            break
        chain[link_count] = best
        link_count += 1
        joint = split_outcomes(particles, joint, rates, best)
    return chain[:link_count], joint


@float_kernel
def _rank_questions(
    index: CatalogueIndex,
    layout: StateLayout,
    rows: np.ndarray,
    sample: Candidates,
    weights: np.ndarray,
    rates: np.ndarray,
    chains: np.ndarray,
    attributes: np.ndarray,
    gains: np.ndarray,
) -> None:
    for row in range(len(rows)):
        start = sample.starts[row]
        stop = sample.starts[row + 1]
        mass = np.empty(stop - start)
        total = 0.0
        for particle in range(len(mass)):
            mass[particle] = weights[start + particle] * sample.importance_weights[start + particle]
            total += mass[particle]
        for particle in range(len(mass)):
            mass[particle] /= total
        particles = build_particles(index, layout, rows[row], sample.items[start:stop], mass, mass)
        joint = mass.reshape(1, len(mass))
        asked = np.zeros(len(particles.attributes), np.bool_)
        for link in range(chains.shape[1]):
            for question in range(len(asked)):
                if particles.attributes[question] == chains[row, link]:
                    asked[question] = True
                    joint = split_outcomes(particles, joint, rates, question)
        question_gains = compute_gains(particles, joint, rates)
        best_attributes = attributes[row]
        best_gains = gains[row]
        for question in range(len(asked)):
            if question_gains[question] > best_gains[-1] and not asked[question]:
                insert_top_k(best_attributes, best_gains, particles.attributes[question], question_gains[question])


def rank_questions(
    conversations: Conversations, sample: Candidates, answer_model: AnswerModel, chains: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` attributes that add the most information to each conversation's chain.

    Args:
        conversations: n states at the start of a turn.
        sample: Their posteriors, from `sample_candidates`.
        answer_model: How the questions will be answered.
        chains: The attributes that each turn already holds, shape (n, links), padded with -1.

    Returns:
        The attributes, best first and padded with -1, and their gains in bits. Both have shape (n, count).
    """
    attributes = np.full((len(conversations), count), -1, np.int64)
    gains = np.full(attributes.shape, MIN_GAIN)
    _rank_questions(
        conversations.catalogue.index,
        conversations.rules.layout,
        conversations.rows,
        sample,
        compute_weights(sample),
        answer_model.rates,
        np.array(chains, np.int64, order="C"),
        attributes,
        gains,
    )
    return attributes, gains / np.log(2)


def select_chains(conversations: Conversations, sample: Candidates, answer_model: AnswerModel) -> np.ndarray:
    """The greedy chain of each conversation: attributes of shape (n, max_attributes), padded with -1."""
    chains = np.full((len(conversations), conversations.rules.max_attributes), -1, np.int64)
    for link in range(chains.shape[1]):
        chains[:, link] = rank_questions(conversations, sample, answer_model, chains[:, :link], 1)[0][:, 0]
    return chains

"""The information in the answer to a question about one type."""

import numpy as np

from mtamcr_env.compiled import float_kernel, insert_top_k
from mtamcr_env.inference.answer_model import ANSWERED, FALSE_YES, TRUE_YES
from mtamcr_env.inference.questions import compute_entropy

MIN_VALUE_PROBABILITY = 0.01  # a less likely value is left to "another"


@float_kernel
def compute_choice_gain(signatures: np.ndarray, mass: np.ndarray, choice_count: int, rates: np.ndarray) -> float:
    """The mutual information, in nats, between the target and the set of ticked choices.

    Args:
        signatures: int64 of shape (n,). Bit i says that the particle meets choice i; 0 means "another".
        mass: The probability of each particle, float64 of shape (n,), with sum 1.
        choice_count: The number of choices, without "another".
        rates: One row of `AnswerModel.rates`. Each choice is ticked independently.
    """
    false_yes = rates[FALSE_YES]
    true_yes = rates[TRUE_YES]
    outcomes = np.zeros(2 << choice_count)
    for particle in range(len(mass)):
        outcomes[signatures[particle] if signatures[particle] else 1 << choice_count] += mass[particle]
    gain = 0.0
    for choice in range(choice_count + 1):
        bit = 1 << choice
        marginal = 0.0
        for outcome in range(len(outcomes)):
            if outcome & bit:
                has = outcomes[outcome]
                lacks = outcomes[outcome ^ bit]
                marginal += has
                outcomes[outcome] = has * true_yes + lacks * false_yes
                outcomes[outcome ^ bit] = has * (1 - true_yes) + lacks * (1 - false_yes)
        gain -= marginal * compute_entropy(true_yes) + (1 - marginal) * compute_entropy(false_yes)
    for probability in outcomes:
        if probability > 0:
            gain -= probability * np.log(probability)
    return gain * rates[ANSWERED]


@float_kernel
def select_values(
    starts: np.ndarray,
    attributes: np.ndarray,
    attribute_types: np.ndarray,
    askable: np.ndarray,
    rows: np.ndarray,
    mass: np.ndarray,
    rates: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """Write the most informative values of every type to `values`, and return the gain of asking for them.

    A gain is scaled by the probability that the target has the type at all, since otherwise the question is
    irrelevant to the shopper.

    Args:
        starts, attributes: The CSR arrays of the variants' attributes.
        attribute_types: int64 of shape (n_attributes,).
        askable: bool of shape (n_attributes,).
        rows, mass: The variant and the probability of each particle, of shape (n,).
        rates: `AnswerModel.rates` by type, of shape (n_types, 3).
        values: The output, int64 of shape (n_types, max_values), filled with -1 by the caller.

    Returns:
        The gains in nats, float64 of shape (n_types,).
    """
    marginals = np.zeros(len(askable))
    coverage = np.zeros(len(values))
    last_particle = np.full(len(values), -1)
    for particle in range(len(rows)):
        for edge in range(starts[rows[particle]], starts[rows[particle] + 1]):
            marginals[attributes[edge]] += mass[particle]
            type_id = attribute_types[attributes[edge]]
            if last_particle[type_id] != particle:
                last_particle[type_id] = particle
                coverage[type_id] += mass[particle]
    entropies = np.zeros(values.shape)
    for attribute in range(len(askable)):
        if askable[attribute] and MIN_VALUE_PROBABILITY <= marginals[attribute] <= 1 - MIN_VALUE_PROBABILITY:
            type_id = attribute_types[attribute]
            entropy = compute_entropy(marginals[attribute])
            if entropy > entropies[type_id, -1]:
                insert_top_k(values[type_id], entropies[type_id], attribute, entropy)
    bits = np.zeros(len(askable), np.int64)
    counts = np.zeros(len(values), np.int64)
    for type_id in range(len(values)):
        for attribute in values[type_id]:
            if attribute >= 0:
                bits[attribute] = 1 << counts[type_id]
                counts[type_id] += 1
    signatures = np.zeros((len(values), len(rows)), np.int64)
    for particle in range(len(rows)):
        for edge in range(starts[rows[particle]], starts[rows[particle] + 1]):
            signatures[attribute_types[attributes[edge]], particle] |= bits[attributes[edge]]
    gains = np.zeros(len(values))
    for type_id in range(len(values)):
        if counts[type_id]:
            gain = compute_choice_gain(signatures[type_id], mass, counts[type_id], rates[type_id])
            gains[type_id] = coverage[type_id] * gain
    return gains

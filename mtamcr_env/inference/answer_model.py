"""The likelihood of an answer, given whether the target has the attribute."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mtamcr_env.errors import MtamcrError, check_range
from mtamcr_env.rules.settings import ACCEPTED, REJECTED, SKIPPED

LACKS, HAS = 0, 1  # the second axis of `AnswerModel.probabilities`
ANSWER_COUNT = 3
# A group's counts are smoothed with this many answers at the rates of all groups.
SMOOTHING_ANSWERS = 200
CERTAIN = 1000.0  # a finite log ratio, so that items still rank by their contradictions when none fits
FALSE_YES, TRUE_YES, ANSWERED = range(3)  # the columns of `AnswerModel.rates`


@dataclass(frozen=True, eq=False)
class AnswerModel:
    """For each attribute, the probability of each answer, given that the target lacks it or has it.

    Attributes:
        probabilities: float64 of shape (n_attributes, 2, 3), or (1, 2, 3) if all attributes are alike. The second
            axis is `LACKS`, `HAS`; the third is `ACCEPTED`, `REJECTED`, `SKIPPED` and sums to 1.
    """

    probabilities: np.ndarray

    def __post_init__(self) -> None:
        probabilities = np.array(self.probabilities, np.float64, order="C")
        if probabilities.shape[1:] != (2, ANSWER_COUNT) or not len(probabilities):
            raise MtamcrError(f"probabilities must have shape (n_attributes, 2, 3), not {probabilities.shape}.")
        if not (probabilities >= 0).all() or not np.allclose(probabilities.sum(axis=2), 1):
            raise MtamcrError("probabilities must be non-negative, and sum to 1 over the three answers.")
        object.__setattr__(self, "probabilities", probabilities)

    @classmethod
    def from_rates(cls, false_no: float = 0.0, false_yes: float = 0.0, skip: float = 0.0) -> Self:
        """The same rates for every attribute. With no arguments, the exact model.

        Args:
            false_no: Among answered questions, the probability of no for an attribute that the target has.
            false_yes: Among answered questions, the probability of yes for an attribute that the target lacks.
            skip: The probability that a question is skipped.
        """
        for name, rate in (("false_no", false_no), ("false_yes", false_yes), ("skip", skip)):
            check_range(name, rate, 0, 1)
        answered = np.array([[false_yes, 1 - false_yes], [1 - false_no, false_no]]) * (1 - skip)
        return cls(np.column_stack([answered, [skip, skip]])[None])

    @classmethod
    def fit(cls, groups: ArrayLike, attributes: ArrayLike, truth: ArrayLike, answers: ArrayLike) -> Self:
        """Estimate the rates of each group of attributes from answers whose target is known.

        An answer that never occurs gets probability 0, so a truthful user gives the exact model.

        Args:
            groups: The group of each attribute of the catalogue, such as its type; integers from 0.
            attributes: The attribute of each question.
            truth: Whether the target has that attribute.
            answers: `ACCEPTED`, `REJECTED` or `SKIPPED` for each question.
        """
        groups = np.asarray(groups)
        counts = np.zeros((groups.max(initial=0) + 1, 2, ANSWER_COUNT))
        np.add.at(counts, (groups[np.asarray(attributes, int)], np.asarray(truth, int), np.asarray(answers, int)), 1)
        pooled = counts.sum(axis=0) + EXACT.probabilities[0]
        counts += SMOOTHING_ANSWERS * pooled / pooled.sum(axis=1, keepdims=True)
        return cls((counts / counts.sum(axis=2, keepdims=True))[groups])

    @cached_property
    def is_exact(self) -> bool:
        """Whether no answer is ever wrong."""
        return not (self.probabilities[:, HAS, REJECTED].any() or self.probabilities[:, LACKS, ACCEPTED].any())

    @cached_property
    def log_ratios(self) -> np.ndarray:
        """log P(answer | has) - log P(answer | lacks), shape (len(probabilities), 3); ±`CERTAIN` for a proof."""
        logarithms = np.log(np.maximum(self.probabilities, 1e-300))
        ratios = logarithms[:, HAS] - logarithms[:, LACKS]
        ratios[:, SKIPPED] *= not self.is_exact
        return np.where(np.abs(ratios) > 100, np.sign(ratios) * CERTAIN, ratios).astype(np.float32)

    @cached_property
    def rates(self) -> np.ndarray:
        """P(yes | lacks, answered), P(yes | has, answered) and P(answered), shape (len(probabilities), 3)."""
        answered = 1 - self.probabilities[:, :, SKIPPED]
        return np.column_stack(
            [self.probabilities[:, :, ACCEPTED] / np.maximum(answered, 1e-12), answered.mean(axis=1)]
        )

    def check_size(self, attribute_count: int) -> None:
        """Raise `MtamcrError` unless the model fits a catalogue with `attribute_count` attributes."""
        if len(self.probabilities) not in (1, attribute_count):
            raise MtamcrError(
                f"The answer model has {len(self.probabilities):,} attributes; the catalogue has {attribute_count:,}."
            )

    def compute_yes_probabilities(self, attributes: ArrayLike, marginals: ArrayLike) -> np.ndarray:
        """The probability of yes to each of `attributes`, given the probabilities that the target has them."""
        rates = self.probabilities[np.minimum(attributes, len(self.probabilities) - 1), :, ACCEPTED]
        return rates[..., LACKS] + (rates[..., HAS] - rates[..., LACKS]) * np.asarray(marginals)


EXACT = AnswerModel.from_rates()
# The default of a chat: people leave a true attribute unticked far more often than they tick a false one.
TOLERANT = AnswerModel.from_rates(false_no=0.15, false_yes=0.02)

"""95% intervals that allow for both sources of variance: the conversations drawn, and the seeds trained.

Every seed plays the same conversations, so more seeds are not more conversations. The variance of a mean is that of
a crossed random-effects design, and its degrees of freedom are Satterthwaite's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from mtamcr_env.metrics import Estimate, Results

METHOD = (
    "Brackets hold 95% intervals, and differences are paired conversation by conversation. With several seeds, a "
    "figure is their mean and its interval includes the spread between them. In a difference, a side with one seed "
    "is taken to vary between seeds as much as the other side does. Where there is only one seed throughout, the "
    "interval covers the choice of conversations alone, and another training could fall outside it."
)


class Difference(NamedTuple):
    estimate: Estimate
    p_value: float  # two-sided


def _stack_seeds(seeds: Sequence[Results], metric: str) -> np.ndarray:
    return np.array([results.values(metric) for results in seeds])


def _run_t_test(values: np.ndarray, sides: Sequence[np.ndarray], pseudocount: float = 0) -> Difference:
    """`values` has one number a conversation, made from the seed means of `sides` (each seeds by conversations)."""
    mean = float(values.mean())
    count = len(values)
    if count < 2:
        return Difference(Estimate(mean, -np.inf, np.inf), 1.0)
    variance = values.var(ddof=1) / count + pseudocount / count**2
    variance_denominator = variance**2 / (count - 1)
    single_seed_count = sum(len(side) == 1 for side in sides)
    for side in (side for side in sides if len(side) > 1):
        weight = 1 / len(side) + single_seed_count
        seed_variance = side.mean(axis=1).var(ddof=1)
        # The part of it that is noise in single conversations, which `values` already carries.
        residual_variance = (side - side.mean(axis=0)).var(axis=1, ddof=1).sum() / (len(side) - 1) / count
        variance += weight * max(seed_variance - residual_variance, 0)
        variance_denominator += (weight * seed_variance) ** 2 / (len(side) - 1) * (seed_variance > residual_variance)
    if variance < 1e-24:
        return Difference(Estimate(mean, mean, mean), float(abs(mean) < 1e-12))
    degrees_of_freedom = max(
        variance**2 / variance_denominator, min((len(side) - 1 for side in sides if len(side) > 1), default=1)
    )
    margin = float(stdtrit(degrees_of_freedom, 0.975) * np.sqrt(variance))
    p_value = float(2 * stdtr(degrees_of_freedom, -abs(mean) / np.sqrt(variance)))
    return Difference(Estimate(mean, mean - margin, mean + margin), p_value)


def estimate_mean(seeds: Sequence[Results], metric: str) -> Estimate:
    if len(seeds) == 1:
        return seeds[0].estimate(metric)
    values = _stack_seeds(seeds, metric)
    mean, low, high = _run_t_test(values.mean(axis=0), [values]).estimate
    if metric == "sr":  # near 1 the sample variance says too little
        wilson = Estimate.of_share(values.mean(axis=0))
        low = max(min(low, wilson.low), 0)
        high = min(max(high, wilson.high), 1)
    return Estimate(mean, low, high)


def estimate_difference(minuend: Sequence[Results], subtrahend: Sequence[Results], metric: str) -> Difference:
    sides = _stack_seeds(minuend, metric), _stack_seeds(subtrahend, metric)
    # As Agresti and Min do, count half a disagreement each way, or four conversations would settle a claim on SR.
    return _run_t_test(sides[0].mean(axis=0) - sides[1].mean(axis=0), sides, pseudocount=metric == "sr")


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment of `p_values` for multiple testing."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()

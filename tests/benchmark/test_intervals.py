import numpy as np
import pytest
from scipy import stats

from mtamcr_bench.report.intervals import adjust_holm, estimate_difference, estimate_mean
from mtamcr_env import Results


def make_results(turns):
    return Results(np.asarray(turns), np.ones(len(turns), int), 15)


def make_results_with_failures(failures, count=4000):
    return Results(np.full(count, 15), (np.arange(count) >= failures).astype(int), 15)


def test_one_seed_a_side_is_the_paired_t_test():
    first, second = np.random.default_rng(0).integers(1, 16, (2, 40))
    actual = estimate_difference([make_results(first)], [make_results(second)], "at")
    expected = stats.ttest_rel(first, second)
    assert actual.p_value == pytest.approx(expected.pvalue)
    assert actual.estimate[1:] == pytest.approx(tuple(expected.confidence_interval()))


def test_repeating_a_seed_adds_no_confidence():
    results = make_results(np.random.default_rng(0).integers(1, 16, 2000))
    assert estimate_mean([results] * 5, "at") == pytest.approx(estimate_mean([results], "at"), abs=1e-3)
    assert estimate_mean([make_results_with_failures(0)] * 3, "sr") == estimate_mean(
        [make_results_with_failures(0)], "sr"
    )


def test_seeds_that_differ_throughout_give_the_t_interval_of_their_means():
    actual = estimate_mean([make_results([turns] * 50) for turns in (4, 5, 9)], "at")
    assert actual[1:] == pytest.approx(tuple(stats.ttest_1samp([4, 5, 9], 0).confidence_interval()))


@pytest.mark.parametrize("seed_spread", [0, 0.1, 1])
@pytest.mark.parametrize("other_seeds", [1, 3])
def test_equal_agents_are_seldom_told_apart(seed_spread, other_seeds):
    random = np.random.default_rng(1)
    false_positive_count = 0
    for _ in range(600):
        shape = (3 + other_seeds, 200)
        turns = random.normal(8, 2, 200) + random.normal(0, seed_spread, (shape[0], 1)) + random.normal(0, 1, shape)
        seeds = list(map(make_results, turns))
        false_positive_count += estimate_difference(seeds[:3], seeds[3:], "at").p_value < 0.05
    assert 0.01 < false_positive_count / 600 < 0.11


def test_a_few_conversations_settle_nothing_about_success():
    assert estimate_difference([make_results_with_failures(0)], [make_results_with_failures(4)], "sr").estimate.low < 0
    assert estimate_difference([make_results_with_failures(0)], [make_results_with_failures(9)], "sr").estimate.low > 0


def test_identical_agents_and_single_conversations_show_no_difference():
    assert estimate_difference([make_results([3, 4])], [make_results([3, 4])], "at") == ((0, 0, 0), 1)
    assert estimate_difference([make_results([3])], [make_results([9])], "at").p_value == 1


def test_holm():
    assert adjust_holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])

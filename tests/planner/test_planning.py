import numpy as np
import pytest
from agent_helpers import run_chat
from planner.exhaustive import build_small_case, compute_best_turns, compute_gap

from cochpl_agent.planner.lookahead import compute_hdcg_penalty
from cochpl_agent.planner.partition import allocate_workspace, partition_particles
from mtamcr_env import ASK, RECOMMEND, Rules
from mtamcr_env.inference.answer_model import EXACT
from mtamcr_env.inference.particles import draw_particles
from mtamcr_env.inference.questions import select_chain


def test_exhaustive_search_matches_a_case_worked_by_hand():
    # Listing one by one takes 2.5 turns, as does one question and then lists; two questions at once take 2.
    has, probabilities = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], bool), [0.25] * 4
    assert compute_best_turns(has, probabilities, Rules(1, 1)) == 2.5
    assert compute_best_turns(has, probabilities, Rules(2, 1)) == 2


@pytest.mark.parametrize(("k_p", "k_v"), [(1, 1), (2, 2), (3, 1)])
def test_within_five_percent_of_the_best_policy(k_p, k_v):
    for seed in range(100, 105):
        assert -1e-6 < compute_gap(seed, 10, 8, Rules(k_p, k_v, 30)) < 0.05


def test_the_penalty_is_the_weighted_loss_of_hdcg():
    # By turns left: a failure, a hit in the second turn, a hit in the first.
    hdcg = [[0, 0], [0.6309, 0.5 + 0.1309 * 0.6309], [1, 0.6309 + 0.3691 * 0.6309]]
    assert compute_hdcg_penalty(2, 2, 3.0) == pytest.approx(3 * (1 - np.array(hdcg)), abs=1e-3)


def test_a_weight_on_hdcg_brings_a_likely_list_forward():
    def first_option(hdcg_weight):
        planner = build_small_case(2, 200, 30, Rules(max_items=30), particles=128, hdcg_weight=hdcg_weight)[0]
        return planner.start(None, [0], "exact").propose().option

    assert (first_option(0), first_option(100)) == (ASK, RECOMMEND)


def test_partitioning_selects_the_chain_of_the_shared_selector():
    planner, has, _ = build_small_case(3, 80, 14, Rules())
    state = planner.start(None, [0]).state
    particles = draw_particles(state.catalogue.index, state.rules.layout, state.rows[0], *planner.belief(state), 128)
    workspace = allocate_workspace(particles, chain_length=4, depth=0)
    _, cell_count = partition_particles(particles, np.arange(80, dtype=np.uint32), particles.mass, 0, workspace, 0)
    chain = workspace.chain
    members = workspace.cells[0, :80]
    bounds = workspace.bounds[0, : cell_count + 1]
    assert chain.tolist() == select_chain(particles, 4, EXACT.rates, 0)[0].tolist()
    answers = has[particles.items[members]][:, particles.attributes[chain]]
    assert np.flatnonzero((answers[1:] != answers[:-1]).any(axis=1)).tolist() == (bounds[1:-1] - 1).tolist()


@pytest.mark.parametrize(("prune", "error_rate"), [(True, 0), (False, 0), (True, 0.2)])
def test_belief_and_explanation_follow_bayes_rule(prune, error_rate):
    planner, has, probabilities = build_small_case(1, 400, 14, Rules(prune_rejected=prune), error_rate=error_rate)
    chat = planner.start(None, [0])
    option, (first, second, _) = chat.propose()
    assert option == ASK
    chat.answer([first], skipped=[_])
    probabilities = (
        probabilities
        * np.where(has[:, first], 1 - error_rate, error_rate)
        * np.where(has[:, second], error_rate, 1 - error_rate)
    )
    probabilities /= probabilities.sum()
    items, found = planner.belief(chat.state)
    assert items.tolist() == np.flatnonzero(probabilities).tolist()
    assert found == pytest.approx(probabilities[items], rel=1e-4)
    (option, choices), why = chat.propose(), chat.explain()
    yes = probabilities @ np.where(has, 1 - error_rate, error_rate) if option == ASK else probabilities
    assert why.chances == pytest.approx(yes[choices], rel=1e-4)
    assert [probability for _, probability in why.leaders] == pytest.approx(np.sort(probabilities)[::-1][:10], rel=1e-4)
    assert all(probability == pytest.approx(probabilities[item], rel=1e-4) for item, probability in why.leaders)


def test_without_an_opening_the_probability_of_one_is_not_applied():
    planner, has, probabilities = build_small_case(1, 50, 8, Rules())
    expected = probabilities * has.sum(axis=1)
    assert planner.belief(planner.start().state).probabilities == pytest.approx(expected / expected.sum(), rel=1e-4)


def test_a_default_chat_recovers_from_a_wrong_answer():
    planner, has, _ = build_small_case(2, 300, 30, Rules())
    for target in range(20):
        chat = planner.start(None, [0])
        truth = set(np.flatnonzero(has[target])) ^ {chat.propose().choices[0]}
        assert run_chat(chat, target, truth).found == target


@pytest.mark.parametrize("error_rate", [0, 0.1])
def test_the_last_turn_is_the_likeliest_list(error_rate):
    planner, _, probabilities = build_small_case(2, 900, 30, Rules(max_turns=1), error_rate=error_rate)
    option, choices = planner.start(None, [0]).propose()
    assert option == RECOMMEND
    assert probabilities[choices] == pytest.approx(np.sort(probabilities)[::-1][:10])


@pytest.mark.parametrize("error_rate", [0, 0.1])
@pytest.mark.parametrize(("k_p", "k_v"), [(100, 1), (1, 100)])
def test_the_widest_rules(k_p, k_v, error_rate):
    planner, has, _ = build_small_case(4, 700, 120, Rules(k_p, k_v), error_rate=error_rate)
    assert run_chat(planner.start(None, [0]), 5, np.flatnonzero(has[5])).found == 5


def test_items_that_no_question_tells_apart_are_listed():
    planner, _, _ = build_small_case(0, 35, 1, Rules())
    chat = run_chat(planner.start(None, [0]), -1, [0])
    assert [len(entry.turn.choices) for entry in chat.exchanges] == [10, 10, 10, 5]

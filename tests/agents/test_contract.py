"""What every built-in agent must do."""

import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from agent_helpers import run_chat
from set_model import dataset_of

from mtamcr_bench import load_agent, train
from mtamcr_bench.registry import BUILT_IN, resolve_agent_class
from mtamcr_env import ASK, Chat, Conversations, Dataset, MtamcrError, Rules, evaluate
from mtamcr_env.simulation.episodes import EpisodeSampler
from mtamcr_env.simulation.simulator import Simulator

# A variant differs from its method in one setting, which test_baselines.py covers. `llm` needs an endpoint.
NAMES = [
    name for name in BUILT_IN if name not in ("unicorn", "unicorn-m", "mcmipl", "mcmipl-s", "dahcr-s", "dahcr-m", "llm")
]
pytestmark = pytest.mark.parametrize("name", NAMES)


def have_same_weights(first, second):
    first, second = first.weights(), second.weights()
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)


@pytest.mark.parametrize("user", ["truthful", "skip:0.3", "wrong:0.2"])
def test_turns_are_legal_through_gym_make(name, user, get_trained):
    agent = get_trained(name)
    env = gym.make("MTAMCR-Demo-v0", actions="turn", strict=True, simulated_user=user, split="valid")
    for _ in range(2):
        observation, _ = env.reset()
        done = False
        while not done:
            turns = agent.act(Conversations.from_observation(agent.dataset.catalogue, env.unwrapped.rules, observation))
            observation, _, done, _, info = env.step({"option": turns.option[0], "choices": turns.choices[0]})
            assert info["choices"][0] >= 0


def test_other_rules_on_a_tiny_catalogue_with_no_history(name, fit_agent):
    dataset = dataset_of([{0, 1 + item % 3, 4 + item % 5} for item in range(30)] + [{9}])
    agent = fit_agent(name, dataset, max_attributes=12, max_items=2, max_turns=4, prune_rejected=False, episodes=10)
    results = evaluate(agent, dataset, strict=True)
    assert results.play["recommend_chain"] <= 2
    chat = run_chat(agent.start(opening=[9]), 30, [9])
    assert (chat.found, chat.turns) == (30, 1)


def test_a_turn_depends_on_its_own_state_alone(name, get_trained, states):
    agent = get_trained(name)
    rows = states.rows.copy()
    together = agent.act(states)
    for index in range(0, len(states), 9):
        alone = agent.act(states[index])
        assert alone.option[0] == together.option[index]
        assert alone.choices[0].tolist() == together.choices[index].tolist()
    assert np.array_equal(states.rows, rows)


def test_a_stored_run_plays_alike_whatever_the_thread_count(
    name, get_trained, make_quick_job, states, tmp_path, monkeypatch
):
    expected = get_trained(name)
    expected_choices = expected.act(states).choices
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 1)
    train(make_quick_job(name), tmp_path / "run", device="cpu")
    loaded = load_agent(tmp_path / "run")
    assert have_same_weights(loaded, expected)
    assert np.array_equal(loaded.act(states).choices, expected_choices)


def test_another_seed_gives_other_weights(name, get_trained, fit_agent):
    assert not have_same_weights(get_trained(name), fit_agent(name, seed=1))


def test_changing_the_test_pairs_changes_nothing_trained(name, get_trained, fit_agent, demo, tmp_path, monkeypatch):
    original = get_trained(name)
    monkeypatch.setenv("MTAMCR_HOME", str(tmp_path))  # pretraining must run again, not come from the cache
    assert have_same_weights(
        original, fit_agent(name, replace(demo, splits={**demo.splits, "test": demo.splits["test"][:500]}))
    )


def test_it_holds_neither_test_pairs_nor_a_simulator(name, get_trained):
    reached = []

    class Walker(pickle.Pickler):
        def persistent_id(self, value):
            reached.append(value)
            return "skipped" if callable(value) and not hasattr(value, "parameters") else None

    Walker(type("Sink", (), {"write": lambda self, data: None})()).dump(vars(get_trained(name)))
    datasets = [value for value in reached if isinstance(value, Dataset)]
    assert datasets
    assert all(len(dataset.splits["test"]) == 0 for dataset in datasets)
    assert not [value for value in reached if isinstance(value, Simulator | EpisodeSampler)]


@pytest.mark.parametrize(("user", "opening_length"), [(5, 1), (None, 0)])
def test_a_chat_keeps_the_target_after_a_mistake(name, user, opening_length, get_trained, demo):
    held = demo.catalogue.attributes_of(9).tolist()
    chat = get_trained(name).start(user=user, opening=held[:opening_length])
    exact = get_trained(name).start(user=user, opening=held[:opening_length], answer_model="exact")
    for each_chat in (chat, exact):
        each_chat.replay(type(chat.propose())(ASK, held[-1:]))  # leaves a true attribute unticked
    assert 9 in chat.state.candidate_items()
    assert 9 not in exact.state.candidate_items()
    run_chat(chat, 9, held)
    assert chat.found == 9 or (chat.turns == 15 and 9 in chat.state.candidate_items())


def test_it_takes_a_prior_of_any_embedding_size(name, make_quick_job, demo):
    class OraclePrior:
        """Knows each user's first valid item."""

        fitted_splits = ()
        item_vectors = np.random.default_rng(0).normal(size=(demo.n_items, 7))
        favorites = demo.splits["valid"][::3, 1]

        def compute_logits(self, users, items):
            return 30.0 * (self.favorites[users] == items)

    settings = make_quick_job(name).build(demo).settings
    agent = resolve_agent_class(name)(demo, Rules(max_turns=2), settings, prior=OraclePrior())
    make_quick_job(name, episodes=10).fit(agent)
    target = int(OraclePrior.favorites[4])
    chat = agent.start(4, demo.catalogue.attributes_of(target)[:1].tolist())
    assert chat.explain().leaders[0] == (target, pytest.approx(1))


def test_acting_before_fitting_is_refused(name, make_quick_job, demo, states):
    with pytest.raises(MtamcrError, match="Call fit"):
        make_quick_job(name).build(demo).act(states)


def test_another_dataset_is_refused(name, get_trained, demo):
    resplit = replace(demo, splits={**demo.splits, "train": demo.splits["train"][:100]})
    with pytest.raises(MtamcrError, match=f"{demo.training_fingerprint}.*{resplit.training_fingerprint}"):
        Chat(get_trained(name), resplit, Rules())

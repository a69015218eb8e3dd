"""Rewards, metrics and the evaluator, against values worked out by hand."""

from math import log2
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from set_model import dataset_of

from mtamcr_env import RECOMMEND, MtamcrError, Results, Rules, Turns, evaluate
from mtamcr_env.evaluation import make_turn_env, play
from mtamcr_env.metrics import format_conversation_list
from mtamcr_env.random_agent import RandomAgent

ITEMS = [{0, 1}, {0, 1}, {0, 1}, {0, 1}, {0, 2}]


def turn(option, *choices):
    return {"option": option, "choices": np.array([*choices] + [-1] * (10 - len(choices)))}


@pytest.mark.parametrize(
    ("rewards", "found", "failed"),
    [
        ("cochpl", [0.0099, -0.0002, 0.9999], -0.0001),
        ("mcmipl", [-0.09, -0.1, 1], -0.4),
        ("turns", [-1 / 3, -1 / 3, 2 / 3], -1 / 3),
        ({"attribute_rejected": -2, "success": 5, "out_of_turns": -7}, [-2, 0, 5], -7),
    ],
)
def test_rewards(rewards, found, failed):
    env = gym.make("MTAMCR-v0", dataset=dataset_of(ITEMS), actions="turn", rewards=rewards, max_turns=3)
    for last, expected in ((turn(1, 2, 3), found), (turn(1, 2), [*found[:2], failed])):
        env.reset(options={"target": 3, "opening": 0})
        assert [env.step(action)[1] for action in (turn(0, 1, 2), turn(1, 0, 1), last)] == pytest.approx(expected)


def test_strict_raises_and_spends_nothing():
    env = gym.make("MTAMCR-v0", dataset=dataset_of(ITEMS), actions="turn", strict=True)
    env.reset(options={"target": 3, "opening": 0})
    with pytest.raises(MtamcrError, match="Illegal"):
        env.step(turn(0, 1, 1))
    assert env.step(turn(0, 1))[0]["turn"] == 1


def test_metrics():
    results = Results(turns=np.array([1, 2, 4, 4]), rank=np.array([1, 3, 0, 1]), max_turns=4)
    second = 1 / log2(4) + (1 / log2(3) - 1 / log2(4)) / log2(4)
    assert (results.sr, results.at) == (0.75, 2.75)
    assert results.hdcg == pytest.approx((1 + second + 0 + 1 / log2(5)) / 4)
    assert results.success_by_turn().tolist() == [0.25, 0.5, 0.5, 0.75]
    assert results.estimate("at")[1:] == pytest.approx((2.75 - 1.96 * 0.75, 2.75 + 1.96 * 0.75), abs=1e-3)
    assert results.estimate("sr")[1:] == pytest.approx((0.3006, 0.9544), abs=1e-4)
    slower = Results(results.turns + 1, results.rank, 5)
    assert slower.minus(results) == (1, 1, 1)


class FirstCandidate:
    def act(self, conversations):
        turns = Turns.empty(conversations)
        turns.option[:] = RECOMMEND
        turns.choices[:, 0] = [conversations.candidate_items(index)[0] for index in range(len(conversations))]
        return turns


def test_the_evaluator_plays_each_pair_once():
    results = evaluate(FirstCandidate(), dataset_of([{0}] * 5), rules=Rules(max_turns=4), batch_size=2)
    assert sorted(zip(results.turns, results.rank, strict=True)) == [(1, 1), (2, 1), (3, 1), (4, 0), (4, 1)]


@pytest.mark.parametrize("user", ["truthful", "skip:0.3", "wrong:0.3"])
def test_conversations_do_not_depend_on_the_batch_size(demo, user):
    runs = [
        evaluate(RandomAgent(), demo, episodes=n, batch_size=size, simulated_user=user)
        for n, size in ((60, 7), (90, 64))
    ]
    assert np.array_equal(runs[0].turns, runs[1].turns[:60])
    assert np.array_equal(runs[0].rank, runs[1].rank[:60])


@pytest.mark.parametrize(
    ("user", "wrong", "skipped"), [("truthful", 0, 0), ("skip:0.2", 0, 0.2), ("wrong:0.1", 0.1, 0)]
)
def test_imperfect_users_keep_to_their_rates(demo, user, wrong, skipped):
    steps = list(play(make_turn_env(demo, Rules(), 1500, simulated_user=user), RandomAgent().act, 1500))
    targets = np.zeros(1500, int)
    for step in steps:
        if step.done.any():
            targets[step.episode[step.done]] = step.info["target"][step.done]
            assert (step.info["target"][~step.done] == -1).all()
    held, truths, answers = demo.catalogue.matrix.toarray() > 0, [], []
    for step in steps:
        rows, positions = np.nonzero((step.info["choices"] >= 0) & (step.option == 0)[:, None])
        truths += held[targets[step.episode[rows]], step.info["choices"][rows, positions]].tolist()
        answers += step.info["answers"][rows, positions].tolist()
    truths, answers = np.array(truths), np.array(answers)
    assert np.mean(answers == 2) == pytest.approx(skipped, rel=0.1)
    assert np.mean((answers != 2) & ((answers == 0) != truths)) == pytest.approx(wrong, rel=0.1)


def test_a_user_who_lies_must_say_so(demo):
    class Contrary:
        errs = False

        def answer(self, questions):
            return questions.truth.astype(int)

    with pytest.raises(MtamcrError, match="errs"):
        evaluate(RandomAgent(), demo, episodes=20, simulated_user=Contrary())


def test_a_misshapen_turn_is_refused(demo):
    class Short:
        def act(self, conversations):
            return Turns(np.zeros(len(conversations), int), np.zeros((len(conversations), 1), int))

    with pytest.raises(MtamcrError, match="10 choices"):
        evaluate(Short(), demo, episodes=5)


@pytest.mark.parametrize(("option", "choice"), [(2, 0), (0.0, 0), (0, np.nan), (1, 10**8)])
def test_an_invalid_turn_is_refused(demo, option, choice):
    agent = SimpleNamespace(act=lambda conversations: ([option], [[choice] * 10]))
    with pytest.raises(MtamcrError, match=r"^act "):
        evaluate(agent, demo, episodes=1)


@pytest.mark.parametrize(
    ("attributes", "settings", "message"),
    [
        ({"is_fitted": False}, {}, "not fitted"),
        ({"dataset": dataset_of(ITEMS)}, {}, "built for dataset 'test'"),
        ({"prior": SimpleNamespace(fitted_splits=("train", "valid"))}, {"split": "valid"}, "fitted on the valid split"),
        ({}, {"autoreset_mode": "SameStep"}, "'autoreset_mode' is not available"),
        ({}, {"actions": "choice"}, "'actions' is not available"),
        ({}, {"batch_size": 0}, "batch_size"),
    ],
)
def test_an_evaluation_that_would_be_wrong_is_refused(demo, attributes, settings, message):
    with pytest.raises(MtamcrError, match=message):
        evaluate(SimpleNamespace(act=RandomAgent().act, **attributes), demo, episodes=5, **settings)


def test_an_agent_may_hold_out_the_split_in_play():
    prior = SimpleNamespace(fitted_splits=("valid",))
    agent = SimpleNamespace(prior=prior, holding_out=lambda split, progress: FirstCandidate())
    assert evaluate(agent, dataset_of([{0}] * 3), split="valid").at == 2


def test_a_paired_difference_needs_the_same_conversations(demo):
    def score(dataset=demo, episodes=3, **settings):
        return evaluate(RandomAgent(), dataset, episodes=episodes, **settings)

    results = score()
    stored = Results(results.turns, results.rank, 15, {}, format_conversation_list(demo.fingerprint, "test"))
    assert results.minus(stored) == results.minus(score(batch_size=1)) == (0, 0, 0)
    others = [score(dataset_of(ITEMS)), score(split="valid"), score(episodes=4), score(shard=(1, 2))]
    for other in [*others, Results(results.turns, results.rank, 15)]:
        with pytest.raises(MtamcrError, match="same conversations"):
            results.minus(other)


def test_results_give_a_row_and_a_dialogue_for_each_conversation():
    dataset = dataset_of([{0}, {0}, {0}, {1}], n_users=3, test=[(0, 1), (1, 3), (2, 2)])
    results = evaluate(FirstCandidate(), dataset, rules=Rules(max_turns=2), rewards="turns", batch_size=2)
    frame = results.to_frame().sort_values("user")
    assert frame.to_dict("list") == {
        "user": [0, 1, 2],
        "target": [1, 3, 2],
        "opening": [0, 1, 0],
        "turns": [2, 1, 2],
        "rank": [1, 1, 0],
        "return": [0, 0.5, -1],
    }
    assert results.replay(frame.index[0]).splitlines() == [
        "Conversation with user 0",
        "User: I'd like something with attribute 0.",
        "Agent: How about item 0?",
        "User: None of those.",
        "Agent: How about item 1?",
        "User: Yes, item 1!",
        "Found in turn 2, at rank 1.",
    ]
    assert results.replay(frame.index[2]).endswith("Out of turns. The target was item 2.")

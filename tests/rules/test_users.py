"""Simulated users beyond the truthful one, and the hooks of a researcher's own."""

import gymnasium as gym
import numpy as np
import pytest
from set_model import dataset_of

from mtamcr_env import ASK, RECOMMEND, MtamcrError, Rules, TruthfulUser, Turns, evaluate, load_dataset
from mtamcr_env.data.target_sets import load_second_targets
from mtamcr_env.evaluation import make_turn_env, play
from mtamcr_env.random_agent import RandomAgent
from mtamcr_env.rules.settings import ACCEPTED, REJECTED, SKIPPED
from mtamcr_env.users import MultiTargetUser, is_import_path, resolve_user

ITEMS = [{0, 1}, {0, 2}, {0, 3}, {4}]


def make_turn(option, *choices):
    return {"option": option, "choices": np.array([*choices] + [-1] * (10 - len(choices)))}


def make_env(simulated_user, dataset=None, **settings):
    dataset = dataset or dataset_of(ITEMS)
    return gym.make("MTAMCR-v0", dataset=dataset, actions="turn", simulated_user=simulated_user, **settings)


def test_the_human_user_has_its_three_rates(demo):
    steps = list(play(make_turn_env(demo, Rules(), 2000, simulated_user="human"), RandomAgent().act, 2000))
    targets = np.zeros(2000, int)
    for step in steps:
        if step.done.any():
            targets[step.episode[step.done]] = step.info["target"][step.done]
    has = demo.catalogue.matrix.toarray().astype(int)
    counts = np.zeros((2, 3))
    for step in steps:
        rows, links = np.nonzero((step.info["choices"] >= 0) & (step.option == ASK)[:, None])
        truth = has[targets[step.episode[rows]], step.info["choices"][rows, links]]
        np.add.at(counts, (truth, step.info["answers"][rows, links]), 1)
    assert counts[:, SKIPPED].sum() / counts.sum() == pytest.approx(0.13, abs=0.01)
    assert counts[1, REJECTED] / counts[1, :SKIPPED].sum() == pytest.approx(0.15, abs=0.02)
    assert counts[0, ACCEPTED] / counts[0, :SKIPPED].sum() == pytest.approx(0.08, abs=0.01)


def test_a_multi_target_user_answers_for_either_item_and_accepts_either():
    env = make_env("multi-target", dataset_of(ITEMS, train=[(0, 0), (0, 1), (0, 3)]))
    for seed in range(8):
        observation, _ = env.reset(seed=seed, options={"target": 0})
        assert observation["accepted"][0] == 0  # the only attribute of both items 0 and 1
        assert env.step(make_turn(ASK, 1, 2, 3))[4]["answers"][:3].tolist() == [ACCEPTED, ACCEPTED, REJECTED]
        info = env.step(make_turn(RECOMMEND, 2, 1, 0))[4]
        assert (info["rank"], info["target"]) == (2, 0)
    assert env.reset(options={"target": 3})[0]["accepted"][0] == 4  # no other item shares an attribute


def record_targets(dataset, count, **settings):
    contexts = []

    class RecordingUser(MultiTargetUser):
        def choose_opening(self, context):
            contexts.append(context)
            return context.conversations.field("accepted")[:, 0]

    make_turn_env(dataset, Rules(), count, simulated_user=RecordingUser(), **settings).reset(seed=0)
    return contexts[0]


def test_second_targets_come_from_the_whole_split_when_pairs_are_given():
    context = record_targets(dataset_of(ITEMS), 400, pairs=[(0, 0)])
    assert (context.targets[:, 0] == 0).all()
    np.testing.assert_allclose(np.bincount(context.targets[:, 1], minlength=4) / 400, [0, 0.5, 0.5, 0], atol=0.07)


@pytest.mark.real_data
def test_the_test_split_has_the_published_second_targets():
    dataset = load_dataset("lastfm")
    context = record_targets(dataset, 500, split="test")
    published = np.column_stack([dataset.splits["test"], load_second_targets(dataset)])
    assert set(map(tuple, np.column_stack([context.user, context.targets]))) <= set(map(tuple, published))


def test_half_of_the_abandoning_users_have_left_after_n_choices():
    class WrongLists:
        def act(self, conversations):
            turns = Turns.empty(conversations)
            turns.option[:] = RECOMMEND
            turns.choices[:] = 1 + 10 * conversations.turn[:, None] + np.arange(10)
            return turns

    dataset = dataset_of([{0}] * 200, n_users=3000, test=[(user, 0) for user in range(3000)])
    results = evaluate(WrongLists(), dataset, simulated_user="abandon:30")
    turns_played = np.diff(results.log.starts)
    left_by_turn = [(turns_played <= turn).mean() for turn in (1, 3, 6)]
    np.testing.assert_allclose(left_by_turn, [1 - 2 ** (-1 / 9), 0.5, 1 - 2**-4], atol=0.03)
    assert (results.sr, results.at) == (0, 15)
    assert results.replay(0).endswith("The user left. The target was item 0.")


class LeavingUser(TruthfulUser):
    def decide_leaving(self, context):
        return context.conversations.turn == 1


@pytest.mark.parametrize(
    ("rewards", "expected"), [("turns", -1), ("mcmipl", 0.01 - 0.3 - 3 * 0.3), ("cochpl", 0.01 - 3 * 10 * 1e-4)]
)
def test_leaving_earns_the_lowest_reward_of_each_remaining_turn(rewards, expected):
    env = make_env(LeavingUser(), rewards=rewards, max_turns=4)
    env.reset(options={"target": 0, "opening": 0})
    _, reward, terminated, _, info = env.step(make_turn(ASK, 1))
    assert reward == pytest.approx(expected) == info["reward_parts"].sum()
    assert (terminated, info["abandoned"], info["is_success"], info["turns"], info["hdcg"]) == (True, True, False, 4, 0)
    env.reset(options={"target": 0, "opening": 0})
    assert not env.step(make_turn(RECOMMEND, 0))[4]["abandoned"]


def test_a_user_owns_its_opening_and_its_list_answers_and_sees_the_conversation():
    class CarelessUser:
        errs = False

        def choose_opening(self, context):
            return np.zeros(len(context.user), int)

        def answer(self, questions):
            turns = questions.context.conversations.turn[questions.conversation_index]
            return np.where(turns == 0, SKIPPED, TruthfulUser().answer(questions))

        def answer_list(self, context, items):
            return np.where(context.conversations.turn < 3, -1, 0)

    env = make_env(CarelessUser())
    assert {env.reset(seed=seed, options={"target": 0})[0]["accepted"][0] for seed in range(10)} == {0}
    assert env.step(make_turn(ASK, 1))[4]["answers"][0] == SKIPPED
    assert env.step(make_turn(ASK, 2))[4]["answers"][0] == REJECTED
    observation, _, terminated, _, _ = env.step(make_turn(RECOMMEND, 0))
    assert (terminated, observation["rejected_items"][0], observation["n_items"]) == (False, 0, 1)
    assert env.step(make_turn(RECOMMEND, 2))[4]["rank"] == 1


@pytest.mark.parametrize(
    ("method", "reply"),
    [
        ("choose_opening", [4]),
        ("choose_opening", [10**8]),
        ("answer_list", [1]),
        ("answer_list", [0.0]),
        ("decide_leaving", [True, False]),
    ],
)
def test_an_invalid_reply_of_a_user_is_refused(method, reply):
    env = make_env(type("InvalidUser", (TruthfulUser,), {method: lambda *_: reply})())
    with pytest.raises(MtamcrError, match=method):
        env.reset(options={"target": 0})
        env.step(make_turn(ASK))
        env.step(make_turn(RECOMMEND, 0))


@pytest.mark.parametrize("user", ["human", "multi-target", "abandon:30"])
def test_all_batch_sizes_meet_the_same_user(demo, user):
    small, large = (evaluate(RandomAgent(), demo, episodes=60, batch_size=n, simulated_user=user) for n in (7, 60))
    assert [small.replay(index) for index in range(60)] == [large.replay(index) for index in range(60)]


def test_an_anonymous_agent_sees_no_user_in_the_same_conversations(demo):
    users = set()

    class RecordingAgent(RandomAgent):
        def act(self, conversations):
            users.update(conversations.user.tolist())
            return super().act(conversations)

    anonymous = evaluate(RecordingAgent(), demo, episodes=30, anonymous=True)
    assert users == {-1}
    np.testing.assert_equal(anonymous.log.episodes, evaluate(RandomAgent(), demo, episodes=30).log.episodes)


def test_a_user_class_is_imported_by_name():
    assert type(resolve_user("mtamcr_env.users:MultiTargetUser")) is MultiTargetUser
    assert [is_import_path(name) for name in ("my.users:Tired", "skip:inf", "human")] == [True, False, False]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("humans", "Did you mean 'human'"),
        ("abandon", "as in abandon:30"),
        ("abandon:0", "from 1 to"),
        ("no_such_module:User", "Could not import"),
        ("mtamcr_env.users:ErringUser", "no arguments"),
        ("builtins:dict", "`errs` and `answer`"),
        (TruthfulUser, "`errs` and `answer`"),
    ],
)
def test_an_invalid_user_is_named(name, message):
    with pytest.raises(MtamcrError, match=message):
        resolve_user(name)

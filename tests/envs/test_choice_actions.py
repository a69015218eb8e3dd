import tracemalloc
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from envs.env_play import DEMO, FIRST_ATTRIBUTE, FIRST_ITEM, SEND, legal_action, make, rollout, threshold_policy
from set_model import dataset_of

from mtamcr_env import Chat, Conversations, Dataset, HistoryScorer, MtamcrError, PolicyAgent, Rules, evaluate
from mtamcr_env.data.catalogue import Catalogue
from mtamcr_env.envs import turn_builder
from mtamcr_env.inference.answer_model import AnswerModel
from mtamcr_env.rules.settings import ANY_NUMBER, ASK, REJECTED

VARIANTS = [{}, {"prune_rejected": False}, {"simulated_user": "skip:0.3"}, {"simulated_user": "wrong:0.2"}]


def by_id(users, items):
    return 1.0 + items % 97


def joint_entropy(columns, probability):
    mass = np.bincount(columns @ 2 ** np.arange(columns.shape[1]), probability)
    return -(mass[mass > 0] * np.log2(mass[mass > 0])).sum()


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_features_match_a_plain_model(demo, settings):
    env, random = make(scorer=by_id, **settings).unwrapped, np.random.default_rng(0)
    has = demo.catalogue.matrix.toarray().astype(int)
    contradiction_factor = 0.1 if env.rules.allowed_errors else 1e-6
    (observation, _), chain, answers, exact = env.reset(seed=0), [], {}, 0
    for _ in range(300):
        items, ids = env.candidate_items(), env.shortlist_ids()
        errors = sum(has[items, asked] != (answer == 0) for asked, answer in answers.items() if answer != 2)
        probability = by_id(None, items) * contradiction_factor**errors
        probability /= probability.sum()
        np.testing.assert_equal(ids >= 0, env.action_masks()[:SEND])
        np.testing.assert_equal(observation["action_mask"], env.action_masks())
        assert observation["candidates"][0] == pytest.approx(np.log10(len(items)) / 6)
        assert observation["candidates"][2] == pytest.approx(np.sort(probability)[-10:].sum(), abs=1e-5)
        if not observation["option"][0]:
            left = np.sort(probability[~np.isin(items, chain)])[::-1][:10]
            np.testing.assert_allclose(observation["item_chance"][: len(left)], left, atol=1e-6)
            np.testing.assert_allclose(probability[np.searchsorted(items, ids[10:][: len(left)])], left, atol=1e-6)
        assert (np.diff(observation["attribute_gain"]) <= 0).all()
        for rank in np.flatnonzero(ids[:10] >= 0):
            assert 0 < has[items, ids[rank]].sum() < len(items) and ids[rank] not in [*answers, *chain]
            gain = joint_entropy(has[items][:, [*chain, ids[rank]]], probability) - joint_entropy(
                has[items][:, chain], probability
            )
            tolerance = 1e-4 if len(items) <= 256 else 0.2  # beyond that, a sample represents the candidates
            assert observation["attribute_share"][rank] == pytest.approx(
                probability @ has[items, ids[rank]], abs=tolerance
            )
            assert observation["attribute_gain"][rank] == pytest.approx(gain, abs=2 * tolerance)
            exact += len(items) <= 256 and bool(chain)

        action, asking = legal_action(env, random), observation["option"][0]
        chain += [ids[action]] if action != SEND else []
        observation, reward, done, _, info = env.step(action)
        if observation["option"].any():
            assert reward == 0 and (info["answers"] == -1).all()
            np.testing.assert_equal(env.candidate_items(), items)
        else:
            assert info["choices"][info["choices"] >= 0].tolist() == chain and not info["illegal"]
            answers |= dict(zip(chain, info["answers"], strict=False)) if asking else {}
            chain = []
        if done:
            (observation, _), answers = env.reset(), {}
    assert exact > 50


def test_nothing_about_the_target_shows_before_the_turn_is_sent(demo):
    def first_links(target):
        env = make()
        opened = env.reset(seed=0, options={"user": 1, "target": int(target), "opening": 0})
        return [opened, env.step(FIRST_ATTRIBUTE), env.step(FIRST_ATTRIBUTE)]

    np.testing.assert_equal(*map(first_links, demo.catalogue.items_with(0)[:2]))


def test_a_masked_action_sends_the_chain_or_spends_the_turn():
    env = make().unwrapped
    env.reset(seed=0)
    asked = env.shortlist_ids()[3]
    assert not env.step(3)[0]["action_mask"][FIRST_ITEM:SEND].any()
    info = env.step(FIRST_ITEM)[4]
    assert (info["choices"][:2].tolist(), info["illegal"]) == ([asked, -1], 1)
    observation, _, _, _, info = env.step(SEND)
    assert (info["choices"][0], info["illegal"]) == (-1, 1)
    assert observation["progress"][0] == pytest.approx(2 / 15)


def test_strict_refuses_a_masked_action_and_keeps_the_chain():
    env = make(strict=True)
    env.reset(seed=0)
    env.step(FIRST_ATTRIBUTE)
    with pytest.raises(MtamcrError, match="Action 10 is masked"):
        env.step(FIRST_ITEM)
    assert (env.step(SEND)[4]["choices"] >= 0).sum() == 1


def test_no_constant_action_makes_an_episode_endless():
    env = make()
    for action in range(21):
        env.reset(seed=action)
        assert any(env.step(action)[2] for _ in range(15 * 10))


def test_a_failing_simulated_user_cannot_overfill_the_chain():
    class Failing:
        errs = False

        def answer(self, questions):
            raise RuntimeError(len(questions.attribute))

    env = make(simulated_user=Failing())
    env.reset(seed=0), env.step(0), env.step(0)
    for _ in range(12):
        with pytest.raises(RuntimeError, match=r"^3$"):
            env.step(0)


def test_the_default_scorer_reads_the_history_alone(demo):
    users, items = np.repeat([-1, 0, 7], demo.n_items), np.tile(np.arange(demo.n_items), 3)
    weights = HistoryScorer(demo)(users, items)
    bare = replace(demo, splits={"history": demo.splits["history"]})
    np.testing.assert_equal(HistoryScorer(bare)(users, items), weights)
    shuffled = np.random.default_rng(0).permutation(len(users))
    np.testing.assert_equal(HistoryScorer(demo)(users[shuffled], items[shuffled]), weights[shuffled])

    has, seen = demo.catalogue.matrix.toarray(), demo.history.toarray()
    popularity, degree = seen.sum(axis=0), has.sum(axis=1)
    average = (popularity + 0.1) @ has / (popularity + 0.1).sum()
    lift = (seen[7] @ has + 10 * average) / (seen[7].sum() + 10) / average
    prior = (1 + popularity) ** 0.75 / degree
    personal = np.exp(0.6 * has @ np.log(lift) / np.sqrt(degree)) * np.where(seen[7], 1e-3, 1)
    np.testing.assert_allclose(weights[users == -1], prior, rtol=1e-4)
    np.testing.assert_allclose(weights[users == 7], prior * personal, rtol=1e-4)
    with pytest.raises(MtamcrError, match="items of its dataset"):
        HistoryScorer(demo)([0], [demo.n_items])


@pytest.mark.parametrize(
    "scorer",
    [lambda u, i: -1.0 * i, lambda u, i: i * np.nan, lambda u, i: i + np.inf, lambda u, i: i[1:], lambda u, i: None],
)
def test_a_bad_scorer_is_refused(scorer):
    with pytest.raises(MtamcrError, match="A scorer must return"):
        make(scorer=scorer).reset(seed=0)


def test_a_scorer_of_zeros_is_uniform_and_is_called_once_a_conversation():
    calls = []
    env = make(scorer=lambda users, items: calls.append(users) or 0 * items)
    observation, _ = env.reset(seed=0, options={"user": 4})
    assert (calls[0] == 4).all()
    np.testing.assert_allclose(observation["item_chance"], 1 / len(calls[0]))
    resets = sum(len(step) == 2 for step in rollout(env, 100))
    assert len(calls) == 1 + resets > 1


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_a_policy_as_an_agent_plays_as_in_the_environment(demo, settings):
    env, endings = make(split="valid", shard=(0, 1), **settings), []
    for _ in range(40):
        (observation, info), done = env.reset(), False
        while not done:
            observation, _, done, _, info = env.step(threshold_policy(observation))
        endings.append((info["turns"], info["rank"]))
    results = evaluate(PolicyAgent(threshold_policy, demo), demo, split="valid", episodes=40, batch_size=7, **settings)
    assert list(zip(results.turns, results.rank, strict=True)) == endings
    assert results.sr > 0.8 and not results.play["illegal"]


def test_a_policy_can_chat_with_an_anonymous_user(demo):
    chat = Chat(PolicyAgent(threshold_policy, demo), demo, Rules())
    acceptable = {0: set(demo.catalogue.attributes_of(5)), 1: {5}}
    while not chat.done:
        turn = chat.propose()
        chat.answer(acceptable[turn.option] & set(turn.choices))
    assert chat.found == 5


def test_a_policy_must_return_one_action_a_row(demo):
    with pytest.raises(MtamcrError, match="one integer"):
        evaluate(PolicyAgent(lambda observation: 0, demo), demo, episodes=3)


def test_memory_does_not_grow_as_environments_times_items(monkeypatch):
    n_items, env_count = 200_000, 64
    items = np.arange(n_items)
    edges = np.column_stack([np.tile(items, 2), np.concatenate([items % 2, 2 + items // 2 % 50])])
    dataset = Dataset("large", 1, Catalogue(n_items, 52, edges), {"train": [[0, 5]]})
    monkeypatch.setattr(turn_builder, "MAX_CACHED_CANDIDATES", 2**17)

    def play():
        env = gym.make_vec("MTAMCR-v0", env_count, dataset=dataset)
        env.reset(seed=0, options={"target": 5, "opening": 1})
        assert env.single_observation_space == gym.make(DEMO).observation_space
        return [env.step(np.zeros(env_count, int)) for _ in range(3)]

    play()
    tracemalloc.start()
    assert (play()[-1][4]["choices"][:, :3] >= 2).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < env_count * n_items  # bytes; the candidates' weights alone would take twice that


class IdPrior:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def compute_logits(self, users, items):
        return np.log(by_id(users, items)) + 500 * users  # a constant for each user


@pytest.mark.parametrize("includes_opening", [True, False])
def test_an_item_prior_ranks_the_shortlists(demo, includes_opening):
    env = gym.make_vec(DEMO, 3, scorer=IdPrior(includes_opening=includes_opening))
    observation, _ = env.reset(seed=0)
    degrees = demo.catalogue.matrix.sum(axis=1)
    for index in range(3):
        items = env.candidate_items(index)
        weights = by_id(None, items) / (1 if includes_opening else degrees[items])
        np.testing.assert_allclose(observation["item_chance"][index], np.sort(weights)[:-11:-1] / weights.sum(), 1e-5)


def test_a_scorer_that_was_fitted_on_the_list_in_play_is_refused(demo):
    prior = IdPrior(fitted_splits=("history", "valid"))
    make(scorer=prior, split="test")
    with pytest.raises(MtamcrError, match="fitted on the valid split"):
        make(scorer=prior, split="valid")
    with pytest.raises(MtamcrError, match="fitted on the valid split"):
        evaluate(PolicyAgent(threshold_policy, demo, scorer=prior), demo, split="valid")


def test_a_policy_agent_obeys_the_answer_model_and_the_item_mask():
    dataset = dataset_of([{0, 1}, {0}, {0}, {0, 1}])
    opened = Conversations.opened(dataset.catalogue, Rules(allowed_errors=ANY_NUMBER), [0], [[0]])
    conversations = replace(
        opened.imagine(ASK, [1], [REJECTED]),
        answer_model=AnswerModel.from_rates(false_no=0.4, false_yes=0.2),
        item_mask=np.array([True, True, True, False]),
    )
    observations = []

    def policy(observation):
        observations.append(observation)
        return np.where(observation["action_mask"][:, FIRST_ITEM], FIRST_ITEM, SEND)

    turns = PolicyAgent(policy, dataset, scorer=lambda users, items: np.ones(len(items))).act(conversations)
    np.testing.assert_allclose(observations[0]["item_chance"][0, :4], [0.4, 0.4, 0.2, 0], atol=1e-6)
    assert turns.choices[0, :4].tolist() == [1, 2, 0, -1]


def test_a_policy_agent_refuses_another_dataset(demo):
    agent = PolicyAgent(threshold_policy, dataset_of([{0}, {1}]))
    with pytest.raises(MtamcrError, match=demo.training_fingerprint):
        evaluate(agent, demo)
    with pytest.raises(MtamcrError, match="not that of dataset"):
        agent.act(Conversations.opened(demo.catalogue, Rules(), [0], [[0]]))
    with pytest.raises(MtamcrError, match="has no user 1"):
        agent.act(Conversations.opened(agent.dataset.catalogue, Rules(), [1], [[0]]))
    with pytest.raises(MtamcrError, match="The scorer was built for"):
        make(scorer=agent.prior)


def test_candidates_that_do_not_fit_the_cache_give_the_same_trajectory(monkeypatch):
    trajectories = []
    for capacity in (2**20, 50):
        monkeypatch.setattr(turn_builder, "MAX_CACHED_CANDIDATES", capacity)
        env = make()
        trajectories.append([env.reset(seed=0), *rollout(env, 150)])
    np.testing.assert_equal(*trajectories)


def test_a_step_continues_after_the_scorer_has_raised(monkeypatch):
    monkeypatch.setattr(turn_builder, "MAX_CACHED_CANDIDATES", 0)
    failures = []

    def scorer(users, items):
        if failures:
            raise failures.pop()
        return by_id(users, items)

    env = make(scorer=scorer)
    reference = make(scorer=by_id)
    for copy in (env, reference):
        copy.reset(seed=0)
        copy.step(FIRST_ATTRIBUTE)
    failures.append(TimeoutError())
    with pytest.raises(TimeoutError):
        env.step(SEND)
    reference.step(SEND)
    np.testing.assert_equal(rollout(env, 10), rollout(reference, 10))

import copy
import multiprocessing
import pickle

import gymnasium as gym
import numba
import numpy as np
import pytest
from envs.env_play import DEMO, KINDS, legal_action, make, threshold_policy
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from gymnasium.wrappers import vector as wrappers

from mtamcr_env import MtamcrError
from mtamcr_env.random_agent import RandomAgent


def assert_same_info(native, stacked):
    """Gymnasium fills absent entries with zeros, so values are compared where their masks are set."""
    for name, value in stacked.items():
        if not name.startswith("_"):
            present = stacked[f"_{name}"]
            if name == "final_info":
                assert_same_info(native[name], value)
            else:
                np.testing.assert_equal(native[f"_{name}"], present)
                np.testing.assert_equal(list(native[name][present]), list(value[present]))


@pytest.mark.parametrize("actions", KINDS)
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("settings", [{"split": "train"}, {"split": "test", "simulated_user": "wrong:0.2"}], ids=str)
def test_native_plays_what_single_environments_play(actions, mode, settings):
    settings = settings | {"actions": actions, "max_turns": 6}
    native = gym.make_vec(DEMO, 3, autoreset_mode=mode, shard=(0, 1), **settings)
    shards = [(index, 3) if settings["split"] == "test" else (0, 1) for index in range(3)]
    singles = SyncVectorEnv(
        [lambda shard=shard: make(shard=shard, **settings) for shard in shards], autoreset_mode=mode
    )
    assert native.metadata["autoreset_mode"] == mode
    np.testing.assert_equal(native.reset(seed=5), singles.reset(seed=5))
    random, endings, space = np.random.default_rng(0), 0, native.single_action_space
    space.seed(0)
    for _ in range(120):
        single_actions = [
            legal_action(env, random) if random.random() < 0.9 else space.sample() for env in singles.envs
        ]
        batch = concatenate(space, single_actions, create_empty_array(space, 3))
        got, expected = native.step(batch), singles.step(batch)
        np.testing.assert_equal(got[:4], expected[:4])
        assert got[0] in native.observation_space
        assert_same_info(got[4], expected[4])
        endings += got[2].sum()
    assert endings >= 6


def play(env, steps=40):
    observation, returned = env.reset(seed=0)[0], []
    for _ in range(steps):
        returned.append(env.step(threshold_policy(observation)))
        observation = returned[-1][0]
    env.close()
    return returned


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_gymnasiums_own_vector_environments(mode):
    wrapped, native = (play(gym.make_vec(DEMO, 2, vectorization_mode=how)) for how in (mode, None))
    np.testing.assert_equal([step[:4] for step in wrapped], [step[:4] for step in native])


@pytest.mark.parametrize("actions", KINDS)
def test_vector_wrappers(actions):
    env = wrappers.RecordEpisodeStatistics(gym.make_vec(DEMO, 4, actions=actions, max_turns=2))
    env = wrappers.DictInfoToList(wrappers.NormalizeReward(wrappers.FlattenObservation(env)))
    env.reset(seed=0)
    env.action_space.seed(0)
    endings = [info for _ in range(30) for info in env.step(env.action_space.sample())[4] if "is_success" in info]
    assert endings and all(info["episode"]["l"] >= info["turns"] for info in endings)


@pytest.mark.parametrize("actions", KINDS)
def test_copies_go_on_alike(actions):
    env = gym.make_vec(DEMO, 4, actions=actions)
    env.reset(seed=0)
    env.action_space.seed(0)
    env.step(env.action_space.sample())
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    for _ in range(40):
        batch = env.action_space.sample()
        expected = env.step(batch)
        for duplicate in copies:
            np.testing.assert_equal(duplicate.step(batch), expected)


def test_misuse_is_named():
    env = gym.make_vec(DEMO, 2)
    with pytest.raises(gym.error.ResetNeeded):
        env.step([0, 0])
    with pytest.raises(MtamcrError, match="one integer seed"):
        env.reset(seed=[1, 2])
    env.reset(seed=0)
    with pytest.raises(MtamcrError, match="2 conversation"):
        env.step([0, 0, 0])
    with pytest.raises(MtamcrError, match="autoreset_mode"):
        gym.make_vec(DEMO, 2, autoreset_mode="Never")
    with pytest.raises(MtamcrError, match="Only actions='choice'"):
        gym.make_vec(DEMO, 2, actions="turn").action_masks()


@pytest.mark.parametrize("actions", KINDS)
def test_reset_mask_matches_gymnasium(actions):
    settings = {"actions": actions, "max_turns": 2}
    native = gym.make_vec(DEMO, 3, autoreset_mode="Disabled", **settings)
    singles = SyncVectorEnv([lambda: make(**settings)] * 3, autoreset_mode="Disabled")
    assert native.autoreset_mode == AutoresetMode.DISABLED
    np.testing.assert_equal(native.reset(seed=1), singles.reset(seed=1))
    native.action_space.seed(0)
    partial_resets = 0
    for step in range(30):
        batch = native.action_space.sample()
        result = native.step(batch)
        np.testing.assert_equal(result[:4], singles.step(batch)[:4])
        if result[2].any():
            with pytest.raises(gym.error.ResetNeeded, match="reset_mask"):
                native.step(batch)
        mask = result[2] | (np.arange(3) == step % 7)
        if mask.any():
            seed = step if step % 2 else None
            actual, expected = (env.reset(seed=seed, options={"reset_mask": mask}) for env in (native, singles))
            np.testing.assert_equal(actual[0], expected[0])
            assert_same_info(actual[1], expected[1])
            partial_resets += not mask.all()
    assert partial_resets > 3
    with pytest.raises(MtamcrError, match="reset_mask must be a bool array"):
        native.reset(options={"reset_mask": np.array([0, 1, 1])})


@pytest.mark.parametrize("vectorization_mode", ["sync", None])
@pytest.mark.parametrize("seed", [0, 7, None])
def test_copies_play_different_conversations_of_a_fixed_list(vectorization_mode, seed):
    env = gym.make_vec(DEMO, 4, vectorization_mode=vectorization_mode, split="test")
    positions = np.array([env.reset(seed=seed)[1]["place"], *(env.reset()[1]["place"] for _ in range(20))])
    if seed is None:  # the starts are random, and may coincide
        assert len(set(positions[0])) > 1
    else:
        assert len(np.unique(positions)) == positions.size
        assert (positions[0, 0] == 0) == (seed == 0)


def test_a_shard_starts_at_its_first_conversation_whatever_the_seed():
    env = make(split="test", shard=(1, 3))
    assert [env.reset(seed=9)[1]["place"], env.reset()[1]["place"]] == [1, 4]


def test_batched_masks_match_the_catalogue(demo):
    env = gym.make_vec(DEMO, 5, actions="turn")
    observation, _ = env.reset(seed=0)
    has = demo.catalogue.matrix.toarray() > 0
    openings = observation["accepted"][:, 0]
    items = has[:, openings].T
    np.testing.assert_equal(env.compute_item_masks(), items, strict=True)
    attributes = (items @ has) & (np.arange(demo.n_attributes) != openings[:, None])
    np.testing.assert_equal(env.compute_attribute_masks(), attributes, strict=True)


def play_randomly(actions, step_count=25):
    env = gym.make_vec(DEMO, 100, actions=actions, simulated_user="wrong:0.1" if actions == "choice" else "truthful")
    env.reset(seed=0)
    env.action_space.seed(0)
    agent = RandomAgent()
    return [
        env.step(agent.act(env.get_conversations())._asdict() if actions == "turn" else env.action_space.sample())
        for _ in range(step_count)
    ]


@pytest.mark.parametrize("actions", KINDS)
def test_the_thread_count_changes_no_result(actions, monkeypatch):
    trajectories = []
    for thread_count in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
        trajectories.append(play_randomly(actions))
    np.testing.assert_equal(*trajectories)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_threaded_environment_continues_in_a_forked_process(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    env = gym.make_vec(DEMO, 100)
    env.reset(seed=0)
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    process = context.Process(target=lambda: queue.put(env.step(np.zeros(100, int))), daemon=True)
    process.start()
    np.testing.assert_equal(queue.get(timeout=60), env.step(np.zeros(100, int)))
    process.join()

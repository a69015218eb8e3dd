import copy
import pickle
import subprocess
import sys
import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from envs.env_play import DEMO, KINDS, legal_action, make, rollout
from gymnasium import wrappers
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from mtamcr_env import ENV_IDS, MtamcrError

both_kinds = pytest.mark.parametrize("actions", KINDS)


def check_without_warnings(env_id, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for actions in KINDS:
            check_env(gym.make(env_id, actions=actions, **settings).unwrapped)
        sb3_check_env(gym.make(env_id, **settings))


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_every_id_passes_both_checkers_with_a_mocked_download(env_id, demo, monkeypatch):
    monkeypatch.setattr("mtamcr_env.data.loading._load_benchmark", lambda name, directory: replace(demo, name=name))
    settings = {} if ENV_IDS[env_id] else {"dataset": "demo"}
    assert gym.make(env_id, **settings).unwrapped.dataset.name == (ENV_IDS[env_id] or "demo")
    check_without_warnings(env_id, **settings)


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["LastFM", "Yelp", "Book", "MovieLens"])
def test_the_benchmarks_pass_both_checkers(name):
    check_without_warnings(f"MTAMCR-{name}-v0")


@both_kinds
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"simulated_user": "wrong:0.3"},
        {"simulated_user": "skip:0.5", "prune_rejected": False},
        {"max_attributes": 1, "max_items": 1, "max_turns": 1},
        {"max_attributes": 100, "max_items": 100, "max_turns": 3},
    ],
    ids=str,
)
def test_observations_stay_in_their_space(actions, settings):
    env = make(actions=actions, strict=True, **settings)
    env.reset(seed=0, options={"user": -1})
    assert all(step[0] in env.observation_space for step in rollout(env, 120))


@both_kinds
@pytest.mark.parametrize("split", ["train", "test"])
def test_a_seed_determines_the_trajectory(actions, split):
    env = make(actions=actions, split=split)
    first, again, other = ([env.reset(seed=seed), *rollout(env, 60)] for seed in (3, 3, 4))
    np.testing.assert_equal(first, again)
    assert str(first) != str(other)


@both_kinds
def test_later_steps_leave_earlier_results_alone_and_the_reverse(actions):
    env, modified_env, random = make(actions=actions), make(actions=actions), np.random.default_rng(0)
    kept, snapshots = [], []
    result, modified = env.reset(seed=0), modified_env.reset(seed=0)
    for _ in range(60):
        np.testing.assert_equal(result, modified)
        kept.append(result)
        snapshots.append(copy.deepcopy(result))
        for value in (*modified[0].values(), *modified[-1].values()):
            if isinstance(value, np.ndarray):
                value[...] = 7
        if "is_success" in result[-1]:
            result, modified = env.reset(), modified_env.reset()
        else:
            action = legal_action(env, random)
            result, modified = env.step(action), modified_env.step(action)
    np.testing.assert_equal(kept, snapshots)


@both_kinds
def test_the_target_is_in_info_only_at_the_end(actions):
    env = make(actions=actions)
    env.reset(seed=0)
    steps = [step for step in rollout(env, 150) if len(step) == 5]
    assert any(step[2] for step in steps)
    for _, reward, terminated, truncated, info in steps:
        assert (type(reward), type(terminated), truncated) == (float, bool, False)
        assert all((name in info) == terminated for name in ("is_success", "turns", "rank", "hdcg", "target"))
        assert reward == pytest.approx(info["reward_parts"].sum())


@both_kinds
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))], ids=["copy", "pickle"])
def test_a_copy_goes_on_alike_and_apart(actions, clone):
    env = make(actions=actions, render_mode="ansi")
    env.reset(seed=1)
    rollout(env, 5)
    twin = clone(env)
    np.testing.assert_equal(rollout(env, 80), rollout(twin, 80))
    assert env.render() == twin.render()
    assert (twin.unwrapped.dataset is env.unwrapped.dataset) == (clone is copy.deepcopy)


@both_kinds
def test_common_wrappers(actions):
    env = wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(make(actions=actions)))
    env = wrappers.FrameStackObservation(wrappers.NormalizeReward(wrappers.NormalizeObservation(env)), 2)
    env.reset(seed=0)
    endings = [step[4] for step in rollout(env, 150) if len(step) == 5 and step[2]]
    assert endings and all(info["episode"]["l"] >= info["turns"] for info in endings)
    assert len(env.get_wrapper_attr("candidate_items")()) > 0


@pytest.mark.parametrize("action", [-1, 21, 2**63, 1.0, True, None, "0", [0, 1], [], {"option": 0}], ids=repr)
def test_a_malformed_choice_raises_and_changes_nothing(action):
    env, untouched = make(), make()
    env.reset(seed=0), untouched.reset(seed=0)
    with pytest.raises(MtamcrError, match="from 0 to 20"):
        env.step(action)
    np.testing.assert_equal(rollout(env, 10), rollout(untouched, 10))


@pytest.mark.parametrize(
    "action",
    [
        3,
        {"option": 0},
        {"option": 2, "choices": [-1] * 10},
        {"option": 0, "choices": [1, 2]},
        {"option": 0, "choices": [0.5] * 10},
        {"option": 1, "choices": [10**6] * 10},
    ],
    ids=repr,
)
def test_a_malformed_turn_raises(action):
    env = make(actions="turn")
    env.reset(seed=0)
    with pytest.raises(MtamcrError):
        env.step(action)


@both_kinds
def test_stepping_needs_a_conversation(actions):
    env = make(actions=actions, max_turns=1).unwrapped
    with pytest.raises(gym.error.ResetNeeded):
        env.step(env.action_space.sample())
    env.reset(seed=0)
    while not env.step(env.action_space.sample())[2]:
        pass
    with pytest.raises(gym.error.ResetNeeded):
        env.step(env.action_space.sample())


@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize("maker", [gym.make, gym.make_vec])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_turn": 5}, "Unknown setting 'max_turn'. Did you mean 'max_turns'"),
        ({"render_mode": "rgb"}, "Unknown render_mode 'rgb'"),
        ({"actions": "turns"}, "Did you mean 'turn'"),
        ({"scorer": "popularity"}, "scorer must be"),
        ({"scorer": np.add, "actions": "turn"}, "has none"),
    ],
)
def test_bad_settings_are_named(maker, settings, message):
    with pytest.raises(MtamcrError, match=message):
        maker(DEMO, **settings)


def test_an_unknown_setting_is_also_the_type_error_that_torchrl_probes_for():
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'"):
        make(frameskip=1)


def test_importing_only_registers_and_playing_needs_no_torch():
    script = f"""
import sys, gymnasium as gym, mtamcr_env
assert "numba" not in sys.modules
for actions in {KINDS}:
    env = gym.make("MTAMCR-Demo-v0", actions=actions)
    env.reset()
    env.step(env.action_space.sample())
assert not {{"torch", "PIL"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@both_kinds
def test_fixed_info_keys_gives_every_info_one_structure(actions):
    env = make(actions=actions, fixed_info_keys=True)
    results = [env.reset(seed=0), *rollout(env, 100)]
    structures = {
        frozenset((name, np.shape(value), np.asarray(value).dtype) for name, value in result[-1].items())
        for result in results
    }
    assert len(structures) == 1
    endings = [len(result) == 5 and result[2] for result in results]
    assert any(endings) and [result[-1]["target"] >= 0 for result in results] == endings

import json
import re
import runpy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from envs.env_play import DEMO, threshold_policy
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from mtamcr_bench.sb3 import NativeVecEnv, as_agent
from mtamcr_env import MtamcrError, evaluate

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("algorithm", "settings"), [(PPO, {"n_steps": 64, "n_epochs": 1}), (A2C, {}), (DQN, {"buffer_size": 200})]
)
def test_unmasked_algorithms_train_with_no_wrapper(algorithm, settings):
    model = algorithm("MultiInputPolicy", gym.make(DEMO), seed=0, device="cpu", **settings)
    before = model.policy.parameters_to_vector()
    model.learn(128)
    assert len(model.ep_success_buffer) and (model.policy.parameters_to_vector() != before).any()
    env = gym.make(DEMO, split="test")
    observation, _ = env.reset(seed=0)
    done = False
    while not done:
        observation, _, done, _, info = env.step(model.predict(observation, deterministic=True)[0])
    results = evaluate(as_agent(model, "demo"), "demo", episodes=1)
    assert (results.turns[0], results.rank[0]) == (info["turns"], info["rank"])


def test_the_native_adapter_matches_subprocesses():
    subprocesses, native = (
        make_vec_env(DEMO, 2, seed=3, vec_env_cls=SubprocVecEnv),
        NativeVecEnv(DEMO, 2, render_mode="rgb_array"),
    )
    native.seed(3)
    observation, endings = native.reset(), 0
    np.testing.assert_equal(observation, dict(subprocesses.reset()))
    for _ in range(60):
        np.testing.assert_equal(native.env_method("action_masks"), subprocesses.env_method("action_masks"))
        actions = threshold_policy(observation)
        (observation, reward, done, infos), expected = native.step(actions), subprocesses.step(actions)
        np.testing.assert_equal((observation, done), (dict(expected[0]), expected[2]))
        np.testing.assert_allclose(reward, expected[1], rtol=1e-6)
        for index in np.flatnonzero(done):
            del expected[3][index]["episode"]  # added by Monitor
            np.testing.assert_equal(infos[index], expected[3][index])
            endings += 1
    assert endings > 2
    np.testing.assert_equal(native.render(), subprocesses.render())
    np.testing.assert_equal(*(env.env_method("candidate_items", indices=1) for env in (native, subprocesses)))
    subprocesses.close()


def test_the_native_adapter_refuses_what_it_cannot_do():
    with pytest.raises(MtamcrError, match="no Dict actions"):
        NativeVecEnv(DEMO, 2, actions="turn")
    env = NativeVecEnv(DEMO, 2)
    with pytest.raises(MtamcrError, match="share their attributes"):
        env.set_attr("note", 1, indices=0)
    with pytest.raises(MtamcrError, match="Unknown method"):
        env.env_method("reset")
    env.set_options([{"user": 1}, {"user": 2}])
    with pytest.raises(MtamcrError, match="one dict of reset options"):
        env.reset()


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [name, *args])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def average_turns(table):
    return float(re.search(r"^AT +(\S+)", table, re.MULTILINE)[1])


def test_the_random_example(example):
    assert re.search(r"User: I'd like.*Agent: .*'is_success'", example("random_agent.py"), re.DOTALL)


def test_the_maskable_ppo_example_learns(example):
    tables = [
        example("maskable_ppo.py", "--dataset=demo", "--split=valid", f"--steps={steps}") for steps in (0, 60_000)
    ]
    untrained, trained = map(average_turns, tables)
    assert trained < min(untrained, 4.5)


def test_the_own_agent_example_runs_as_a_script_and_by_name(example, cli, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "path", list(sys.path))
    code, out, _ = cli("evaluate", "examples.own_agent:Halver", "--dataset", "demo", "--episodes", 500, "--json")
    summary = json.loads(out)
    assert (code, summary["illegal"]) == (0, 0) and summary["sr"] > 0.99
    assert average_turns(example("own_agent.py")) == pytest.approx(summary["at"], abs=1e-3)

"""Steps a second under random legal play. Only the environment's own calls are timed, resets included."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

from mtamcr_env.data.dataset import Dataset
from mtamcr_env.random_agent import RandomAgent

NUM_ENVS = 256
WARM_UP_STEPS = 20

type Policy = Callable[[Any], Any]


def _measure_step_rate(env: Any, policy: Policy, seconds: float) -> float:
    env_count = getattr(env, "num_envs", None)
    observation, _ = env.reset(seed=0)
    resetting_count = 0
    total_seconds = 0.0
    step_count = 0
    call_count = 0
    while total_seconds < seconds:
        action = policy(observation)
        started = time.perf_counter()
        observation, _, terminated, truncated, _ = env.step(action)
        if env_count is None and (terminated or truncated):
            observation, _ = env.reset()
        elapsed = time.perf_counter() - started
        call_count += 1
        if call_count > WARM_UP_STEPS:
            total_seconds += elapsed
            step_count += env_count - resetting_count if env_count else 1  # an automatic reset is no step
        resetting_count = int(np.sum(terminated))
    return step_count / total_seconds


def _create_turn_policy(env: Any) -> Policy:
    agent = RandomAgent()

    def sample_turns(observation: Any) -> Any:
        turns = agent.act(env.unwrapped.get_conversations())._asdict()
        return turns if hasattr(env, "num_envs") else {name: value[0] for name, value in turns.items()}

    return sample_turns


def _create_choice_policy(env: Any) -> Policy:
    random = np.random.default_rng(0)

    def sample_actions(observation: Any) -> Any:
        mask = observation["action_mask"]
        return (mask * (1 + random.random(mask.shape))).argmax(axis=-1)

    return sample_actions


def cartpole(seconds: float) -> float:
    random = np.random.default_rng(0)
    return _measure_step_rate(gymnasium.make("CartPole-v1"), lambda _: int(random.integers(2)), seconds)


def environments(dataset: Dataset, seconds: float) -> Iterator[tuple[str, float, str]]:
    for actions, create_policy, unit in (
        ("choice", _create_choice_policy, "steps/s"),
        ("turn", _create_turn_policy, "turns/s"),
    ):
        single = gymnasium.make("MTAMCR-v0", dataset=dataset, actions=actions)
        yield f"single environment, {actions}", _measure_step_rate(single, create_policy(single), seconds), unit
        vector = gymnasium.make_vec("MTAMCR-v0", NUM_ENVS, dataset=dataset, actions=actions)
        yield f"vector environment, {actions}", _measure_step_rate(vector, create_policy(vector), seconds), unit

"""Helpers that make and play environments, for the tests of this directory."""

import gymnasium as gym
import numpy as np

from mtamcr_env import ASK, RECOMMEND

DEMO = "mtamcr_env:MTAMCR-Demo-v0"
KINDS = ("choice", "turn")
FIRST_ATTRIBUTE, FIRST_ITEM, SEND = 0, 10, 20


def make(**settings):
    return gym.make("mtamcr_env:MTAMCR-v0", **({"dataset": "demo"} | settings))


def legal_action(env, random):
    """A random legal action of a single environment, of either kind."""
    env = env.unwrapped
    if isinstance(env.action_space, gym.spaces.Discrete):
        return int(random.choice(np.flatnonzero(env.action_masks())))
    attributes = env.candidate_attributes()
    option = ASK if len(attributes) and random.random() < 0.6 else RECOMMEND
    chosen = random.permutation(attributes if option == ASK else env.candidate_items())[: env.rules.limit(option)]
    return {"option": option, "choices": np.pad(chosen, (0, env.rules.width - len(chosen)), constant_values=-1)}


def rollout(env, steps, seed=0):
    """What each of `steps` legal steps returned, with a reset after each ending."""
    random, returned = np.random.default_rng(seed), []
    for _ in range(steps):
        returned.append(env.step(legal_action(env, random)))
        if returned[-1][2]:
            returned.append(env.reset())
    return returned


def threshold_policy(observation):
    """Full chains from the top of a shortlist: of items once a list is likely to hit. Single or batched."""
    mask, option = observation["action_mask"], observation["option"]
    unsure = (observation["candidates"][..., 2] < 0.4) & (mask[..., FIRST_ATTRIBUTE] == 1)
    action = np.where(np.where(option.any(axis=-1), option[..., ASK] == 1, unsure), FIRST_ATTRIBUTE, FIRST_ITEM)
    return np.where(mask[..., :SEND].any(axis=-1), action, SEND)

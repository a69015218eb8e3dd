"""Shared by the tests of the agents."""

import copy
from dataclasses import replace

import numpy as np
import torch

from cochpl_agent.base import Exploration
from mtamcr_env import ASK
from mtamcr_env.evaluation import make_turn_env, play


def copy_agent(agent, **settings):
    """A copy with its own network, and with other values of `settings`."""
    other = copy.copy(agent)
    other.settings = replace(agent.settings, **settings)
    other.network = copy.deepcopy(agent.network)
    return other


def set_constant_output(layer, value):
    """Make a final linear layer output `value`."""
    torch.nn.init.zeros_(layer.weight)
    layer.bias.data[:] = torch.as_tensor(value)


def play_exploring(algorithm, episodes):
    """Each step of `episodes` parallel training conversations, with the transitions that `algorithm` collects."""
    agent = algorithm.agent
    exploration = Exploration(np.random.default_rng(0), turn_count=0, progress=0.0)
    records = []

    @torch.no_grad()
    def explore(conversations):
        turns, record = agent.select_turns(conversations, exploration)
        records.append(record)
        return turns

    for step in play(make_turn_env(agent.dataset, agent.rules, episodes, rewards=algorithm.rewards), explore, episodes):
        yield step, algorithm.collect_transitions(agent, step, records.pop())


def run_chat(chat, target, attributes):
    """Answer for a person who wants `target` and says yes to `attributes`."""
    while not chat.done:
        option, choices = chat.propose()
        assert choices
        chat.answer(set(choices) & (set(attributes) if option == ASK else {target}))
    return chat

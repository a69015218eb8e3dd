"""Ids from outside never reach a kernel unchecked."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from set_model import dataset_of

from mtamcr_env import ASK, Answer, Conversations, MtamcrError, Option, Rules

DATASET = dataset_of([{0, 1}, {0, 2}, {0}])


def open_conversation(users=(0,), openings=((0,),)):
    return Conversations.opened(DATASET.catalogue, Rules(), users, openings)


@pytest.mark.parametrize(
    ("name", "position", "value"),
    [
        ("accepted", 0, 10**8),
        ("accepted", 0, 3),
        ("accepted", 0, 2**32),
        ("accepted", 0, 0.5),
        ("accepted", 0, np.nan),
        ("accepted", 2, 1),
        ("rejected", 0, -2),
        ("skipped", 0, 3),
        ("rejected_items", 0, 3),
        ("accepted_turn", 0, 9),
        ("turn", (), 16),
        ("user", (), -2),
    ],
)
def test_an_invalid_observation_is_refused(name, position, value):
    observation, _ = gym.make("MTAMCR-v0", dataset=DATASET, actions="turn").reset(seed=0)
    observation[name] = np.array(observation[name], type(value))
    observation[name][position] = value
    with pytest.raises(MtamcrError, match=name):
        Conversations.from_observation(DATASET.catalogue, Rules(), observation)


def test_an_observation_of_other_settings_is_refused():
    for settings, message in (({"actions": "turn", "max_turns": 5}, "has shape"), ({}, "has no 'user'")):
        observation, _ = gym.make("MTAMCR-v0", dataset=DATASET, **settings).reset(seed=0)
        with pytest.raises(MtamcrError, match=message):
            Conversations.from_observation(DATASET.catalogue, Rules(), observation)


@pytest.mark.parametrize(
    "call",
    [
        lambda: open_conversation(users=[-2]),
        lambda: open_conversation(users=[0, 0]),
        lambda: open_conversation(openings=[[3]]),
        lambda: open_conversation().candidate_items(1),
        lambda: open_conversation().candidate_attributes([0]),
        lambda: open_conversation()[:, :5],
        lambda: open_conversation().imagine(2, [0], [0]),
        lambda: open_conversation().imagine(ASK, [3], [0]),
        lambda: open_conversation().imagine(ASK, [1.5], [0]),
        lambda: open_conversation().imagine(ASK, [1], [3]),
        lambda: replace(open_conversation(), rules=Rules(max_turns=16)),
        lambda: replace(open_conversation(), rows=np.full_like(open_conversation().rows, 10**6)),
        lambda: replace(open_conversation(), item_mask=np.ones(2, bool)),
        lambda: replace(open_conversation(openings=[[2]]), catalogue=dataset_of([{0}]).catalogue),
        lambda: gym.make("MTAMCR-v0", dataset=DATASET, pairs=[(0, 3)]),
        lambda: gym.make("MTAMCR-v0", dataset=DATASET, shard=1),
    ],
)
def test_an_invalid_argument_is_refused(call):
    with pytest.raises(MtamcrError):
        call()


def test_imagine_takes_enums_and_stops_at_the_capacity():
    conversations = open_conversation().imagine(Option.ASK, [1], [Answer.REJECTED])
    assert conversations.candidate_items().tolist() == [1, 2]
    with pytest.raises(MtamcrError, match="more answers than the rules allow"):
        for _ in range(100):
            conversations = conversations.imagine(ASK, [1], [Answer.SKIPPED])

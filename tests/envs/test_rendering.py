import gymnasium as gym
import numpy as np
import pytest
from envs.env_play import DEMO, KINDS, make, rollout, threshold_policy
from moviepy import VideoFileClip

from mtamcr_env import Dataset
from mtamcr_env.data.catalogue import Catalogue
from mtamcr_env.data.dataset import Names

DRINKS = Dataset(
    "drinks",
    1,
    Catalogue(3, 3, [[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [2, 2]]),
    {"train": [[0, 1]]},
    names=Names(users=["Ada"], items=["Tea\x1b[2J", "Chai", "Cocoa"], attributes=["heat", "leaves", "milk"]),
)
OPENING = "Conversation with Ada\nUser: I'd like something with heat.\n"


def render_turns(mode, turns, **settings):
    env = make(dataset=DRINKS, actions="turn", render_mode=mode, **settings)
    env.reset(seed=0, options={"target": 1, "opening": 0})
    for option, choices in turns:
        env.step({"option": option, "choices": np.array(choices + [-1] * (10 - len(choices)))})
    return env.render()


@pytest.mark.parametrize("mode", ["ansi", "human"])
def test_render_sanitizes_names(mode, capsys):
    text = render_turns(mode, [(0, [2, 1]), (0, []), (1, [0, 1])])
    assert (text if mode == "ansi" else capsys.readouterr().out) == OPENING + (
        "Agent: Which of these fit: milk, leaves?\nUser: Yes: leaves. No: milk.\nAgent: (says nothing)\n"
        "Agent: How about Tea\\x1b[2J; Chai?\nUser: Yes, Chai!\nFound in turn 3, at rank 2.\n"
    )


def test_target_is_named_only_after_failure():
    missed = OPENING + "Agent: How about Cocoa?\nUser: None of those.\n"
    assert render_turns("ansi", [(1, [2])]) == missed
    assert render_turns("ansi", [(1, [2])], max_turns=1) == missed + "Out of turns. The target was Chai.\n"
    assert render_turns("ansi", [(0, [1])], simulated_user="skip:1").endswith("User: Don't know: leaves.\n")


@pytest.mark.parametrize("actions", KINDS)
def test_record_video(actions, tmp_path):
    env = make(actions=actions, render_mode="rgb_array", max_turns=2)
    env = gym.wrappers.RecordVideo(env, str(tmp_path / "videos"), episode_trigger=lambda episode: episode == 0)
    env.reset(seed=0)
    rollout(env, 20)
    env.close()
    with VideoFileClip(next(tmp_path.glob("videos/*.mp4"))) as clip:
        ink = [(frame < 200).sum() for frame in clip.iter_frames()]
    assert 0 < 2 * ink[0] < ink[-1]


def test_vector_render_matches_single():
    native, singles = (gym.make_vec(DEMO, 2, mode, render_mode="ansi") for mode in (None, "sync"))
    observation, _ = native.reset(seed=0)
    singles.reset(seed=0)
    for _ in range(40):
        actions = threshold_policy(observation)
        observation = native.step(actions)[0]
        singles.step(actions)
        assert native.render() == singles.render()

"""Conversations recorded from the CoCHPL authors' simulator."""

import json

import gymnasium as gym
import numpy as np
import pytest

import mtamcr_env


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["lastfm", "yelp", "book", "movielens"])
def test_every_trace_replays(name, real_data):
    env = gym.make("MTAMCR-v0", dataset=name, actions="turn", strict=True)
    traces = [json.loads(line) for line in (real_data / "traces" / f"{name}.jsonl").read_text().splitlines()]
    assert traces
    for trace in traces:
        obs, _ = env.reset(options={key: trace[key] for key in ("user", "target", "opening")})
        assert (obs["n_items"], obs["n_attributes"]) == (trace["items"], trace["attributes"])
        for turn in trace["turns"]:
            option, choices = (mtamcr_env.ASK, turn["ask"]) if "ask" in turn else (1, turn["recommend"])
            padded = np.array(choices + [-1] * (10 - len(choices)))
            obs, reward, _, _, info = env.step({"option": option, "choices": padded})
            if "ask" in turn:
                assert sorted(obs["accepted"][obs["accepted_turn"] == obs["turn"]]) == sorted(turn["accepted"])
                assert reward == pytest.approx(turn["reward"], abs=1e-9)
            else:
                assert info.get("rank", 0) == turn["rank"]
            if "items" in turn:
                assert (obs["n_items"], obs["n_attributes"]) == (turn["items"], turn["attributes"])

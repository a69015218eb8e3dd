"""Runs that release 0.1.0 trained on `examples/shop`, with the outcomes that it measured for them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from golden.trajectories import USERS

from mtamcr_bench import Job, load_agent, train
from mtamcr_env import evaluate

RELEASE = Path(__file__).parent / "release-0.1.0"
DATASET = RELEASE / "shop"
AGENTS = sorted(path.parent.name for path in RELEASE.glob("runs/*/weights.npz"))


@pytest.mark.parametrize("name", AGENTS)
def test_released_run_gives_the_same_outcomes(name):
    agent = load_agent(RELEASE / "runs" / name, dataset=DATASET)
    with np.load(RELEASE / "outcomes.npz") as expected:
        for user in USERS:
            results = evaluate(agent, DATASET, episodes=100, simulated_user=user)
            # The graph baselines no longer ask in the last turn, which can turn a failure into a success.
            same_rank = (results.rank == expected[f"{name}/{user}/rank"]) | (expected[f"{name}/{user}/rank"] == 0)
            identical = same_rank & (results.turns == expected[f"{name}/{user}/turns"])
            # Another processor rounds differently, which can break a tie the other way.
            assert identical.mean() >= 0.95, user


def test_released_checkpoint_resumes(tmp_path):
    directory = shutil.copytree(RELEASE / "runs/scpr-interrupted", tmp_path / "run")
    settings = {"rounds": 2, "valid_episodes": 20, "replay_size": 100}
    points = []
    job = Job("scpr", str(DATASET), episodes=40, max_items=3, settings=settings)
    run = train(job, directory, resume=True, device="cpu", watch=points.append)
    assert run.facts["episodes"] == 40
    assert [point["episodes"] for point in points if point["split"] == "valid"] == [20, 40]

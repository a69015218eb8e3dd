from dataclasses import fields, replace
from functools import cache

import numpy as np
import pytest

from mtamcr_bench.jobs import Job
from mtamcr_bench.registry import resolve_agent_class
from mtamcr_env import Rules
from mtamcr_env.evaluation import make_turn_env, play
from mtamcr_env.random_agent import RandomAgent

QUICK_SETTINGS = {
    "transe_epochs": 10,
    "fm_epochs": 5,
    "rounds": 2,
    "valid_episodes": 20,
    "parallel_conversations": 20,
    "batch_size": 32,
    "replay_size": 300,
    "passes": 1,
    "folds": 2,
    "examples": 1000,
    "epochs": 1,
    "rank": 8,
    "answer_model_episodes": 200,
}


@pytest.fixture(scope="session")
def make_quick_job():
    """A job that trains in under a second."""

    def make(name, settings=(), **job):
        known = {field.name for field in fields(resolve_agent_class(name).settings_type)}
        quick = {key: value for key, value in QUICK_SETTINGS.items() if key in known}
        return Job(name, **{"episodes": 40, "settings": quick | dict(settings)} | job)

    return make


@pytest.fixture(scope="session")
def fit_agent(make_quick_job, demo):
    def fit(name, dataset=demo, settings=(), **job):
        quick_job = make_quick_job(name, settings, **job)
        agent = quick_job.build(dataset)
        quick_job.fit(agent)
        return agent

    return fit


@pytest.fixture(scope="session")
def get_trained(fit_agent):
    return cache(fit_agent)


@pytest.fixture(scope="session")
def steps(demo):
    """The answered turns of 30 conversations under random play."""
    return list(play(make_turn_env(demo, Rules(), 30), RandomAgent().act, 30))


@pytest.fixture(scope="session")
def states(steps):
    """Conversations at their start and under way, with accepted and rejected attributes and rejected items."""
    return replace(steps[0].before, rows=np.vstack([step.before.rows for step in steps[:4]]))

"""The examples of a prior and of a trainable agent of one's own."""

from pathlib import Path

import pytest

from cochpl_agent import FixedRule, Training
from mtamcr_bench import Job, load_agent, train
from mtamcr_env import MtamcrError, evaluate

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _examples_are_importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def test_the_als_prior_beats_the_uniform_one(demo, tmp_path):
    name = "examples.als_prior:ALSPrior"
    train(Job("fixed-rule", settings={"prior": name, "attribute_ranking": "gain"}), tmp_path / "run")
    with pytest.raises(MtamcrError, match="ALSPrior"):
        load_agent(tmp_path / "run")
    agent = load_agent(tmp_path / "run", own_class=name)
    uniform = FixedRule(demo, prior="uniform", attribute_ranking="gain", transe_epochs=10)
    uniform.fit()
    assert agent.embeddings.dimensions == 16
    assert evaluate(agent, demo, split="valid").minus(evaluate(uniform, demo, split="valid")).high < 0


def test_the_ppo_agent_learns_and_is_stored(demo, tmp_path):
    name = "examples.ppo_agent:PPOAgent"
    train(Job(name, episodes=1500), tmp_path / "run")
    untrained = Job(name).build(demo)
    untrained.fit(Training(episodes=0))
    after, before = (
        evaluate(agent, demo, split="valid", episodes=300, strict=True)
        for agent in (load_agent(tmp_path / "run", own_class=name), untrained)
    )
    assert after.minus(before).high < 0
    assert after.at < 4.5

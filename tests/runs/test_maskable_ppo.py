"""What tests/agents/test_contract.py leaves open for `maskable-ppo`: that it learns, resumes and avoids leaks."""

import numpy as np
import pytest
import torch

from cochpl_agent import Training
from mtamcr_bench import Job, load_agent, train
from mtamcr_bench.maskable_ppo import MaskablePPO
from mtamcr_env import MtamcrError, evaluate


@pytest.mark.parametrize("sign", [1, -1])
def test_the_policy_learns_unless_its_loss_is_negated(demo, monkeypatch, sign):
    backward = torch.Tensor.backward
    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: backward(sign * loss))
    agent = MaskablePPO(demo, prior="history", rounds=1, valid_episodes=1)
    points = []
    agent.fit(Training(episodes=800, log=points.append))
    results = evaluate(agent, demo, split="valid", episodes=300)
    assert (results.at < 5 and results.sr > 0.95) == (sign == 1)
    assert [point["split"] for point in points] == ["train", "valid"]


def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path):
    settings = {"prior": "history", "rounds": 2, "parallel_conversations": 8, "valid_episodes": 10}
    job = Job("maskable-ppo", episodes=60, settings=settings)
    numpy_state = np.random.get_state()[1].copy()
    expected = train(job, tmp_path / "whole")
    assert np.array_equal(np.random.get_state()[1], numpy_state)

    def interrupt_second_round(point):
        if (tmp_path / "resumed/checkpoint.npz").exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(job, tmp_path / "resumed", watch=interrupt_second_round)
    actual = train(job, tmp_path / "resumed", resume=True)
    assert actual.curves() == expected.curves()
    np.testing.assert_equal(load_agent(actual.directory).weights(), load_agent(expected.directory).weights())


def test_a_prior_that_was_fitted_on_train_is_refused(demo):
    class MemorisingPrior:
        fitted_splits = ("train",)

        def compute_logits(self, users, items):
            return np.zeros(len(items))

    with pytest.raises(MtamcrError, match="fitted on the train split"):
        MaskablePPO(demo, prior=MemorisingPrior()).fit(Training(episodes=1))

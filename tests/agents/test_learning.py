"""Every learned agent learns a small task, and fails it when its loss is negated."""

import numpy as np
import pytest
import torch
from set_model import dataset_of

from cochpl_agent import Planner, Training
from cochpl_agent.networks.inputs import PolicyInput
from cochpl_agent.priors.learned import fitting
from cochpl_agent.training.algorithm import Algorithm
from cochpl_agent.training.dqn import TurnRecord
from cochpl_agent.training.reinforce import ActionRecord
from mtamcr_bench.registry import AGENTS, create_settings, resolve_agent_class
from mtamcr_env import RECOMMEND, Conversations, Rules, evaluate

LEARNERS = [name for name in AGENTS if name not in ("abs-greedy", "max-entropy", "planner", "maskable-ppo")]
RULES = Rules(max_items=8, max_turns=8)
# Item i has attribute 8 and the attributes of its bits. User 0 always wants item 0; user 1 wants any item.
PAIRS = np.array([(0, 0)] * 128 + [(1, item) for item in range(128)])
DATASET = dataset_of(
    [{8, *(bit for bit in range(7) if item >> bit & 1)} for item in range(128)],
    n_users=2,
    train=PAIRS,
    test=PAIRS[128:],
    valid=[],
)


class TruePrior:
    fitted_splits = ()
    item_vectors = np.ones((128, 2))

    def compute_logits(self, users, items):
        return np.where((users == 0) & (items != 0), -20.0, 0.0)


@torch.no_grad()
def estimate_return(agent, conversation):
    """The return that the agent's network expects from `conversation`."""
    record = agent.select_turns(conversation).record
    if isinstance(record, ActionRecord):
        return agent.network(record.inputs)[1].item()
    if isinstance(record, TurnRecord):
        outputs = agent.network(PolicyInput(agent, RULES, *record.observation))
        return min(values.max().item() for values in (outputs if isinstance(outputs, tuple) else [outputs]))
    inputs = PolicyInput(agent, RULES, record)
    state = agent.network.encode_states(inputs)
    return agent.network.compute_choice_values(RECOMMEND, state, inputs.get_shortlist(RECOMMEND)).max().item()


def solves_task(name):
    """Whether the agent finds nearly every target, and knows that user 0 is worth a success less about one turn."""
    settings = {"rounds": 1, "parallel_conversations": 40, "batch_size": 32, "learning_rate": 3e-3}
    if name in ("crm", "ear"):
        settings |= {"imitation": 0.0, "batch_size": 64}
    else:
        settings |= {"updates_per_episode": 0.3, "target_rate": 0.3, "exploration": 0.3}
    agent = resolve_agent_class(name)(DATASET, RULES, create_settings(name, settings), prior=TruePrior())
    agent.fit(Training(episodes=1000 if name in ("crm", "ear") else 300))
    expected_return = estimate_return(agent, Conversations.opened(DATASET.catalogue, RULES, [0], [[8]]))
    results = evaluate(agent, DATASET)
    return results.sr > 0.8 and abs(expected_return - (1 - 1 / RULES.max_turns)) < 0.4


@pytest.mark.parametrize("name", LEARNERS)
def test_the_policy_learns(name):
    assert solves_task(name)


@pytest.mark.parametrize("name", [name for name in LEARNERS if "-" not in name])  # a variant has its method's loss
def test_a_negated_loss_fails_the_learning_test(name, monkeypatch):
    compute_gradients = Algorithm.compute_gradients
    monkeypatch.setattr(Algorithm, "compute_gradients", lambda self, loss: compute_gradients(self, -loss))
    assert not solves_task(name)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_learned_prior_beats_popularity_unless_its_loss_is_negated(sign, demo, monkeypatch, tmp_path):
    monkeypatch.setenv("MTAMCR_HOME", str(tmp_path))
    compute_loss = fitting.compute_loss
    monkeypatch.setattr(fitting, "compute_loss", lambda *arguments: sign * compute_loss(*arguments))
    results = []
    for prior in ("learned", "popularity"):
        planner = Planner(demo, prior=prior, refit=False, passes=1, option_rule="threshold")
        planner.fit()
        results.append(evaluate(planner, demo, split="valid", episodes=600))
    assert (results[0].minus(results[1]).high < -0.05) == (sign == 1)

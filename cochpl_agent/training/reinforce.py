"""REINFORCE with a learned baseline, after a phase of imitation, for CRM and EAR."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import torch

from cochpl_agent.base import TrainableAgent
from cochpl_agent.training.algorithm import Algorithm
from mtamcr_env.evaluation import Step
from mtamcr_env.rules.rewards import Rewards


class ActionRecord(NamedTuple):
    """The record of a `Decision`: the network's input (a tuple of arrays), the actions, and whether they imitate."""

    inputs: Any
    actions: np.ndarray
    is_imitation: bool


class Transition(NamedTuple):
    """One turn. `outcome` is its reward until its conversation ends, and then its discounted return."""

    inputs: Any
    action: int
    is_imitation: bool
    outcome: float


class Reinforce(Algorithm[list[Transition]]):
    """Trains a network that returns the log-probability of each action and the state's expected return."""

    def __init__(self, agent: TrainableAgent, rewards: Rewards, planned_episodes: int) -> None:
        super().__init__(agent, rewards, planned_episodes)
        self._unfinished: defaultdict[int, list[Transition]] = defaultdict(list)
        self._queue: list[Transition] = []

    def collect_transitions(self, actor: TrainableAgent, step: Step, record: ActionRecord) -> list[Transition]:
        """The transitions of the conversations that `step` ends, last turn first."""
        finished = []
        rows = map(record.inputs._make, zip(*record.inputs, strict=True))
        for episode, inputs, action, reward, done in zip(
            step.episode.tolist(), rows, record.actions.tolist(), step.reward.tolist(), step.done, strict=True
        ):
            self._unfinished[episode].append(Transition(inputs, action, record.is_imitation, reward))
            discounted_return = 0.0
            for transition in reversed(self._unfinished.pop(episode)) if done else ():
                discounted_return = transition.outcome + self.settings.discount * discounted_return
                finished.append(transition._replace(outcome=discounted_return))
        return finished

    def learn(self, transitions: list[Transition]) -> None:
        self._queue += transitions
        while len(self._queue) >= self.settings.batch_size:
            with self.time_updates():
                self._run_update()

    def finish_round(self) -> None:
        if self._queue:
            with self.time_updates():
                self._run_update()

    def _run_update(self) -> None:
        inputs, actions, is_imitation, returns = zip(*self._queue[: self.settings.batch_size], strict=True)
        del self._queue[: self.settings.batch_size]
        log_probabilities, expected_returns = self.network(inputs[0]._make(map(np.array, zip(*inputs, strict=True))))
        taken = log_probabilities.gather(1, self.to_tensor(np.array(actions))[:, None])[:, 0]
        advantages = self.to_tensor(np.array(returns, np.float32)) - expected_returns
        weights = torch.where(self.to_tensor(np.array(is_imitation)), 1, advantages.detach())
        self.compute_gradients((advantages.square() - taken * weights).mean())
        self.apply_gradient_step()

"""Agents that are not a `TrainableAgent`, with each form of `fit`."""

import numpy as np

from mtamcr_env.random_agent import RandomAgent


class UnstorableAgent:
    """Learns its random seed, so its play shows whether `fit` ran."""

    def __init__(self, dataset, rules, seed=0):
        self.seed = seed

    def fit(self, training):
        self.seed += training.episodes
        training.log({"episodes": 5, "loss": 0.1})
        training.log({"entropy": np.float32(0.5), "phase": "warm-up"})

    def act(self, conversations):
        return RandomAgent(self.seed).act(conversations)


class StorableAgent(UnstorableAgent):
    def weights(self):
        return {"seed": np.array(self.seed)}

    def load_weights(self, weights):
        self.seed = int(weights["seed"])


class TwoArgumentFit(StorableAgent):
    def fit(self, users, items):
        raise AssertionError("must not be called")


class DatasetFit(StorableAgent):
    def fit(self, dataset):
        self.seed = dataset.n_items


class MembersOnlyAgent:
    """Sends empty turns to anonymous users."""

    def __init__(self, dataset, rules):
        pass

    def act(self, conversations):
        turns = RandomAgent().act(conversations)
        turns.choices[conversations.user < 0] = -1
        return turns

    def get_usage(self):
        return {"requests": 3}

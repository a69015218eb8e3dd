"""Small random catalogues, the fewest expected turns that any policy needs on them, and what an agent needs."""

from collections import defaultdict
from functools import cache
from itertools import combinations

import numpy as np
from agent_helpers import run_chat

from cochpl_agent.base import Training
from cochpl_agent.planner.agent import Planner
from cochpl_agent.planner.settings import PlannerSettings
from mtamcr_env import Dataset, Rules
from mtamcr_env.data.catalogue import Catalogue


def build_small_case(seed, n_items, n_attributes, rules, **settings):
    """A planner with the true prior, and each item's attributes and probability. All items have attribute 0."""
    random = np.random.default_rng(seed)
    has = random.random((n_items, n_attributes)) < random.uniform(0.1, 0.5, n_attributes)
    has[:, 0] = True
    counts = np.minimum(random.lognormal(1.5, 1.0, n_items).astype(int), 99)
    history = [(user, item) for item in range(n_items) for user in range(counts[item])]
    dataset = Dataset("small", 100, Catalogue(n_items, n_attributes, np.argwhere(has)), {"history": history})
    planner = Planner(dataset, rules, PlannerSettings(prior="popularity", **settings))
    planner.fit(Training())
    probabilities = (counts + 1) / has.sum(axis=1)
    return planner, has, probabilities / probabilities.sum()


def compute_best_turns(has, probabilities, rules: Rules):
    """Tries every set of questions and every full list in every state, with no deadline."""
    holders = [frozenset(np.flatnonzero(column).tolist()) for column in has.T]

    @cache
    def cost(items):
        mass = sum(probabilities[item] for item in items)
        if len(items) <= rules.max_items:
            return mass
        options = [cost(items - set(shown)) for shown in combinations(items, rules.max_items)]
        useful = {having & items for having in holders} - {items, frozenset()}
        for asked in combinations(useful, min(rules.max_attributes, len(useful))) if useful else ():
            cells = defaultdict(set)
            for item in items:
                cells[tuple(item in having for having in asked)].add(item)
            options.append(sum(cost(frozenset(cell)) for cell in cells.values()))
        return mass + min(options)

    return cost(frozenset(range(len(has))))


def compute_gap(seed, n_items, n_attributes, rules, **settings):
    """How many more turns the planner needs than the best policy, as a share."""
    planner, has, probabilities = build_small_case(seed, n_items, n_attributes, rules, **settings)
    turns = [
        run_chat(planner.start(None, [0], "exact"), item, np.flatnonzero(row)).turns for item, row in enumerate(has)
    ]
    return probabilities @ turns / compute_best_turns(has, probabilities, rules) - 1

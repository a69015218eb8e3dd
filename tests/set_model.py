"""The protocol restated with plain sets, as an independent check on the compiled rules."""

import numpy as np

from mtamcr_env.data.catalogue import Catalogue
from mtamcr_env.data.dataset import Dataset


def dataset_of(items, n_attributes=None, n_users=1, **splits):
    """A dataset from one set of attributes for each item. By default user 0 wants every item in every split."""
    edges = [(item, attribute) for item, held in enumerate(items) for attribute in held]
    catalogue = Catalogue(len(items), n_attributes or 1 + max(attribute for _, attribute in edges), edges)
    everything = np.array([(0, item) for item in range(len(items))])
    return Dataset("test", n_users, catalogue, {"train": everything, "valid": everything, "test": everything} | splits)


class SetModel:
    def __init__(self, items, opening, prune_rejected=True, allowed_errors=0):
        self.items, self.opening = items, opening
        self.prune_rejected, self.allowed_errors = prune_rejected, allowed_errors
        self.accepted, self.rejected, self.skipped, self.rejected_items = [opening], [], [], []

    def errors(self, held):
        return len(set(self.accepted) - held) + self.prune_rejected * len(set(self.rejected) & held)

    def candidate_items(self):
        fitting = {
            item
            for item, held in enumerate(self.items)
            if self.opening in held and self.errors(held) <= self.allowed_errors
        }
        return fitting - set(self.rejected_items)

    def candidate_attributes(self):
        held = set().union(*(self.items[item] for item in self.candidate_items()))
        return held - set(self.accepted + self.rejected + self.skipped)

    def legal(self, option, choices, limit):
        pool = self.candidate_items() if option else self.candidate_attributes()
        return [choice for choice in dict.fromkeys(choices) if choice in pool][:limit]

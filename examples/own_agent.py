"""An agent of one's own. Run this file, or: mtamcr evaluate examples.own_agent:Halver --dataset demo"""

import numpy as np

from mtamcr_env import ASK, RECOMMEND, Conversations, Dataset, Rules, Turns, evaluate, load_dataset


class Halver:
    """Asks about the attributes that best halve the candidates, then lists the most popular ones left."""

    def __init__(self, dataset: Dataset, rules: Rules) -> None:
        self.rules = rules
        self.popularity = dataset.history.sum(axis=0)

    def act(self, conversations: Conversations) -> Turns:
        turns = Turns.empty(conversations)
        for i in range(len(conversations)):
            items, attributes = conversations.candidate_items(i), conversations.candidate_attributes(i)
            share = conversations.catalogue.matrix[items].sum(axis=0)[attributes] / len(items)
            if len(items) > 2 * self.rules.max_items and (share < 1).any():
                option, ranked = ASK, attributes[np.argsort(np.abs(share - 0.5))]
            else:
                option, ranked = RECOMMEND, items[np.argsort(-self.popularity[items])]
            choices = ranked[: self.rules.limit(option)]
            turns.option[i], turns.choices[i, : len(choices)] = option, choices
        return turns


if __name__ == "__main__":
    demo = load_dataset("demo")
    print(evaluate(Halver(demo.without_test(), Rules()), demo, episodes=500))

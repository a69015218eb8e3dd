"""Random legal play: the lowest baseline, and the workload under which the simulator is timed."""

import numpy as np

from mtamcr_env.agent import Turns
from mtamcr_env.compiled import kernel
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.catalogue import CatalogueIndex
from mtamcr_env.rules import candidates
from mtamcr_env.rules.settings import ASK, RECOMMEND, StateLayout


@kernel
def _draw_turns(index: CatalogueIndex, layout: StateLayout, rows: np.ndarray, luck: np.ndarray, turns: Turns) -> None:
    for row_index in range(len(rows)):
        bits = candidates.compute_candidate_set(index, layout, rows[row_index])
        pool = np.empty(max(index.n_attributes, index.n_items), np.uint32)
        pool_size = 0
        if luck[row_index, 0] < 0.5:
            mask = candidates.compute_attribute_mask(index, layout, rows[row_index], bits)
            for attribute in range(len(mask)):
                pool[pool_size] = attribute
                pool_size += mask[attribute]
        turns.option[row_index] = ASK if pool_size else RECOMMEND
        limit = layout.max_attributes if pool_size else layout.max_items
        if not pool_size:
            pool_size = candidates.write_members(bits, pool)
        for position in range(min(limit, pool_size)):
            drawn = position + int(luck[row_index, position + 1] * (pool_size - position))
            turns.choices[row_index, position] = pool[drawn]
            pool[drawn] = pool[position]


class RandomAgent:
    """Asks or recommends with equal probability, and fills the turn with uniformly drawn candidates."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def act(self, conversations: Conversations) -> Turns:
        turns = Turns.empty(conversations)
        luck = conversations.luck(self.seed, conversations.rules.width + 1)
        _draw_turns(conversations.catalogue.index, conversations.rules.layout, conversations.rows, luck, turns)
        return turns

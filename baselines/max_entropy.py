"""Max Entropy (Lei et al., 2020)."""

from dataclasses import dataclass

import numpy as np

from baselines import presets
from cochpl_agent.base import Decision, Exploration, TrainableAgent
from cochpl_agent.ranking import AttributeRanking, RankingSettings, compose_turns
from mtamcr_env.conversations import Conversations


@dataclass(frozen=True)
class MaxEntropySettings(RankingSettings):
    prior: str = "fm"
    attribute_ranking: AttributeRanking = "entropy"

    PRESETS = {"paper": presets.SCORING}  # noqa: RUF012


def compute_recommend_probability(item_counts: np.ndarray, max_items: int) -> np.ndarray:
    return np.minimum(1, max_items / np.maximum(item_counts, 1))


class MaxEntropy(TrainableAgent):
    """Recommends with probability `max_items / candidates`, and otherwise asks the attribute of highest entropy."""

    settings_type = MaxEntropySettings

    def select_turns(self, conversations: Conversations, exploration: Exploration | None = None) -> Decision[None]:
        summary = self.ranker.rank_candidates(conversations).summary
        probability = compute_recommend_probability(summary.n_items, conversations.rules.max_items)
        ask_mask = conversations.luck(self.seed)[:, 0] >= probability
        return Decision(compose_turns(conversations, ask_mask, summary.attributes[:, :1], summary.items), None)

"""Abs Greedy (Christakopoulou et al., 2016)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from baselines import presets
from baselines.reflection import ReflectionSettings, build_reflecting_ranker
from cochpl_agent.base import Decision, Exploration, TrainableAgent
from cochpl_agent.ranking import AttributeRanking, compose_turns
from mtamcr_env.conversations import Conversations


@dataclass(frozen=True)
class AbsGreedySettings(ReflectionSettings):
    prior: str = "fm"
    fm_variant: Literal["full", "plain"] = "plain"
    attribute_ranking: AttributeRanking = "entropy"

    PRESETS = {"paper": presets.SCORING}  # noqa: RUF012


class AbsGreedy(TrainableAgent):
    """Never asks. It lists the plain FM's best items, and reflects on each rejected list."""

    settings_type = AbsGreedySettings

    def select_turns(self, conversations: Conversations, exploration: Exploration | None = None) -> Decision[None]:
        summary = build_reflecting_ranker(self).rank_candidates(conversations).summary
        ask_mask = np.zeros(len(conversations), bool)
        return Decision(compose_turns(conversations, ask_mask, summary.attributes, summary.items), None)

"""The CoCHPL agent."""

import numpy as np
import torch

from cochpl_agent.base import Decision, Exploration, TrainableAgent
from cochpl_agent.cochpl.algorithm import OptionCriticAlgorithm
from cochpl_agent.cochpl.chain import ChainBuilder
from cochpl_agent.cochpl.network import OptionCritic
from cochpl_agent.cochpl.settings import CoCHPLSettings
from cochpl_agent.summary import CandidateSummary
from cochpl_agent.tensors import limit_torch_threads
from mtamcr_env.conversations import Conversations
from mtamcr_env.rules.rewards import Rewards


class CoCHPL(TrainableAgent):
    """Chain-of-Choice Hierarchical Policy Learning (Fan et al., arXiv 2310.17922).

    An option-critic agent: it selects ask or recommend, then a chain of choices on predicted answers, until a learned
    termination function ends the chain. It takes the arguments of `TrainableAgent`, with `CoCHPLSettings`.
    docs/cochpl.md lists the departures from the paper.
    """

    settings_type = CoCHPLSettings

    def build_network(self) -> OptionCritic:
        return OptionCritic(self.embeddings, self.settings)

    def build_algorithm(self, rewards: Rewards, episodes: int) -> OptionCriticAlgorithm:
        return OptionCriticAlgorithm(self, rewards, episodes)

    def select_turns(
        self, conversations: Conversations, exploration: Exploration | None = None
    ) -> Decision[CandidateSummary]:
        builder = ChainBuilder(self, conversations, exploration)
        return Decision(builder.build_turns(), builder.start.summary)

    def predict(self, conversations: Conversations) -> np.ndarray:
        """The predicted probability of a yes to each choice that `act` would send, padded with NaN."""
        with torch.inference_mode(), limit_torch_threads():
            builder = ChainBuilder(self, conversations, predicts_items=True)
            builder.build_turns()
        return builder.predictions

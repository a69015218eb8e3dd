"""CRM (Sun and Zhang, 2018)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from baselines.action_policy import ActionNetwork, ActionPolicySettings, MethodState, select_actions
from cochpl_agent.base import Decision, Exploration, TrainableAgent
from cochpl_agent.training.reinforce import ActionRecord, Reinforce
from mtamcr_env.conversations import Conversations
from mtamcr_env.rules.rewards import Rewards
from mtamcr_env.rules.settings import MISSED


@dataclass(frozen=True)
class CRMSettings(ActionPolicySettings):
    fm_variant: Literal["full", "plain"] = "plain"
    stop_at_miss: bool = False


class CRM(TrainableAgent):
    """A policy gradient whose state is which attributes are accepted, over the plain FM.

    The simulated user gives ids, so no belief tracker reads text. It continues after a rejected list, as EAR's
    authors ran it. With `stop_at_miss` it stops there and leaves its remaining turns empty.
    """

    settings_type = CRMSettings

    def build_network(self) -> ActionNetwork:
        return ActionNetwork(self.dataset.n_attributes, 0, self.dataset.n_attributes)

    def build_algorithm(self, rewards: Rewards, episodes: int) -> Reinforce:
        return Reinforce(self, rewards, episodes)

    def select_turns(
        self, conversations: Conversations, exploration: Exploration | None = None
    ) -> Decision[ActionRecord]:
        summary = self.ranker.rank_candidates(conversations, length=self.settings.open_attributes).summary
        accepted = conversations.field("accepted").copy()
        state = MethodState(accepted, np.ones(accepted.shape), np.zeros((len(accepted), 0)))
        decision = select_actions(self, conversations, summary, state, exploration)
        if self.settings.stop_at_miss:
            decision.turns.choices[(conversations.field("outcomes") == MISSED).any(axis=1)] = -1
        return decision

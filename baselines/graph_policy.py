"""The policy of UNICORN, MCMIPL and DAHCR: values over two shortlists, and the turn that they lead to."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from baselines import presets
from baselines.attribute_types import mark_best_type
from cochpl_agent.base import Decision, Exploration, TrainableAgent
from cochpl_agent.networks.inputs import PolicyInput
from cochpl_agent.networks.layers import NO_VALUE
from cochpl_agent.ranking import compose_turns, must_recommend
from cochpl_agent.settings import Count
from cochpl_agent.training.dqn import Observation, TurnRecord
from cochpl_agent.training.settings import GraphSettings
from mtamcr_env.conversations import Conversations
from mtamcr_env.rules.settings import ASK, RECOMMEND


@dataclass(frozen=True)
class GraphPolicySettings(GraphSettings):
    """`variant` is what an ask turn holds: the best attribute, or the best `max_attributes` of one or of any type."""

    variant: Literal["plain", "single-type", "multi-type"] = "plain"
    recommend_below: Count = 11
    updates_per_episode: Annotated[float, Field(ge=0, le=100)] = 0.1

    PRESETS = {"paper": presets.GRAPH}  # noqa: RUF012


def select_by_values(
    agent: TrainableAgent,
    conversations: Conversations,
    exploration: Exploration | None = None,
    observation: Observation | None = None,
    values: Tensor | None = None,
    ask_mask: np.ndarray | None = None,
) -> Decision[TurnRecord]:
    """Epsilon-greedy turns from the value of each shortlisted attribute, then of each shortlisted item.

    Args:
        observation: Default: the agent's ranking of `conversations`, with no context.
        values: Shape (n, 2 * shortlist length). Default: the output of the agent's network.
        ask_mask: Where to ask. Default: where the best action is an attribute.
    """
    settings = agent.settings
    rules = conversations.rules
    if observation is None:
        observation = Observation(
            agent.ranker.rank_candidates(conversations).summary, np.zeros((len(conversations), 0), np.float32)
        )
    inputs = PolicyInput(agent, rules, *observation)
    if values is None:
        values = agent.network(inputs)
    summary = observation.summary
    length = summary.attributes.shape[1]
    scores = values.cpu().numpy()
    bonuses = settings.choice_bonus * np.hstack([inputs.features.get_preferences(kind) for kind in (ASK, RECOMMEND)])
    if exploration:
        explore_mask = exploration.random.random((len(scores), 1)) < settings.exploration
        scores = np.where(explore_mask & (scores > NO_VALUE), exploration.random.random(scores.shape), scores)
        bonuses *= ~explore_mask
    if ask_mask is None:
        ask_mask = scores.argmax(axis=1) < length
    forced = (0, False) if exploration else (settings.recommend_below, settings.recommend_last_turn)
    ask_mask = ask_mask & ~must_recommend(summary, rules, *forced)

    eligible = summary.attributes >= 0
    if settings.variant == "single-type":
        ranks = 1 + np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
        eligible = mark_best_type(agent.dataset, summary.attributes, ranks)
    scores = scores + bonuses  # they order the choices of one kind, and never decide between the kinds
    limit = 1 if settings.variant == "plain" else rules.max_attributes
    question_order = np.argsort(np.where(eligible, -scores[:, :length], np.inf), axis=1, kind="stable")[:, :limit]
    is_asked = np.take_along_axis(eligible, question_order, axis=1)
    questions = np.where(is_asked, np.take_along_axis(summary.attributes, question_order, axis=1), -1)
    item_order = np.argsort(-scores[:, length:], axis=1, kind="stable")
    turns = compose_turns(conversations, ask_mask, questions, np.take_along_axis(summary.items, item_order, axis=1))
    # A list learns through its first item, the action that chose to recommend.
    actions = np.where(is_asked & ask_mask[:, None], question_order, -1)
    actions[~ask_mask, 0] = length + item_order[~ask_mask, 0]
    return Decision(turns, TurnRecord(observation, actions))

"""Reflection: adapt to a conversation's rejected lists, for that conversation only."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from cochpl_agent.base import TrainableAgent
from cochpl_agent.priors.embeddings import EmbeddingPrior, add_dot_products
from cochpl_agent.priors.fm import compute_bpr_gradient
from cochpl_agent.ranking import CandidateRanker, RankingSettings
from mtamcr_env.compiled import float_kernel, hash_integers, int64
from mtamcr_env.conversations import Conversations
from mtamcr_env.inference.posterior import Candidates


@dataclass(frozen=True)
class ReflectionSettings(RankingSettings):
    reflection_passes: Annotated[int, Field(ge=0, le=100)] = 4
    reflection_rate: Annotated[float, Field(ge=0, le=10)] = 0.001


@float_kernel
def _apply_reflection(
    queries: np.ndarray,
    item_vectors: np.ndarray,
    history_starts: np.ndarray,
    history_items: np.ndarray,
    users: np.ndarray,
    rejected: np.ndarray,
    rejected_turns: np.ndarray,
    pass_count: int,
    rate: float,
) -> None:
    for row in range(len(users)):
        if users[row] < 0:
            continue
        query = queries[row]
        positives = history_items[history_starts[users[row]] : history_starts[users[row] + 1]]
        start = 0
        while len(positives) and start < rejected.shape[1] and rejected[row, start] >= 0:
            stop = start
            while stop < rejected.shape[1] and rejected_turns[row, stop] == rejected_turns[row, start]:
                stop += 1
            for number in range(pass_count):
                for position in range(start, stop):
                    negative = int64(rejected[row, position])
                    positive = int64(positives[hash_integers(negative, number) % len(positives)])
                    step = np.float32(rate * compute_bpr_gradient(query, item_vectors, positive, negative))
                    for d in range(len(query)):
                        query[d] += step * (item_vectors[positive, d] - item_vectors[negative, d])
            start = stop


def compute_reflected_queries(agent: TrainableAgent, conversations: Conversations) -> np.ndarray:
    """Queries after BPR passes over each rejected list, with the user's history items as the positives.

    Only the query moves. It is recomputed from the public state, so nothing outlasts the conversation.
    """
    settings = agent.settings
    queries = agent.embeddings.compute_queries(conversations, settings.rejected_weight)
    _apply_reflection(
        queries,
        agent.embeddings.items,
        agent.dataset.history.indptr,
        agent.dataset.history.indices,
        conversations.user.copy(),
        conversations.field("rejected_items").copy(),
        conversations.field("rejected_items_turn").copy(),
        settings.reflection_passes,
        float(settings.reflection_rate),
    )
    return queries


def build_reflecting_ranker(agent: TrainableAgent) -> CandidateRanker:
    """The agent's ranker with reflected queries. Beside a prior without queries, their change is added to it."""

    def add_scores(conversations: Conversations, batch: Candidates) -> None:
        queries = compute_reflected_queries(agent, conversations)
        if isinstance(agent.prior, EmbeddingPrior):
            agent.prior.add_scores(conversations, batch, queries)
        else:
            queries -= agent.embeddings.compute_queries(conversations, agent.settings.rejected_weight)
            add_dot_products(batch, agent.embeddings.items, queries)

    return replace(agent.ranker, posterior=agent.posterior.with_score_term(add_scores))

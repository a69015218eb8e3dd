"""Datasets, rules and Gymnasium environments for conversational recommendation.

Importing this package registers the environment ids. All else loads on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from mtamcr_env.agent import Agent, Turns
    from mtamcr_env.chat import Chat
    from mtamcr_env.conversations import Conversations
    from mtamcr_env.data.dataset import Dataset
    from mtamcr_env.data.loading import load_dataset
    from mtamcr_env.errors import MtamcrError
    from mtamcr_env.evaluation import evaluate
    from mtamcr_env.inference.answer_model import AnswerModel
    from mtamcr_env.inference.history_prior import HistoryScorer, Scorer
    from mtamcr_env.inference.posterior import Posterior
    from mtamcr_env.inference.priors import ItemPrior
    from mtamcr_env.metrics import Results
    from mtamcr_env.policy_agent import PolicyAgent
    from mtamcr_env.rules.rewards import Rewards
    from mtamcr_env.rules.settings import ASK, RECOMMEND, Answer, Option, Rules
    from mtamcr_env.users import (
        AbandoningUser,
        ErringUser,
        HumanUser,
        MultiTargetUser,
        Questions,
        SimulatedUser,
        SkippingUser,
        TruthfulUser,
        UserContext,
    )

__version__ = "0.2.0"
__all__ = [
    "ASK",
    "RECOMMEND",
    "AbandoningUser",
    "Agent",
    "Answer",
    "AnswerModel",
    "Chat",
    "Conversations",
    "Dataset",
    "ErringUser",
    "HistoryScorer",
    "HumanUser",
    "ItemPrior",
    "MtamcrError",
    "MultiTargetUser",
    "Option",
    "PolicyAgent",
    "Posterior",
    "Questions",
    "Results",
    "Rewards",
    "Rules",
    "Scorer",
    "SimulatedUser",
    "SkippingUser",
    "TruthfulUser",
    "Turns",
    "UserContext",
    "evaluate",
    "load_dataset",
]

_EXPORTS = {
    "Agent": "agent",
    "Turns": "agent",
    "Chat": "chat",
    "Conversations": "conversations",
    "Dataset": "data.dataset",
    "load_dataset": "data.loading",
    "MtamcrError": "errors",
    "evaluate": "evaluation",
    "AnswerModel": "inference.answer_model",
    "HistoryScorer": "inference.history_prior",
    "Scorer": "inference.history_prior",
    "Posterior": "inference.posterior",
    "ItemPrior": "inference.priors",
    "Results": "metrics",
    "PolicyAgent": "policy_agent",
    "Rewards": "rules.rewards",
    "ASK": "rules.settings",
    "RECOMMEND": "rules.settings",
    "Answer": "rules.settings",
    "Option": "rules.settings",
    "Rules": "rules.settings",
    "AbandoningUser": "users",
    "ErringUser": "users",
    "HumanUser": "users",
    "MultiTargetUser": "users",
    "Questions": "users",
    "SimulatedUser": "users",
    "SkippingUser": "users",
    "TruthfulUser": "users",
    "UserContext": "users",
}

ENV_IDS = {
    "MTAMCR-LastFM-v0": "lastfm",
    "MTAMCR-Yelp-v0": "yelp",
    "MTAMCR-YelpFull-v0": "yelp-full",
    "MTAMCR-Book-v0": "book",
    "MTAMCR-MovieLens-v0": "movielens",
    "MTAMCR-ML100K-v0": "ml-100k",
    "MTAMCR-Demo-v0": "demo",
    "MTAMCR-v0": None,
}

for _id, _dataset in ENV_IDS.items():
    gymnasium.register(
        _id,
        entry_point="mtamcr_env.envs.single:ConversationEnv",
        vector_entry_point="mtamcr_env.envs.vector:ConversationVectorEnv",
        kwargs={"dataset": _dataset} if _dataset else {},
    )


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)

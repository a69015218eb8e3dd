"""The settings that the learned policies share."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from cochpl_agent.ranking import RankingSettings
from cochpl_agent.settings import Count, Fraction, PositiveCount, Weight

# One budget for the graph agents' `paper` presets, whose policies learn more slowly than the tuned ones.
PAPER_SCHEDULE = {"updates_per_episode": 0.4, "anneal": True, "rounds": 10, "valid_episodes": 500}


@dataclass(frozen=True)
class PolicySettings(RankingSettings):
    """docs/cochpl.md describes each."""

    LOGS_PRIOR_CURVES = False

    rewards: Literal["turns", "cochpl", "mcmipl"] = "turns"
    policy_split: Literal["train", "history"] = "train"
    discount: Fraction = 0.999
    optimizer: Literal["adam", "rmsprop"] = "adam"
    learning_rate: Fraction = 1e-3
    anneal: bool = True
    weight_decay: Fraction = 1e-6
    parallel_conversations: PositiveCount = 200
    rounds: PositiveCount = 5
    valid_episodes: Annotated[int, Field(ge=1, le=10**8)] = 1000
    extra_inputs: bool = True
    recommend_last_turn: bool = True

    @property
    def reads_clock(self) -> bool:
        """Whether the network reads the turn and the length of the chain."""
        return True

    def get_count_splits(self) -> tuple[str, ...]:
        return ("history",)  # the policy trains on pairs that its prior has not seen


@dataclass(frozen=True)
class ReplaySettings(PolicySettings):
    updates_per_episode: Annotated[float, Field(ge=0, le=100)] = 0.2
    batch_size: PositiveCount = 128
    replay_size: Annotated[int, Field(ge=1, le=2_000_000)] = 50_000
    priority_alpha: Fraction = 0.6
    priority_beta: Fraction = 0.4
    target_rate: Fraction = 0.1
    exploration: Fraction = 0.1


@dataclass(frozen=True)
class GraphSettings(ReplaySettings):
    convolution: str = "GraphConv"
    train_embeddings: bool = False
    recommend_below: Count = 10
    choice_bonus: Weight = 1.0  # the weight of the posterior's own preference beside Q, when a choice is selected

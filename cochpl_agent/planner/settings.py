"""The planner's settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from cochpl_agent.priors.settings import PriorSettings
from cochpl_agent.settings import Fraction, Weight


@dataclass(frozen=True)
class PlannerSettings(PriorSettings):
    """docs/planner.md describes each. Those of `PriorSettings` decide what is fitted; the rest only how it plays."""

    refit: bool = True
    learning_rate: Annotated[float, Field(ge=1e-6, le=1)] = 0.01
    weight_decay: Annotated[float, Field(ge=0, le=10)] = 0.1
    error_rate: Annotated[float | None, Field(ge=0, le=0.49)] = None
    option_rule: Literal["rollout", "estimate", "threshold"] = "rollout"
    threshold: Fraction = 0.45
    particles: Annotated[int, Field(ge=128, le=8192)] = 512
    question_sets: Annotated[int, Field(ge=1, le=64)] = 6
    failure_cost: Weight = 10.0  # in turns
    hdcg_weight: Weight = 14.0  # the turns that one unit of hDCG is worth
    turns_per_doubling: Annotated[float, Field(ge=0.01, le=10)] = 1.0

    def get_prior_optimizer(self) -> tuple[float, float]:
        return self.learning_rate, self.weight_decay

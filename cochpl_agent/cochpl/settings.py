"""CoCHPL's settings. The preset `paper` is the method as its authors' code runs it."""

from dataclasses import dataclass
from typing import Literal, get_args

from cochpl_agent.priors.settings import PAPER_SCORES
from cochpl_agent.ranking import AttributeRanking
from cochpl_agent.settings import Fraction, Weight
from cochpl_agent.training.settings import PAPER_SCHEDULE, GraphSettings

Ablation = Literal["none", "random-option", "top-attributes", "top-items", "no-termination", "random-feedback"]
ABLATIONS = get_args(Ablation)[1:]


@dataclass(frozen=True)
class CoCHPLSettings(GraphSettings):
    """docs/cochpl.md describes each."""

    prior: str = "learned"
    attribute_ranking: AttributeRanking = "gain"
    ablation: Ablation = "none"
    temperature: Weight = 0.0  # of the softmax that weighs an option's shortlist; 0 takes the best
    critic_target: Literal["turn", "link"] = "turn"  # what is discounted; with "link" the state has no turn number
    termination_baseline: Literal["ending", "value"] = "ending"  # what the value of continuing is compared with
    follow_chain: bool = True  # value continuing by the link that came next, not by the best one
    termination_margin: Fraction = 0.01  # what ending a chain must gain over continuing
    feedback_weight: Weight = 0.1  # of the predictor's loss beside the critic's
    option_exploration_start: Fraction = 0.9
    option_exploration_end: Fraction = 0.1
    option_exploration_decay: Fraction = 1e-4  # for each turn

    PRESETS = {  # noqa: RUF012
        "paper": {
            **PAPER_SCORES,
            **PAPER_SCHEDULE,
            "rewards": "cochpl",
            "critic_target": "link",
            "attribute_ranking": "score",
            "weigh_answers": False,
            "extra_inputs": False,
            "temperature": 1.0,
            "choice_bonus": 0.0,
            "follow_chain": False,
            "termination_baseline": "value",
            "termination_margin": 0.0,
            "recommend_last_turn": False,
        }
    }

    @property
    def reads_clock(self) -> bool:
        return self.critic_target == "turn"

    def selects_at_once(self, option: int) -> bool:
        """Whether an ablation replaces the chain of `option` by its best choices."""
        return self.ablation == ("top-attributes", "top-items")[option]

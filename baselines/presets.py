"""The `paper` presets: each method's settings as its authors' code has them. docs/baselines.md gives the sources."""

from cochpl_agent.priors.settings import PAPER_SCORES
from cochpl_agent.training.settings import PAPER_SCHEDULE

SCORING = {"calibrate": False, "demote_history": False, "weigh_answers": False}
POLICY = SCORING | {"rewards": "mcmipl", "extra_inputs": False, "anneal": False, "recommend_last_turn": False}
SCPR = POLICY | {
    "attribute_ranking": "entropy",
    "optimizer": "rmsprop",
    "learning_rate": 0.01,
    "weight_decay": 0.0,
    "double": False,
    "exploration": 0.05,
}
GRAPH = {
    **POLICY,
    **PAPER_SCORES,
    **PAPER_SCHEDULE,
    "attribute_ranking": "score",
    "choice_bonus": 0.0,
    "recommend_last_turn": True,
}

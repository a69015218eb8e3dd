"""CoCHPL, the planner, and the parts that they share with the baselines. Each name loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cochpl_agent.base import TrainableAgent, Training
    from cochpl_agent.cochpl.agent import CoCHPL
    from cochpl_agent.cochpl.settings import CoCHPLSettings
    from cochpl_agent.fixed_rule import FixedRule
    from cochpl_agent.planner.agent import Planner
    from cochpl_agent.planner.settings import PlannerSettings
    from cochpl_agent.settings import Settings

__all__ = [
    "CoCHPL",
    "CoCHPLSettings",
    "FixedRule",
    "Planner",
    "PlannerSettings",
    "Settings",
    "TrainableAgent",
    "Training",
]

_MODULES = {
    "CoCHPL": "cochpl.agent",
    "CoCHPLSettings": "cochpl.settings",
    "FixedRule": "fixed_rule",
    "Planner": "planner.agent",
    "PlannerSettings": "planner.settings",
    "Settings": "settings",
    "TrainableAgent": "base",
    "Training": "base",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

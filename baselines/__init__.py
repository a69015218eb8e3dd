"""The eight baselines. Each name loads on first use, so those without a graph need no torch-geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from baselines.abs_greedy import AbsGreedy
    from baselines.crm import CRM
    from baselines.dahcr import DAHCR
    from baselines.ear import EAR
    from baselines.max_entropy import MaxEntropy
    from baselines.mcmipl import MCMIPL
    from baselines.scpr import SCPR
    from baselines.unicorn import UNICORN

__all__ = ["CRM", "DAHCR", "EAR", "MCMIPL", "SCPR", "UNICORN", "AbsGreedy", "MaxEntropy"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"AbsGreedy": "abs_greedy", "MaxEntropy": "max_entropy"}.get(name, name.lower())
    return getattr(import_module(f"{__name__}.{module}"), name)

"""Agents by name. A class is imported only when it is asked for."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from mtamcr_env.errors import MtamcrError, check_name
from mtamcr_env.extras import import_user_class, report_missing_extra

# The sixteen agents of the main table.
AGENTS = {
    "abs-greedy": "baselines:AbsGreedy",
    "max-entropy": "baselines:MaxEntropy",
    "crm": "baselines:CRM",
    "ear": "baselines:EAR",
    "scpr": "baselines:SCPR",
    **{
        f"{name.lower()}{suffix}": f"baselines:{name}"
        for suffix in ("", "-s", "-m")
        for name in ("UNICORN", "MCMIPL", "DAHCR")
    },
    "cochpl": "cochpl_agent:CoCHPL",
    "planner": "cochpl_agent:Planner",
}
BUILT_IN = AGENTS | {
    "fixed-rule": "cochpl_agent:FixedRule",
    "maskable-ppo": "mtamcr_bench.maskable_ppo:MaskablePPO",
    "llm": "mtamcr_bench.llm:LanguageModelAgent",
}
# The settings that a name implies.
VARIANTS = {
    name: {"variant": "single-type" if name.endswith("-s") else "multi-type"}
    for name in AGENTS
    if name.endswith(("-s", "-m"))
}


def is_own_class(name: str) -> bool:
    return ":" in name


def resolve_agent_class(name: str) -> Any:
    """A built-in agent's class, or the user's own, named `module:Class`."""
    if not is_own_class(name):
        check_name("agent", name, [*BUILT_IN, "module:Class"])
        with report_missing_extra():
            return resolve_name(BUILT_IN[name])
    found = import_user_class(name, "agent")
    if not hasattr(found, "act"):
        raise MtamcrError(f"{name} is not an agent: it must be a class with a method act(conversations).")
    return found


def create_settings(name: str, overrides: Mapping[str, Any], preset: str = "default") -> Any:
    """The settings of the `TrainableAgent` called `name`: its defaults, then `preset`, then `overrides`."""
    implied = VARIANTS.get(name, {})
    if implied and overrides.get("variant", implied["variant"]) != implied["variant"]:
        raise MtamcrError(f"The name {name} means variant={implied['variant']!r}, not {overrides['variant']!r}.")
    return resolve_agent_class(name).settings_type.create({**implied, **overrides}, preset)

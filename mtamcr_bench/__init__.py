"""The `mtamcr` command: runs, benchmark, report and chat. Nothing heavy loads before it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mtamcr_bench.jobs import Job
    from mtamcr_bench.runs import load_agent, train

__all__ = ["Job", "load_agent", "train"]

_EXPORTS = {"Job": "jobs", "load_agent": "runs", "train": "runs"}


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)

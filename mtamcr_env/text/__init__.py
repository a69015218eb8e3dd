"""Formatting and parsing of requests, turns and answers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mtamcr_env.text.formatting import (
    format_answers,
    format_dialogue,
    format_exchange,
    format_opening,
    format_outcome,
    format_request,
    format_turn,
)
from mtamcr_env.text.request import Correction, NumericRange, Request, Suggestion

if TYPE_CHECKING:
    from mtamcr_env.text.parser import MAX_TEXT_LENGTH, RequestParser, get_parser, parse_request

__all__ = [
    "MAX_TEXT_LENGTH",
    "Correction",
    "NumericRange",
    "Request",
    "RequestParser",
    "Suggestion",
    "format_answers",
    "format_dialogue",
    "format_exchange",
    "format_opening",
    "format_outcome",
    "format_request",
    "format_turn",
    "get_parser",
    "parse_request",
]


def __getattr__(name: str) -> Any:
    # Every command imports this package for `terminal`; the parser would add SciPy to their start-up.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.parser"), name)

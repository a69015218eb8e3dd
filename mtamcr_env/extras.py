"""Imports that may fail: the libraries of an optional install, and a user's own classes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from mtamcr_env.errors import MtamcrError

EXTRA_OF = {
    "torch": "agents",
    "torch_geometric": "agents",
    "matplotlib": "agents",
    "jinja2": "agents",
    "dask": "cluster",
    "distributed": "cluster",
    "stable_baselines3": "sb3",
    "sb3_contrib": "sb3",
    "tensorboard": "tensorboard",
    "PIL": "video",
    "fastapi": "web",
    "starlette": "web",
    "uvicorn": "web",
    "sqlalchemy": "web",
    "prometheus_client": "web",
    "psycopg": "postgresql",
    "onnxruntime": "embeddings",
    "tokenizers": "embeddings",
    "huggingface_hub": "embeddings",
    "openai": "llm",
    "openenv": "openenv",
}


@contextmanager
def report_missing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0]
        if library not in EXTRA_OF:
            raise
        extra = EXTRA_OF[library]
        raise MtamcrError(
            f"This needs {library}, from the '{extra}' extra: run `pip install \".[{extra}]\"` in the mtamcr checkout."
        ) from error


def import_user_class(name: str, kind: str) -> Any:
    """The class that `name`, `module:Class`, refers to. `kind` says in an error what it was meant to be."""
    # An installed command does not look in the working directory, where such a module usually is.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise MtamcrError(f"Could not import the {kind} {name} ({error}). Name it as module:Class.") from error
    if not isinstance(found, type):
        raise MtamcrError(f"The {kind} {name} must be a class, not {found!r:.100}.")
    return found

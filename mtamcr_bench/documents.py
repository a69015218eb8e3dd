"""The JSON documents of runs and benchmark cells: conversion on writing, validation on reading."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from mtamcr_env import storage


def convert_to_json(value: Any, significant_digits: int = 17) -> Any:
    """Convert what an agent logged or returned to strict JSON types. NaN and infinities become `None`."""
    if hasattr(value, "tolist"):  # numpy arrays and scalars, and torch tensors
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): convert_to_json(element, significant_digits) for key, element in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(element, significant_digits) for element in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.{significant_digits}g}") if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def is_number(value: object) -> bool:
    return isinstance(value, int | float)


def read_validated[Model: BaseModel](path: Path, schema: type[Model], latest_format: int, remedy: str) -> Model:
    """Read the document at `path` as `schema`. Raises `MtamcrError`, ending with `remedy`, if it does not validate."""
    content = storage.read_document(path, latest_format, remedy)
    with storage.report_corruption(path, remedy):
        try:
            return schema.model_validate(content)
        except ValidationError as error:
            detail = error.errors()[0]
            raise ValueError(f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}") from error

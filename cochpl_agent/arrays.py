"""Nested groups of arrays: as the dotted keys of an `.npz` file, and as batches in named tuples."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mtamcr_env.storage import Arrays


def add_key_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def select_key_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The inverse of `add_key_prefix`."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def pad_last_axis(array: np.ndarray, width: int) -> np.ndarray:
    """`array` with its last axis extended to `width` by -1."""
    if array.shape[-1] == width:
        return array
    padded = np.full((*array.shape[:-1], width), -1, array.dtype)
    padded[..., : array.shape[-1]] = array
    return padded


def take_rows(batch: Any, rows: Any) -> Any:
    """The `rows` of each array of `batch`, a `NamedTuple` of arrays or of such tuples."""
    return batch[rows] if isinstance(batch, np.ndarray) else batch._make(take_rows(field, rows) for field in batch)


def concatenate_rows(parts: Sequence[Any]) -> Any:
    """Batches like those of `take_rows`, joined. Last axes that differ are padded with -1."""
    first = parts[0]
    if not isinstance(first, np.ndarray):
        return first._make(map(concatenate_rows, zip(*parts, strict=True)))
    width = max(part.shape[-1] for part in parts)
    return np.concatenate([pad_last_axis(part, width) for part in parts] if first.ndim > 1 else parts)

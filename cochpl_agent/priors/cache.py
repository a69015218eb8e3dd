"""The disk cache of pretrained arrays, which every prior shares."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cochpl_agent.arrays import add_key_prefix, select_key_prefix
from mtamcr_env import storage
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.kernel_cache import hash_sources
from mtamcr_env.storage import Arrays
from mtamcr_env.threads import limit_blas_threads


class Pretrained(NamedTuple):
    """The result of a pretraining: its arrays, facts such as `pretraining_seconds`, and learning curves."""

    arrays: Arrays
    facts: dict[str, Any]
    curves: list[dict[str, Any]]


def load_or_pretrain(
    name: str, dataset: Dataset, recipe: Sequence[Any], pretrain: Callable[[], Pretrained]
) -> Pretrained:
    """The result of `pretrain()`, cached by `dataset`, `recipe` and the source of the module that defines it."""
    source_hash = hash_sources(pretrain.__code__.co_filename)
    key = hashlib.sha256(repr((source_hash, dataset.fingerprint, *recipe)).encode()).hexdigest()[:24]
    path = storage.get_cache_home() / "pretrained" / f"{name}-{key}.npz"
    if path.exists():
        remedy = "Delete it, and the prior is fitted again."
        with storage.report_corruption(path, remedy):
            stored = storage.read_arrays(path, remedy)
            return Pretrained(select_key_prefix("arrays", stored), *json.loads(stored["record"].item()))
    started = time.perf_counter()
    with limit_blas_threads():
        result = pretrain()
    result.facts["pretraining_seconds"] = time.perf_counter() - started
    record = np.array(json.dumps([result.facts, result.curves]))
    with suppress(OSError):  # a full or read-only cache must not lose the result
        storage.write_arrays(path, {"record": record, **add_key_prefix("arrays", result.arrays)})
    return result

"""What a worker does with a cell: train, evaluate, and measure the cost. It writes no result."""

import gc
import os
import pickle
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from mtamcr_bench.benchmark import transcripts
from mtamcr_bench.benchmark.cells import COUNT_BINS, Cell, Record
from mtamcr_bench.benchmark.versions import SourceHasher
from mtamcr_bench.documents import convert_to_json
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.errors import MtamcrError
from mtamcr_env.metrics import ConversationLog

SIGNIFICANT_DIGITS = 5

# Clocks, peak memory and torch's seed belong to the process, and a Dask worker may have several threads.
_PROCESS_LOCK = threading.Lock()
_LOADED_SOURCES = SourceHasher(pin_imported=True)


class Failure(NamedTuple):
    reason: str
    traceback: str = ""


def _read_proc_field(path: str, name: str) -> str | None:
    with suppress(OSError):
        if match := re.search(rf"^{name}\s*:\s*(.+)", Path(path).read_text(), re.MULTILINE):
            return match[1]
    return None


@contextmanager
def _measure_time(cost: dict[str, Any], stage: str) -> Iterator[None]:
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    yield
    cost[f"{stage}_seconds"] = time.perf_counter() - wall_start
    cost[f"{stage}_cpu_seconds"] = time.process_time() - cpu_start


def _compute_bins(log: ConversationLog, dataset: Dataset) -> dict[str, np.ndarray]:
    users, targets, _ = log.episodes.T
    history = dataset.history
    counts = {
        "popularity": np.bincount(history.indices, minlength=dataset.n_items)[targets],
        "history_length": np.where(users >= 0, np.diff(history.indptr)[users], 0),
    }
    return {name: np.digitize(values, COUNT_BINS) - 1 for name, values in counts.items()}


def measure_cell(cell: Cell, dataset: Dataset, device: str = "cpu") -> Record:
    """Train and evaluate `cell` in this process."""
    job = cell.job
    if job.resolve_settings() != cell.settings:
        raise MtamcrError(f"This worker has other defaults for {job.agent}. Give it the same code as the command.")
    gc.collect()
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # reset the peak memory of the worker's earlier cells
    cost: dict[str, Any] = {"device": device, "processor": _read_proc_field("/proc/cpuinfo", "model name")}
    curves: list[dict[str, Any]] = []
    with _measure_time(cost, "training"):
        agent = job.build(dataset, device)
        facts = job.fit(agent, log=lambda point: curves.append(convert_to_json(point)))
    with _measure_time(cost, "evaluation"):
        results = job.evaluate(agent, dataset, split=cell.split, episodes=cell.conversations)
    peak_memory = _read_proc_field("/proc/self/status", "VmHWM")
    cost["peak_megabytes"] = peak_memory and round(int(peak_memory.split()[0]) * 1024 / 1e6)
    dialogues = transcripts.record_transcripts(agent, cell, dataset) if transcripts.is_case_study(cell, dataset) else []
    summaries = {"facts": facts, "cost": cost, "curves": curves, "transcripts": dialogues}
    return Record(
        cell,
        replace(results, log=None),
        bins=_compute_bins(results.log, dataset) if results.log else {},
        created=datetime.now(UTC).isoformat(timespec="microseconds"),
        **convert_to_json(summaries, SIGNIFICANT_DIGITS),
    )


def _limit_to_one_thread() -> None:
    """Workers take a core each. The variables cover libraries that load later, the calls those already loaded."""
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")})
    with suppress(RuntimeError):  # numba's own pool was started by an earlier task
        numba.config.reload_config()
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _check_version(cell: Cell) -> None:
    version = _LOADED_SOURCES.compute_version(cell.job, cell.settings)
    if version != cell.version:
        raise MtamcrError(
            f"This worker has version {version} of {cell.job.agent}, and the command had {cell.version}. The code "
            "was edited during the benchmark, or a cluster's worker has other code and needs a restart."
        )


@lru_cache(maxsize=1)
def _unpickle_dataset(pickled_dataset: bytes) -> Dataset:
    return pickle.loads(pickled_dataset)


def execute_cell(cell: Cell, pickled_dataset: bytes, device: str) -> Record | Failure:
    """The task of a worker process. An exception returns as text, which is always picklable."""
    with _PROCESS_LOCK:
        try:
            _limit_to_one_thread()
            _check_version(cell)
            record = measure_cell(cell, _unpickle_dataset(pickled_dataset), device)
            _check_version(cell)  # covers the modules that training imported
        except (Exception, SystemExit) as error:
            return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())
        return record

"""A cell of a grid, and the small file that holds its result."""

import base64
import hashlib
import json
import re
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from mtamcr_bench import migrations
from mtamcr_bench.documents import read_validated
from mtamcr_bench.jobs import Job
from mtamcr_env import storage
from mtamcr_env.metrics import METRICS, Results, format_conversation_list

FORMAT = 2
CELLS = "cells"
CONVERSATIONS = 4000
REMEDY = "Restore it from a copy, or delete it and repeat the benchmark command."

# The lower bounds of the bins of a count in the history split.
COUNT_BINS = (0, 1, 4, 16, 64, 256)


def get_overrides(job: Job) -> dict[str, Any]:
    """The fields and settings in which `job` differs from the standard job of its agent, dataset and seed."""
    standard = vars(Job(job.agent, job.dataset, job.seed))
    changed = {name: value for name, value in vars(job).items() if value != standard[name] and name != "settings"}
    return changed | {
        f"agent_{name}" if name in standard else name: job.settings[name] for name in sorted(job.settings)
    }


def _make_slug(text: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", text.lower()).strip("-.")


@dataclass(frozen=True)
class Cell:
    """One training and its evaluation.

    Attributes:
        job: What to train. Its settings are only those that differ from the agent's defaults at `version`.
        split: The split to evaluate on.
        conversations: The number of conversations to evaluate.
        settings: Every setting of the agent.
        fingerprint: The fingerprint of the dataset.
        version: The version of the code, from `SourceHasher.compute_version`. `None` in format 1.
        label: The name of its row in a report. It is no part of the cell's identity.
    """

    job: Job
    split: str
    conversations: int
    settings: dict[str, Any]
    fingerprint: str
    version: str | None = None
    label: str | None = field(default=None, compare=False)

    @property
    def request_name(self) -> str:
        """Identifies what was requested, whatever the data and the version."""
        job = self.job
        overrides = list(get_overrides(job).items())
        overrides += [("split", self.split)] * (self.split != "test")
        overrides += [("conversations", self.conversations)] * (self.conversations != CONVERSATIONS)
        digest = hashlib.sha256(json.dumps([job.dataset, job.agent, job.seed, overrides]).encode()).hexdigest()
        parts = [Path(job.dataset).name, job.agent, f"seed-{job.seed}"]
        parts += [f"{name}-{value}" for name, value in overrides]
        return f"{'_'.join(map(_make_slug, parts))[:120]}_{digest[:8]}"

    @property
    def name(self) -> str:
        """The stem of the cell's file. Other data gives the same name, so that the conflict is detected."""
        return f"{self.request_name}_v{_make_slug(self.version)}" if self.version else self.request_name

    def get_path(self, directory: Path) -> Path:
        return directory / CELLS / f"{self.name}.json"


def _encode_bytes(values: np.ndarray) -> str:
    """Turns and ranks fit in a byte each, by the limits of `Rules`."""
    compressor = zlib.compressobj(9, strategy=zlib.Z_RLE)
    return base64.b64encode(compressor.compress(values.astype(np.uint8).tobytes()) + compressor.flush()).decode()


def _decode_bytes(text: str, count: int, low: int, high: int) -> np.ndarray:
    content = zlib.decompressobj().decompress(base64.b64decode(text, validate=True), count + 1)
    values = np.frombuffer(content, np.uint8).astype(np.int64)
    if len(values) != count or values.min() < low or values.max() > high:
        raise ValueError(f"expected {count} values from {low} to {high}")
    return values


class _CellDocument(BaseModel):
    format: int
    job: Job
    split: str
    conversations: Annotated[int, Field(ge=1, le=10**9)]
    settings: dict[str, Any]
    fingerprint: str
    version: str | None = None
    label: str | None = None
    created: str = ""
    play: dict[str, int | float]
    facts: dict[str, Any]
    cost: dict[str, Any]
    curves: list[dict[str, Any]]
    transcripts: list[dict[str, Any]]
    turns: str
    rank: str
    bins: dict[str, str] = {}


@dataclass(frozen=True, eq=False)
class Record:
    """A finished cell.

    Attributes:
        cell: What was run.
        results: The outcome of each conversation.
        facts: What `fit` returned.
        cost: Seconds, memory, and the hardware.
        curves: What `fit` logged.
        transcripts: The first conversations, by name.
        bins: For `popularity` and `history_length`, each conversation's index into `COUNT_BINS`, of shape
            (conversations,). Empty in format 1.
        created: When the cell finished, in ISO 8601 and UTC. Empty in format 1.
    """

    cell: Cell
    results: Results
    facts: dict[str, Any] = field(default_factory=dict)
    cost: dict[str, Any] = field(default_factory=dict)
    curves: list[dict[str, Any]] = field(default_factory=list)
    transcripts: list[dict[str, Any]] = field(default_factory=list)
    bins: dict[str, np.ndarray] = field(default_factory=dict)
    created: str = ""

    def save(self, directory: Path) -> None:
        results = self.results
        content = {
            **asdict(self.cell),
            "means": {metric: round(results.estimate(metric).mean, 4) for metric in METRICS},  # for readers of the file
            "play": results.play,
            **{name: getattr(self, name) for name in ("created", "facts", "cost", "curves", "transcripts")},
            "turns": _encode_bytes(results.turns),
            "rank": _encode_bytes(results.rank),
            "bins": {name: _encode_bytes(values) for name, values in self.bins.items()},
        }
        storage.write_document(self.cell.get_path(directory), FORMAT, content, indent=None)

    @classmethod
    def open(cls, path: Path) -> Record:
        """Read the cell file at `path`, of any format. This imports nothing that the file names."""
        stored = read_validated(path, _CellDocument, FORMAT, REMEDY)
        job = stored.job
        count = stored.conversations
        with storage.report_corruption(path, REMEDY):
            settings = (
                migrations.migrate_settings(job.agent, stored.settings) if stored.format == 1 else stored.settings
            )
            cell = Cell(job, stored.split, count, settings, stored.fingerprint, stored.version, stored.label)
            turns = _decode_bytes(stored.turns, count, 1, job.max_turns)
            rank = _decode_bytes(stored.rank, count, 0, job.max_items)
            bins = {name: _decode_bytes(text, count, 0, len(COUNT_BINS) - 1) for name, text in stored.bins.items()}
        results = Results(
            turns, rank, job.max_turns, stored.play, format_conversation_list(cell.fingerprint, cell.split)
        )
        return cls(cell, results, stored.facts, stored.cost, stored.curves, stored.transcripts, bins, stored.created)

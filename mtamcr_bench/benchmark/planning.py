"""Turn jobs into distinct cells, refusing bad input before anything trains."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

from cochpl_agent.base import Training
from mtamcr_bench.benchmark.cells import CONVERSATIONS, Cell
from mtamcr_bench.benchmark.versions import SourceHasher
from mtamcr_bench.documents import convert_to_json
from mtamcr_bench.jobs import Job, resolve_dataset_location
from mtamcr_env.data.dataset import SPLITS, Dataset
from mtamcr_env.data.loading import load_dataset
from mtamcr_env.errors import MtamcrError, check_name, check_range

MAX_LABEL_LENGTH = 80


@dataclass(frozen=True)
class Plan:
    cells: list[Cell]  # those of one dataset and seed, which can share pretraining, are adjacent
    datasets: dict[str, Dataset]  # by `Job.dataset`


def get_pretraining_key(cell: Cell) -> tuple[str, int]:
    return cell.job.dataset, cell.job.seed


def _check_label(label: str, cells: list[Cell]) -> None:
    if not 1 <= len(label.strip()) <= MAX_LABEL_LENGTH:
        raise MtamcrError(f"--label must have 1 to {MAX_LABEL_LENGTH} characters, not {len(label.strip())}.")
    configurations = {
        json.dumps([cell.job.agent, cell.job.preset, cell.job.settings], sort_keys=True) for cell in cells
    }
    if len(configurations) > 1:
        raise MtamcrError(
            f"--label names one row, but the grid has {len(configurations)} combinations of agent and settings. "
            "Run each in a command of its own."
        )


def create_plan(
    jobs: Iterable[Job], split: str = "test", conversations: int | None = CONVERSATIONS, label: str | None = None
) -> Plan:
    """Validate `jobs`, and make one cell for each distinct one. `conversations=None` is the whole split."""
    check_name("split", split, SPLITS)
    if conversations is not None:
        check_range("conversations", conversations, 1, 10**9, whole=True)
    datasets: dict[str, Dataset] = {}
    versions: dict[str, str] = {}
    groups: dict[tuple[str, int], dict[str, Cell]] = {}
    for job in jobs:
        check_range("seed", job.seed, 0, 2**31 - 1, whole=True)
        _ = Training(job.episodes), job.rules  # both validate their values
        job.check_fit_signature()
        try:
            settings = job.resolve_settings()
        except MtamcrError as error:
            raise MtamcrError(f"For {job.agent}: {error}") from error
        version_key = repr((job.agent, replace(job, settings=settings).own_classes))
        if version_key not in versions:
            versions[version_key] = SourceHasher().compute_version(job, settings)
        location = resolve_dataset_location(job.dataset)
        if location not in datasets:
            datasets[location] = load_dataset(job.dataset)
        pair_count = len(datasets[location].splits[split])
        if not pair_count:
            raise MtamcrError(f"The {split} split of {job.dataset} is empty. Choose another --split.")
        defaults = replace(job, settings={}).resolve_settings()
        overrides = {name: value for name, value in job.settings.items() if settings.get(name) != defaults.get(name)}
        cell = Cell(
            replace(job, dataset=location, settings=convert_to_json(overrides)),
            split,
            min(conversations or pair_count, pair_count),
            settings,
            datasets[location].fingerprint,
            versions[version_key],
            label,
        )
        groups.setdefault(get_pretraining_key(cell), {})[cell.name] = cell
    cells = [cell for group in groups.values() for cell in group.values()]
    if label is not None:
        _check_label(label, cells)
    return Plan(cells, datasets)

"""The cells of a benchmark, grouped over seeds. Only cells of one version of the code share a group."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mtamcr_bench.benchmark.cells import CELLS, Cell, Record, get_overrides
from mtamcr_bench.benchmark.grids import ABLATIONS, BASELINES, DATASETS, NOISY_USERS
from mtamcr_bench.benchmark.versions import get_agent_version, get_release
from mtamcr_bench.documents import is_number
from mtamcr_bench.jobs import Job
from mtamcr_bench.registry import BUILT_IN
from mtamcr_bench.report import intervals, published
from mtamcr_env.errors import MtamcrError, check_name
from mtamcr_env.metrics import Estimate, Results

AGENT_TITLES = {agent: agent.upper() for agent in BASELINES} | {
    "abs-greedy": "Abs Greedy",
    "max-entropy": "Max Entropy",
    "cochpl": "CoCHPL",
    "planner": "Planner",
    "fixed-rule": "Fixed rule",
    "maskable-ppo": "MaskablePPO",
    "llm": "LLM",
}
DATASET_TITLES = {"lastfm": "LastFM", "yelp": "Yelp", "book": "Book", "movielens": "MovieLens", "ml-100k": "ML-100K"}
PRESET_TITLES = {"default": "tuned", "paper": "paper"}  # for the agents that come from a paper
DEFAULT_REFERENCE = "cochpl"

# The fields of a job that change the task rather than the agent.
CONDITIONS = tuple(
    field.name
    for field in fields(Job)
    if field.name not in ("agent", "dataset", "seed", "episodes", "preset", "settings")
)


def _get_sort_key(value: Any, known: Iterable[Any]) -> tuple[int, float, str]:
    """Known values in their order, then numbers by size, then the rest by name."""
    order = list(known)
    return order.index(value) if value in order else len(order), value if is_number(value) else 0, str(value)


def _make_key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True)


def _list_differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    return [name for name in sorted(first | second) if first.get(name) != second.get(name)]


class EvaluationSet(NamedTuple):
    """One list of conversations. Only results on the same one can be paired."""

    dataset: str
    split: str
    conversations: int
    fingerprint: str

    @classmethod
    def from_cell(cls, cell: Cell) -> EvaluationSet:
        return cls(cell.job.dataset, cell.split, cell.conversations, cell.fingerprint)


@dataclass(eq=False)
class SeedGroup:
    """The cells that differ in nothing but their seed: one row of a table."""

    agent: str
    evaluation_set: EvaluationSet
    overrides: dict[str, Any]  # how it differs from the standard job
    version: str | None
    records: list[Record]
    label: str | None = None
    version_title: str = ""  # empty where the report has no other version to distinguish
    names_preset: bool = False  # whether the title says "tuned" or "paper"

    @property
    def job(self) -> Job:
        return self.records[0].cell.job

    @property
    def results(self) -> list[Results]:
        return [record.results for record in self.records]

    @property
    def release(self) -> str:
        return get_release(self.version)

    @property
    def created(self) -> str:
        return max(record.created for record in self.records)

    def get_overrides(self, *excluded: str) -> dict[str, Any]:
        return {name: value for name, value in self.overrides.items() if name not in excluded}

    def get_value(self, axis: str) -> Any:
        """The value of a job field or a setting, whether overridden or default."""
        return self.overrides.get(axis, getattr(Job, axis, self.records[0].cell.settings.get(axis, "none")))

    def format_title(self, *hidden_axes: str) -> str:
        overrides = self.get_overrides(*hidden_axes)
        notes = []
        if self.label:
            overrides = {name: value for name, value in overrides.items() if name in (*CONDITIONS, "episodes")}
        elif self.names_preset and self.job.preset in PRESET_TITLES and "preset" not in hidden_axes:
            overrides.pop("preset", None)
            notes.append(PRESET_TITLES[self.job.preset])
        notes += [f"{name}={value}" for name, value in overrides.items()]
        notes += [f"version {self.version_title}"] * bool(self.version_title)
        return (self.label or AGENT_TITLES.get(self.agent, self.agent)) + (f" ({', '.join(notes)})" if notes else "")

    def estimate(self, metric: str) -> Estimate:
        return intervals.estimate_mean(self.results, metric)

    def subtract(self, other: SeedGroup, metric: str) -> intervals.Difference:
        return intervals.estimate_difference(self.results, other.results, metric)

    def compute_success_by_turn(self) -> np.ndarray:
        return np.mean([results.success_by_turn() for results in self.results], axis=0)

    def get_published(self) -> published.Figures | None:
        """The figures to compare with. A tuned agent has none, but in format 1, whose baselines had no presets."""
        if self.evaluation_set.split != "test" or not self.job.episodes:
            return None
        if self.get_overrides("episodes", "preset", "ablation") or (self.version and self.job.preset != "paper"):
            return None
        dataset = self.evaluation_set.dataset.removesuffix("-full")
        return published.FIGURES.get((self.agent, dataset, self.overrides.get("ablation")))


class Sweep(NamedTuple):
    """Groups that differ along one axis alone. `base` has the axis at its standard value."""

    base: SeedGroup | None
    others: list[SeedGroup]

    @property
    def members(self) -> list[SeedGroup]:
        return [self.base, *self.others] if self.base else self.others


def get_agent_order(group: SeedGroup) -> tuple[Any, ...]:
    return _get_sort_key(group.agent, BUILT_IN), group.release


def _get_group_order(group: SeedGroup) -> tuple[Any, ...]:
    overrides = [(name, _get_sort_key(value, [*ABLATIONS, *NOISY_USERS])) for name, value in group.overrides.items()]
    dataset_order = _get_sort_key(group.evaluation_set.dataset, DATASETS)
    return dataset_order, group.evaluation_set, get_agent_order(group), overrides, group.created


def select_latest(groups: Iterable[SeedGroup]) -> SeedGroup | None:
    """In the release that ran last, the default preset; among its groups of the latest code, the least overridden."""
    candidates = sorted(groups, key=lambda group: group.created, reverse=True)
    if not candidates:
        return None
    candidates = [group for group in candidates if group.release == candidates[0].release]
    candidates = [group for group in candidates if group.job.preset == "default"] or candidates
    version = get_agent_version(candidates[0].version)
    current = (group for group in candidates if get_agent_version(group.version) == version)
    return min(current, key=lambda group: (len(group.overrides), _get_group_order(group)))


def _group_over_seeds(records: Sequence[Record]) -> list[SeedGroup]:
    groups: dict[str, SeedGroup] = {}
    first_settings: dict[str, dict[str, Any]] = {}
    for record in sorted(records, key=lambda record: record.cell.job.seed):
        cell = record.cell
        evaluation_set = EvaluationSet.from_cell(cell)
        overrides = get_overrides(cell.job)
        identity = cell.job.agent, evaluation_set, overrides, cell.version
        # A seed that was trained with other defaults is another experiment, also where no version says so.
        settings = first_settings.setdefault(_make_key(*identity), cell.settings)
        overrides.update({name: cell.settings.get(name) for name in _list_differences(settings, cell.settings)})
        group = groups.setdefault(_make_key(*identity), SeedGroup(*identity, records=[]))
        if any(other.cell.job.seed == cell.job.seed for other in group.records):
            raise MtamcrError(f"Two files hold the cell {cell.name}. Remove the copy.")
        group.records.append(record)
        group.label = cell.label or group.label
    return sorted(groups.values(), key=_get_group_order)


def _assign_titles(groups: Sequence[SeedGroup]) -> None:
    """Give each group the qualifiers that distinguish it from the others."""
    versions = defaultdict(set)
    for group in groups:
        key = group.agent, group.release, group.job.preset
        versions[key, ""].add(get_agent_version(group.version))
        versions[key, _make_key(group.job.own_classes)].add(group.version or "")
    has_several_releases = len({group.release for group in groups}) > 1
    # Format-1 cells alone are reported as their release reported them.
    has_versions = any(group.version for group in groups)
    for group in groups:
        key = group.agent, group.release, group.job.preset
        if any(len(versions[key, own_classes]) > 1 for own_classes in ("", _make_key(group.job.own_classes))):
            group.version_title = group.version or group.release
        elif has_several_releases:
            group.version_title = group.release
        group.names_preset = has_versions and group.agent in (*BASELINES, "cochpl")
    title_counts = Counter((group.evaluation_set, group.format_title()) for group in groups)
    for group in groups:
        if group.label and title_counts[group.evaluation_set, group.format_title()] > 1:
            settings = group.get_overrides(*CONDITIONS, "episodes")
            group.label += f" [{', '.join([group.agent, *(f'{name}={value}' for name, value in settings.items())])}]"


def _select_main_groups(groups: Sequence[SeedGroup]) -> dict[EvaluationSet, list[SeedGroup]]:
    """Each configuration under the standard rules, at the standard number of episodes or else its highest."""
    selected: dict[EvaluationSet, dict[str, SeedGroup]] = {}
    for group in groups:
        settings = group.get_overrides("episodes")
        is_ablation = "ablation" in settings and not group.label
        if not group.job.episodes or is_ablation or settings.keys() & CONDITIONS or (settings and not group.version):
            continue
        by_configuration = selected.setdefault(group.evaluation_set, {})
        key = _make_key(group.agent, group.version, settings)
        if key not in by_configuration or "episodes" in by_configuration[key].overrides:
            by_configuration[key] = group
    return {evaluation_set: list(main_groups.values()) for evaluation_set, main_groups in selected.items()}


class BenchmarkResults:
    """The contents of a report.

    Args:
        records: The finished cells.
        reference: The agent, label or row title that paired tests compare with.
    """

    def __init__(self, records: Sequence[Record], reference: str | None = None) -> None:
        self.groups = _group_over_seeds(records)
        _assign_titles(self.groups)
        self.records = [record for group in self.groups for record in group.records]
        self.evaluation_sets = list(dict.fromkeys(group.evaluation_set for group in self.groups))
        self.main = _select_main_groups(self.groups)
        self.reference = reference or DEFAULT_REFERENCE
        if reference is not None:
            names = (name for groups in self.main.values() for group in groups for name in self._get_names(group))
            check_name("--reference", reference, dict.fromkeys(names))

    @classmethod
    def open(cls, directories: Sequence[Path], reference: str | None = None) -> BenchmarkResults:
        """Read the cells of `directories`. A cell that several of them hold is taken from the first."""
        records: list[Record] = []
        for directory in directories:
            paths = sorted((directory / CELLS).glob("*.json"))
            if not paths:
                raise MtamcrError(
                    f"{directory} has no finished cells. `mtamcr benchmark --out {directory}` makes them."
                )
            earlier = {(record.cell.name, record.cell.fingerprint) for record in records}
            opened = map(Record.open, paths)
            records += [record for record in opened if (record.cell.name, record.cell.fingerprint) not in earlier]
        return cls(records, reference)

    @staticmethod
    def _get_names(group: SeedGroup) -> list[str]:
        return [group.agent, group.label or group.agent, group.format_title()]

    def find_main_group(self, evaluation_set: EvaluationSet, name: str) -> SeedGroup | None:
        """The row of the main table with the agent, label or title `name`."""
        return select_latest(group for group in self.main.get(evaluation_set, []) if name in self._get_names(group))

    def find_peer(self, group: SeedGroup, agent: str, *ignored_axes: str) -> SeedGroup | None:
        """The group of `agent` in the same release as `group`, with its conditions and settings."""

        def get_signature(other: SeedGroup) -> tuple[Any, ...]:
            return other.evaluation_set, other.release, other.get_overrides("prior", *ignored_axes)

        def has_same_prior(other: SeedGroup) -> bool:
            uses_defaults = "prior" not in other.overrides | group.overrides
            return uses_defaults or other.get_value("prior") == group.get_value("prior")

        if agent == group.agent:
            return group
        peers = [
            other for other in self.groups if other.agent == agent and get_signature(other) == get_signature(group)
        ]
        same_prior = [other for other in peers if other.get_value("prior") == group.get_value("prior")]
        return select_latest(same_prior or filter(has_same_prior, peers))

    def find_standard_group(self, group: SeedGroup, settings: dict[str, Any]) -> SeedGroup | None:
        """The row of the main table with the agent and the code of `group`, and the overrides `settings`."""
        return select_latest(
            other
            for other in self.main.get(group.evaluation_set, [])
            if (other.agent, get_agent_version(other.version)) == (group.agent, get_agent_version(group.version))
            and other.get_overrides("episodes") == settings
        )

    def format_set_title(self, evaluation_set: EvaluationSet) -> str:
        """The dataset's name, and whatever distinguishes this list from others of that name."""
        name = Path(evaluation_set.dataset).name
        split = evaluation_set.split
        similar = [other for other in self.evaluation_sets if (Path(other.dataset).name, other.split) == (name, split)]
        notes = [split] * (split != "test")
        if any(other.conversations != evaluation_set.conversations for other in similar):
            notes.append(f"{evaluation_set.conversations:,} conversations")
        if any(other.fingerprint != evaluation_set.fingerprint for other in similar):
            notes.append(f"data {evaluation_set.fingerprint[:6]}")
        elif any(other.dataset != evaluation_set.dataset for other in similar):
            name = evaluation_set.dataset
        return DATASET_TITLES.get(evaluation_set.dataset, name) + (f" ({', '.join(notes)})" if notes else "")

    def list_sweeps(self, axis: str) -> list[Sweep]:
        members = defaultdict(list)
        for group in self.groups:
            version = get_agent_version(group.version)
            members[_make_key(group.agent, version, group.evaluation_set, group.get_overrides(axis))].append(group)
        return [
            Sweep(select_latest(group for group in groups if axis not in group.overrides), others)
            for groups in members.values()
            if (others := [group for group in groups if axis in group.overrides])
        ]

    def list_untrained_pairs(self) -> list[tuple[SeedGroup, SeedGroup]]:
        """Each row of the main table that was also run with no episodes: (trained, untrained)."""
        return [
            (trained, group)
            for group in self.groups
            if not group.job.episodes and (trained := self.find_standard_group(group, group.get_overrides("episodes")))
        ]

    def find_changed_defaults(self) -> dict[str, list[str]]:
        """By agent, the settings whose default differs between cells of one version."""
        first_cells: dict[tuple[str, str, str], Cell] = {}
        changed = defaultdict(set)
        for cell in sorted((record.cell for record in self.records), key=lambda cell: len(cell.job.settings)):
            first = first_cells.setdefault((cell.job.agent, cell.job.preset, get_agent_version(cell.version)), cell)
            overridden = cell.job.settings | first.job.settings
            # Migration can derive several settings from one override, so only cells without any are compared.
            if cell.version or not overridden:
                changed[cell.job.agent].update(
                    set(_list_differences(cell.settings, first.settings)) - overridden.keys()
                )
        return {agent: sorted(names) for agent, names in changed.items() if names}

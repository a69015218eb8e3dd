"""Grids of jobs, and the presets that make up the experiments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from mtamcr_bench.jobs import Job
from mtamcr_bench.registry import AGENTS
from mtamcr_env.errors import MtamcrError, check_name

type Axes = Mapping[str, Sequence[Any]]

DATASETS = ("lastfm", "yelp", "book", "movielens")
INFORMATIVE_DATASETS = DATASETS[:3]  # MovieLens's targets are a few popular items
ABLATIONS = ("random-option", "top-attributes", "top-items", "no-termination", "random-feedback")
BASELINES = tuple(agent for agent in AGENTS if agent not in ("cochpl", "planner", "maskable-ppo"))
MULTIPLE_CHOICE = ("unicorn-m", "mcmipl-m", "dahcr-m", "cochpl", "planner")
LEARNERS = (*(agent for agent in BASELINES if agent not in ("abs-greedy", "max-entropy")), "cochpl")
NOISY_USERS = ("truthful", "wrong:0.05", "wrong:0.1", "wrong:0.2", "skip:0.2")
REALISTIC_USERS = ("truthful", "human", "abandon:30")
SHARED_PRIOR = {"prior": ["learned"]}
MAX_JOBS = 100_000


def _iterate_combinations(axes: Axes) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


@dataclass(frozen=True)
class Grid:
    """Every combination of `axes`, which are fields of `Job`, and of the agent's `settings`."""

    axes: Axes
    settings: Axes = field(default_factory=dict)
    agent_is_fixed: bool = False  # the experiment is not defined for another agent

    def get_values(self, axis: str) -> Sequence[Any]:
        return self.axes[axis] if axis in self.axes else [getattr(Job, axis)]

    def replace_axis(self, axis: str, values: Sequence[Any]) -> Grid:
        return replace(self, axes={**self.axes, axis: values})

    def iterate_jobs(self) -> Iterator[Job]:
        for fields in _iterate_combinations(self.axes):
            for settings in _iterate_combinations(self.settings):
                yield Job(**fields, settings=settings)


def _make_grid(agents: Sequence[str], datasets: Sequence[str], settings: Axes | None = None, **axes: Any) -> Grid:
    return Grid({"agent": agents, "dataset": datasets, **axes}, settings or {})


def _make_cochpl_grid(datasets: Sequence[str], settings: Axes | None = None, **axes: Any) -> Grid:
    return replace(_make_grid(["cochpl"], datasets, settings, **axes), agent_is_fixed=True)


# Each preset includes the cells that its experiment is compared with.
PRESETS = {
    "main": [_make_grid([*BASELINES, "cochpl", "planner"], DATASETS), _make_cochpl_grid(DATASETS, seed=[1, 2])],
    "ablations": [_make_cochpl_grid(["yelp", "book"]), _make_cochpl_grid(["yelp", "book"], {"ablation": ABLATIONS})],
    "attributes": [_make_grid(MULTIPLE_CHOICE, ["yelp", "book"], max_attributes=[1, 2, 3, 4, 5])],
    "pruning": [_make_grid(MULTIPLE_CHOICE, ["lastfm"], prune_rejected=[True, False])],
    "noise": [_make_grid(["cochpl", "planner"], ["lastfm", "yelp"], simulated_user=NOISY_USERS)],
    "learning": [
        _make_grid(["fixed-rule", *LEARNERS], INFORMATIVE_DATASETS),
        _make_grid(LEARNERS, INFORMATIVE_DATASETS, episodes=[0]),
    ],
    "paper-settings": [_make_cochpl_grid(DATASETS, preset=["default", "paper"])],
}
PRESETS["paper"] = [grid for grids in PRESETS.values() for grid in grids]

TRACKS = {
    "as-published": [
        _make_grid([*BASELINES, "cochpl"], DATASETS, preset=["paper"]),
        _make_grid(["fixed-rule"], INFORMATIVE_DATASETS, preset=["paper"]),
        _make_cochpl_grid(INFORMATIVE_DATASETS, preset=["paper"], seed=[1, 2]),
        _make_cochpl_grid(["yelp", "book"], {"ablation": ABLATIONS}, preset=["paper"]),
    ],
    "same-footing": [
        _make_grid([*BASELINES, "cochpl", "planner", "maskable-ppo", "fixed-rule"], DATASETS, SHARED_PRIOR),
        _make_grid([*MULTIPLE_CHOICE, "maskable-ppo"], INFORMATIVE_DATASETS, SHARED_PRIOR, seed=[1, 2]),
    ],
    "policy-by-prior": [
        _make_grid(
            ["cochpl", "unicorn-m", "fixed-rule", "planner"],
            INFORMATIVE_DATASETS,
            {"prior": ["uniform", "transe", "learned"]},
        )
    ],
    "rules-and-users": [
        _make_grid(["unicorn-m", "cochpl", "planner"], ["yelp", "book"], SHARED_PRIOR, max_attributes=[1, 2, 3, 4, 5]),
        _make_grid(["unicorn-m", "cochpl", "planner"], ["lastfm"], SHARED_PRIOR, prune_rejected=[True, False]),
        _make_grid(["unicorn-m", "cochpl"], ["lastfm"], preset=["paper"], prune_rejected=[True, False]),
        _make_grid(["cochpl", "planner"], INFORMATIVE_DATASETS, SHARED_PRIOR, simulated_user=REALISTIC_USERS),
        # Two questions a turn, as in the published work on two targets.
        _make_grid(
            ["cochpl", "planner"],
            INFORMATIVE_DATASETS,
            SHARED_PRIOR,
            simulated_user=["multi-target"],
            max_attributes=[2],
        ),
        _make_grid(["cochpl", "planner"], INFORMATIVE_DATASETS, SHARED_PRIOR, anonymous=[True]),
        _make_cochpl_grid(
            INFORMATIVE_DATASETS, {"ablation": ["no-termination"]} | SHARED_PRIOR, simulated_user=["abandon:30"]
        ),
    ],
}
PRESETS |= TRACKS | {"tracks": [grid for grids in TRACKS.values() for grid in grids]}


def _apply_axis(grids: list[Grid], axis: str, requested: Sequence[Any]) -> list[Grid]:
    """A value that some grids have selects those grids. A new value goes to all of them."""
    if axis == "episodes":  # an untrained policy stays untrained
        return [grid if axis in grid.axes else grid.replace_axis(axis, requested) for grid in grids]
    known = [value for grid in grids for value in grid.get_values(axis)]
    selected = []
    for grid in grids:
        accepts_new = not (axis == "agent" and grid.agent_is_fixed)
        values = [
            value for value in requested if value in grid.get_values(axis) or (accepts_new and value not in known)
        ]
        if values:
            selected.append(grid.replace_axis(axis, values))
    return selected


def expand_grids(presets: Sequence[str], axes: Axes, settings: Axes) -> list[Job]:
    """The jobs of `presets` with `axes` applied in their order; with no preset, those of `axes` alone."""
    for name in presets:
        check_name("preset", name, PRESETS)
    if presets:
        grids = [grid for name in presets for grid in PRESETS[name]]
        for axis, requested in axes.items():
            grids = _apply_axis(grids, axis, requested)
            if not grids:
                raise MtamcrError(f"{' and '.join(presets)} can only be run by cochpl. Omit --agents.")
    elif "agent" in axes and "dataset" in axes:
        grids = [Grid(axes)]
    else:
        raise MtamcrError("The grid is empty: give --agents and --datasets, or a --preset.")
    jobs: list[Job] = []
    for grid in grids:
        merged = {**settings, **grid.settings}
        if "prior" in settings:  # as with the axes, a new prior replaces the preset's own
            merged["prior"] = settings["prior"]
        for job in replace(grid, settings=merged).iterate_jobs():
            jobs.append(job)
            if len(jobs) > MAX_JOBS:
                raise MtamcrError(f"The grid has more than {MAX_JOBS:,} cells. Give fewer values.")
    return jobs

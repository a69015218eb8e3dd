"""A section for each experiment whose cells exist, and a table for cells that belong to none."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from mtamcr_bench.report import columns, plots
from mtamcr_bench.report.document import Number, Plot, Row, Section, Table
from mtamcr_bench.report.results import BenchmarkResults, SeedGroup, Sweep


class Experiment(NamedTuple):
    name: str
    axis: str
    title: str
    column: str
    caption: str


EXPERIMENTS = (
    Experiment("priors", "prior", "Policy by prior", "Prior", "Differences are from the agent's default prior."),
    Experiment("ablations", "ablation", "Ablations", "Ablation", "Differences are from the whole agent."),
    Experiment("attributes", "max_attributes", "Attributes in a turn", "k_p", "Differences are from k_p = 3."),
    Experiment(
        "pruning",
        "prune_rejected",
        "Keeping items with a rejected attribute",
        "Pruned",
        "Differences are from the standard rule, which drops those items.",
    ),
    Experiment(
        "noise",
        "simulated_user",
        "Users who err or skip",
        "User",
        "A row's user answers in training as well as in scoring. Differences are from the truthful one.",
    ),
    Experiment(
        "cold-start",
        "anonymous",
        "Cold start",
        "Anonymous",
        "An anonymous user's id is hidden in scoring, not in training. Differences are from known users.",
    ),
    Experiment("paper-settings", "preset", "Presets of settings", "Preset", "Differences are from the defaults."),
)
AXES_WITH_PUBLISHED = ("ablation", "preset")


def _identify_row(results: BenchmarkResults, group: SeedGroup, *hidden_axes: str) -> Row:
    return {"Dataset": results.format_set_title(group.evaluation_set), "Agent": group.format_title(*hidden_axes)}


def _plot_experiment(results: BenchmarkResults, experiment: Experiment, sweeps: list[Sweep]) -> Plot:
    axis = experiment.axis
    caption = "Average turns, with 95% intervals."
    panels: dict[str, Any] = {}
    for sweep in sweeps:
        first = sweep.members[0]
        title = results.format_set_title(first.evaluation_set)
        if axis == "max_attributes":
            points = {group.job.max_attributes: group.estimate("at") for group in sweep.members}
            panels.setdefault(title, []).append(plots.make_banded_line(first.agent, first.format_title(axis), points))
        else:
            for group in sweep.members:
                panels.setdefault(title, {})[f"{group.format_title(axis)}, {group.get_value(axis)}"] = group
    if axis == "max_attributes":
        return plots.plot_lines(experiment.name, caption, panels, "Attributes in a turn, k_p", "Average turns")
    return plots.plot_average_turns(experiment.name, caption, panels, axis in AXES_WITH_PUBLISHED)


def _build_experiment(results: BenchmarkResults, experiment: Experiment, sweeps: list[Sweep]) -> Section:
    axis = experiment.axis
    rows = []
    for sweep in sweeps:
        for group in sorted(sweep.members, key=lambda group: group.job.max_attributes):
            row = _identify_row(results, group, axis) | {experiment.column: str(group.get_value(axis))}
            row |= columns.make_score_columns(group) | columns.make_difference_columns(group, sweep.base)
            cochpl = results.find_peer(group, "cochpl")
            if cochpl and axis == "prior" and cochpl.get_value(axis) != group.get_value(axis):
                cochpl = None
            row["AT minus CoCHPL's"] = columns.compute_difference(group, cochpl, "at")
            rows.append(row | (columns.make_published_column(group) if axis in AXES_WITH_PUBLISHED else {}))
    plot = _plot_experiment(results, experiment, sweeps)
    users = {group.job.simulated_user.partition(":")[0] for sweep in sweeps for group in sweep.members}
    title = (
        "Simulated users" if axis == "simulated_user" and users - {"truthful", "wrong", "skip"} else experiment.title
    )
    return Section(title, [plot, Table(experiment.name, experiment.caption, rows)])


def _build_learning(results: BenchmarkResults, pairs: list[tuple[SeedGroup, SeedGroup]]) -> Section:
    rows = []
    for trained, untrained in pairs:
        row = _identify_row(results, trained)
        row["Untrained AT"] = Number(untrained.estimate("at").mean, 2)
        row["Trained AT"] = Number(trained.estimate("at").mean, 2)
        row |= columns.make_difference_columns(trained, untrained)
        row["Training helps, by AT"] = columns.judge_superiority(trained, untrained, "at")
        fixed_rule = results.find_peer(trained, "fixed-rule", "episodes")
        rows.append(row | {"AT minus the fixed rule's": columns.compute_difference(trained, fixed_rule, "at")})
    caption = "Each trained agent minus its own policy at no episodes, which has the same pretraining."
    return Section("What training adds", [Table("learning", caption, rows)])


def build_experiments(results: BenchmarkResults) -> Iterator[Section]:
    reported = {group for groups in results.main.values() for group in groups}
    for experiment in EXPERIMENTS:
        if sweeps := [sweep for sweep in results.list_sweeps(experiment.axis) if len(sweep.members) > 1]:
            reported.update(group for sweep in sweeps for group in sweep.members)
            yield _build_experiment(results, experiment, sweeps)
    if pairs := results.list_untrained_pairs():
        reported.update(untrained for _, untrained in pairs)
        yield _build_learning(results, pairs)
    rows = [
        _identify_row(results, group)
        | columns.make_score_columns(group)
        | columns.make_difference_columns(group, results.find_standard_group(group, {}))
        | columns.make_published_column(group)
        for group in results.groups
        if group not in reported
    ]
    if rows:
        caption = "Differences are from the same agent in the main table, where it is there."
        yield Section("Other settings", [Table("other", caption, rows)])

"""The sections on the main table: its figures, paired tests, curves and cost."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from mtamcr_bench.benchmark.cells import Record
from mtamcr_bench.documents import is_number
from mtamcr_bench.report import columns, intervals, plots, published
from mtamcr_bench.report.columns import LABELS
from mtamcr_bench.report.document import Number, Row, Section, Table
from mtamcr_bench.report.results import AGENT_TITLES, BenchmarkResults, SeedGroup, get_agent_order

CURVE_REFERENCE = "mcmipl-m"
COST_LABELS = {
    "pretraining_seconds": "Pretraining, s",
    "policy_seconds": "Policy, s",
    "training_seconds": "In the cell, s",
    "training_cpu_seconds": "In the cell, CPU s",
    "updates": "Updates",
    "evaluation_seconds": "Evaluation, s",
    "peak_megabytes": "Peak memory, MB",
}


def build_introduction(results: BenchmarkResults) -> Iterator[Section]:
    lists = "; ".join(
        f"{results.format_set_title(evaluation_set)}, {evaluation_set.conversations:,} of {evaluation_set.split}"
        for evaluation_set in results.evaluation_sets
    )
    section = Section(
        "How to read this",
        [
            f"Cells: {len(results.records):,}. All agents play the same conversations: {lists}. SR is the share that "
            "succeeds by the last turn, which is the 15th unless max_turns is given. AT is the average number of "
            "turns, and lower is better. hDCG rewards an early turn and a high rank.",
            intervals.METHOD,
        ],
    )
    if any(group.names_preset for group in results.groups):
        section.parts.append(
            'A row marked "paper" has the preset that follows its authors. One marked "tuned" has this project\'s '
            "defaults, which depart from the paper."
        )
    if any(group.version_title for group in results.groups):
        section.parts.append(
            "The cells come from more than one version of the code, and versions are never pooled. A version is the "
            "release of mtamcr and, where that is ambiguous, a hash of the agent's source. Settings in a row's name "
            "are those that differed from the defaults of its version. Where a comparison needs one row for an agent, "
            'it takes the version that ran last; "Every cell" has the dates.'
        )
    if any(group.get_published() for group in results.groups):
        section.parts.append(f"{published.CREDIT} {published.CAVEATS}")
    if any(evaluation_set.dataset == "movielens" for evaluation_set in results.evaluation_sets):
        section.parts.append(
            "MovieLens is shown only for comparison with the paper. Its interactions name 30 items, so one list of "
            "popular items nearly always succeeds, and no claim is checked on it."
        )
    for agent, names in results.find_changed_defaults().items():
        section.parts.append(
            f"Warning: the cells of {AGENT_TITLES.get(agent, agent)} were made with different defaults for "
            f"{', '.join(names)}, so comparisons between them mix that change in."
        )
    yield section


def _build_summary(results: BenchmarkResults) -> Table:
    all_groups = sorted((group for groups in results.main.values() for group in groups), key=get_agent_order)
    rows: dict[str, Row] = {group.format_title(): {"Agent": group.format_title()} for group in all_groups}
    for evaluation_set, groups in results.main.items():
        for metric, label in LABELS.items():
            numbers = {group.format_title(): Number.from_estimate(group.estimate(metric), metric) for group in groups}
            best = (min if metric == "at" else max)(numbers.values(), key=lambda number: number.value)
            column = f"{results.format_set_title(evaluation_set)} {label}"
            for title, row in rows.items():
                number = numbers.get(title)
                row[column] = number and number._replace(interval=None, best=number.text == best.text)
    return Table("main", "Means, with the best of each column in bold.", list(rows.values()))


def build_main_table(results: BenchmarkResults) -> Iterator[Section]:
    if not results.main:
        return
    panels = {
        results.format_set_title(evaluation_set): {group.format_title(): group for group in groups}
        for evaluation_set, groups in results.main.items()
    }
    section = Section(
        "All agents", [_build_summary(results), plots.plot_average_turns("main", "Average turns.", panels)]
    )
    for set_title, groups in panels.items():
        rows = [
            {"Agent": title} | columns.make_score_columns(group) | columns.make_published_column(group)
            for title, group in groups.items()
        ]
        section.parts.append(Table(f"main-{set_title}", f"{set_title}, with intervals.", rows))
    yield section


def build_paired_tests(results: BenchmarkResults) -> Iterator[Section]:
    section = Section("Paired tests", ["The p-values are for AT, two-sided, with Holm's correction in each table."])
    for evaluation_set, groups in results.main.items():
        reference = results.find_main_group(evaluation_set, results.reference)
        reference = reference or min(groups, key=lambda group: group.estimate("at").mean)
        if others := [group for group in groups if group is not reference]:
            p_values = intervals.adjust_holm([group.subtract(reference, "at").p_value for group in others])
            rows = [
                {"Agent": group.format_title()}
                | columns.make_difference_columns(group, reference, LABELS)
                | {"p": Number(p_value, 3, floor=0.001)}
                for group, p_value in zip(others, p_values, strict=True)
            ]
            title = results.format_set_title(evaluation_set)
            section.parts.append(
                Table(f"paired-{title}", f"{title}: each agent minus {reference.format_title()}.", rows)
            )
    if len(section.parts) > 1:
        yield section


def _make_success_lines(groups: Sequence[SeedGroup], reference: SeedGroup | None) -> list[plots.Line]:
    offset = reference.compute_success_by_turn() if reference else 0
    return [
        plots.Line(
            group.agent,
            group.format_title(),
            range(1, group.job.max_turns + 1),
            group.compute_success_by_turn() - offset,
        )
        for group in groups
    ]


def build_success_curves(results: BenchmarkResults) -> Iterator[Section]:
    absolute = {}
    relative = {}
    reference_titles = set()
    for evaluation_set, groups in results.main.items():
        title = results.format_set_title(evaluation_set)
        absolute[title] = _make_success_lines(groups, None)
        if reference := results.find_main_group(evaluation_set, CURVE_REFERENCE):
            relative[title] = _make_success_lines(groups, reference)
            reference_titles.add(reference.format_title())
    section = Section("Success by turn")
    if relative:
        caption = f"SR@t minus that of {' or '.join(sorted(reference_titles))}."
        y_label = f"SR@t minus {AGENT_TITLES[CURVE_REFERENCE]}'s"
        section.parts.append(plots.plot_lines("success-relative", caption, relative, "Turn", y_label))
    if absolute:
        caption = "The share of conversations that have succeeded by turn t."
        section.parts.append(plots.plot_lines("success", caption, absolute, "Turn", "SR@t"))
        yield section


def _get_validation_curve(group: SeedGroup) -> list[tuple[float, float]]:
    return [
        (point["episodes"], point["at"])
        for point in group.records[0].curves
        if point.get("split") == "valid" and is_number(point.get("episodes")) and is_number(point.get("at"))
    ]


def _make_cost_columns(records: Sequence[Record]) -> Row:
    costs = [record.facts | record.cost for record in records]
    row: Row = {}
    for name, label in COST_LABELS.items():
        values = [cost[name] for cost in costs if is_number(cost.get(name))]
        aggregate = max if name == "peak_megabytes" else fmean
        row[label] = Number(aggregate(values), int(name.endswith("seconds"))) if values else None
    return row


def build_training(results: BenchmarkResults) -> Iterator[Section]:
    if not results.main:
        return
    machines = {
        f"{record.cost.get('processor') or 'unknown'} ({record.cost.get('device')})" for record in results.records
    }
    section = Section(
        "Training",
        [
            f"Hardware: {', '.join(sorted(machines))}. Times are means over seeds. Pretraining and policy times are "
            "the agent's own account of training from nothing. The time in the cell is measured around the training, "
            "and leaves out pretraining that was already cached. Wall time grows when the machine is busy."
        ],
    )
    panels: dict[str, list[plots.Line]] = {}
    for evaluation_set, groups in results.main.items():
        title = results.format_set_title(evaluation_set)
        rows = []
        for group in groups:
            rows.append({"Agent": group.format_title()} | _make_cost_columns(group.records))
            if curve := _get_validation_curve(group):
                episodes, turns = zip(*curve, strict=True)
                panels.setdefault(title, []).append(plots.Line(group.agent, group.format_title(), episodes, turns))
        section.parts.append(Table(f"cost-{title}", f"{title}: time, updates and memory.", rows))
    if panels:
        caption = "Average turns on the valid split during training, for each agent's first seed."
        section.parts.insert(1, plots.plot_lines("training", caption, panels, "Episodes", "Average turns"))
    yield section


def build_cell_table(results: BenchmarkResults) -> Iterator[Section]:
    rows: list[Row] = []
    for group in results.groups:
        for record in group.records:
            row: Row = {"Dataset": results.format_set_title(group.evaluation_set), "Agent": group.format_title()}
            row["Seed"] = str(record.cell.job.seed)
            for metric, label in LABELS.items():
                row[label] = Number.from_estimate(record.results.estimate(metric), metric)._replace(interval=None)
            play = record.results.play
            row["Questions a turn"] = Number(play["ask_chain"], 2) if play.get("ask_chain") else None
            row["Illegal choices"] = Number(play["illegal"]) if "illegal" in play else None
            row |= _make_cost_columns([record])
            row["Version"] = record.cell.version
            row["Finished, UTC"] = record.created[:16].replace("T", " ") or None
            rows.append(row)
    yield Section("Every cell", [Table("cells", "One row for each training.", rows, collapsed=True)])

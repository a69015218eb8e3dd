"""The paper's claims, each checked against the cells of one track at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mtamcr_bench.benchmark.grids import BASELINES
from mtamcr_bench.report import columns
from mtamcr_bench.report.columns import FAILS, HOLDS, LABELS, UNCLEAR, VERDICTS
from mtamcr_bench.report.document import Number, Row, Section, Table
from mtamcr_bench.report.plots import FAMILIES
from mtamcr_bench.report.results import CONDITIONS, PRESET_TITLES, BenchmarkResults, SeedGroup, select_latest

TOLERANCE = 0.03
PUBLISHED_CLAIM = f"A baseline reaches its published SR@15 less {TOLERANCE}"


class Track(NamedTuple):
    """The conditions under which agents are compared. `prior` is `None` where each has its default."""

    release: str
    preset: str
    prior: str | None

    @classmethod
    def from_group(cls, group: SeedGroup) -> Track:
        return cls(group.release, group.job.preset, group.overrides.get("prior"))

    def contains(self, group: SeedGroup) -> bool:
        if group.get_overrides("episodes", "preset", "prior") or Track.from_group(group)[:2] != self[:2]:
            return False
        return group.get_value("prior") == self.prior if self.prior else "prior" not in group.overrides

    def format_title(self) -> str:
        prior = f", prior={self.prior}" if self.prior else ", each agent's own prior"
        return f"{PRESET_TITLES.get(self.preset, self.preset)}{prior}, {self.release}"


class Comparison(NamedTuple):
    """The claim that `group` is better than each of `opponents`."""

    claim: str
    track: Track
    group: SeedGroup
    opponents: list[SeedGroup]
    description: str


def _compare_pair(claim: str, track: Track, group: SeedGroup, opponent: SeedGroup) -> Comparison:
    return Comparison(claim, track, group, [opponent], f"{group.format_title()} over {opponent.format_title()}")


def _list_tracks(results: BenchmarkResults) -> Iterator[tuple[Track, dict[str, SeedGroup]]]:
    """For each evaluation set and track, its latest group of each agent."""
    for groups in results.main.values():
        for track in dict.fromkeys(map(Track.from_group, groups)):
            members = list(filter(track.contains, groups))
            latest = (select_latest(other for other in members if other.agent == group.agent) for group in members)
            yield track, {group.agent: group for group in latest if group}


def _list_comparisons(results: BenchmarkResults) -> Iterator[Comparison]:
    tracks = list(_list_tracks(results))
    for claim, better, worse in (("-M beats -S", "-m", "-s"), ("-S beats one question a turn", "-s", "")):
        for track, agents in tracks:
            for family in FAMILIES:
                if family + better in agents and family + worse in agents:
                    yield _compare_pair(claim, track, agents[family + better], agents[family + worse])
    for track, agents in tracks:
        if "cochpl" in agents and (opponents := [agents[agent] for agent in BASELINES if agent in agents]):
            cochpl = agents["cochpl"]
            description = f"{cochpl.format_title()} over each baseline ({len(opponents)} of {len(BASELINES)} were run)"
            claim = "CoCHPL beats " + ("every baseline" if len(opponents) == len(BASELINES) else "the baselines run")
            yield Comparison(claim, track, cochpl, opponents, description)
    for base, others in results.list_sweeps("ablation"):
        if base and base.agent == "cochpl" and not base.overrides.keys() & CONDITIONS:
            yield from (_compare_pair("Each ablation loses", Track.from_group(base), base, other) for other in others)
    for sweep in results.list_sweeps("max_attributes"):
        fewest, *others = sorted(sweep.members, key=lambda group: group.job.max_attributes)
        if others:
            most = others[-1]
            limits = f"k_p = {most.job.max_attributes} over {fewest.job.max_attributes}"
            description = f"{fewest.format_title('max_attributes')}, {limits}"
            yield Comparison("More attributes a turn help", Track.from_group(most), most, [fewest], description)


def _judge_comparison(results: BenchmarkResults, comparison: Comparison) -> Row:
    claim, track, group, opponents, description = comparison
    row: Row = {"Claim": claim, "Track": track.format_title()}
    row |= {"Dataset": results.format_set_title(group.evaluation_set), "Comparison": description}
    strongest = {}
    for metric, select_best in (("at", min), ("sr", max)):
        verdicts = {columns.judge_superiority(group, opponent, metric) for opponent in opponents}
        strongest[metric] = select_best(opponents, key=lambda opponent: opponent.estimate(metric).mean)
        row |= columns.make_difference_columns(group, strongest[metric], [metric])
        row[f"By {LABELS[metric]}"] = next(verdict for verdict in (FAILS, UNCLEAR, HOLDS) if verdict in verdicts)
    if group.agent == "cochpl" and opponents[0].agent in BASELINES:
        best = (f"best {LABELS[metric]}: {opponent.format_title()}" for metric, opponent in strongest.items())
        row["Comparison"] = [description, *best]
    return row


def _compare_with_published(results: BenchmarkResults) -> Iterator[Row]:
    for evaluation_set, groups in results.main.items():
        for group in groups:
            figures = group.get_published()
            if evaluation_set.dataset != "movielens" and group.agent in BASELINES and figures:
                measured = group.estimate("sr")
                threshold = figures[0] - TOLERANCE
                yield {
                    "Track": Track.from_group(group).format_title(),
                    "Dataset": results.format_set_title(evaluation_set),
                    "Agent": group.format_title(),
                    "SR": Number.from_estimate(measured, "sr"),
                    "Published": Number(figures[0], 3),
                    "To reach": Number(threshold, 3),
                    "By SR": columns.judge_interval(measured.low - threshold, measured.high - threshold),
                }


def build_claims(results: BenchmarkResults) -> Iterator[Section]:
    comparison_rows = [
        _judge_comparison(results, comparison)
        for comparison in _list_comparisons(results)
        if comparison.group.evaluation_set.dataset != "movielens"
    ]
    published_rows = list(_compare_with_published(results))
    counts: defaultdict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for row in comparison_rows + published_rows:
        for metric in ("AT", "SR"):
            if verdict := row.get(f"By {metric}"):
                counts[str(row.get("Claim", PUBLISHED_CLAIM)), str(row["Track"]), metric][str(verdict)] += 1
    if not counts:
        return
    summary_rows: list[Row] = [
        {"Claim": claim, "Track": track, "By": metric}
        | {verdict.capitalize(): Number(verdict_counts[verdict]) for verdict in VERDICTS}
        for (claim, track, metric), verdict_counts in counts.items()
    ]
    if len({track for _, track, _ in counts}) == 1:
        for row in summary_rows + comparison_rows + published_rows:
            del row["Track"]
    tables = [
        Table("claims-summary", "How many comparisons end in each verdict.", summary_rows),
        Table(
            "claims", "Each comparison: the first side minus the second, or minus the best baseline.", comparison_rows
        ),
        Table("claims-published", "The baselines against their published success rates.", published_rows),
    ]
    method = (
        "A claim holds where the whole 95% interval is on its side, and does not hold where the whole interval is on "
        "the other. A claim over several baselines holds only if it holds against each, and does not hold if any "
        "clearly wins. The intervals are not corrected for the number of comparisons."
    )
    yield Section("The paper's claims", [method, *(table for table in tables if table.rows)])

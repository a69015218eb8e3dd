"""One conversation, as several agents played it."""

from collections.abc import Iterator

from mtamcr_bench.benchmark.transcripts import CASE_STUDY_AGENTS, Transcript
from mtamcr_bench.report.document import Row, Section, Table
from mtamcr_bench.report.results import BenchmarkResults, SeedGroup, select_latest

MAX_AGENTS = 3


def _has_question(transcript: Transcript) -> bool:
    return any(turn["option"] == "ask" for turn in transcript["turns"])


def _format_turn(transcript: Transcript, turn_number: int) -> list[str] | None:
    turns = transcript["turns"]
    if turn_number > len(turns):
        return None
    turn = turns[turn_number - 1]
    probabilities = turn.get("predicted") or [None] * len(turn["choices"])
    names = [
        name if probability is None else f"{name} ({probability:.0%})"
        for name, probability in zip(turn["choices"], probabilities, strict=True)
    ]
    candidates = f"{turn['candidates']:,} candidate{'s' * (turn['candidates'] != 1)}"
    if turn["option"] == "ask":
        answers = ("yes" if accepted else "no" for accepted in turn["accepted"])
        return [f"Asks, with {candidates}:", *map("{}: {}".format, names, answers, strict=True)]
    rank = transcript["rank"] if turn_number == len(turns) else 0
    outcome = f"Found at rank {rank}." if rank else "Not among them."
    return [f"Recommends, from {candidates}:", "; ".join(names), outcome]


def _select_groups(groups: list[SeedGroup]) -> list[SeedGroup]:
    recorded = [group for group in groups if group.records[0].transcripts]
    agents = dict.fromkeys([*CASE_STUDY_AGENTS, *(group.agent for group in recorded)])
    latest = (select_latest(group for group in recorded if group.agent == agent) for agent in agents)
    return [group for group in latest if group][:MAX_AGENTS]


def build_case_study(results: BenchmarkResults) -> Iterator[Section]:
    groups = max(map(_select_groups, results.main.values()), key=len, default=[])
    if not groups:
        return
    conversations = list(zip(*(group.records[0].transcripts for group in groups), strict=True))
    index = next((index for index, transcripts in enumerate(conversations) if all(map(_has_question, transcripts))), 0)
    transcripts = dict(zip((group.format_title() for group in groups), conversations[index], strict=True))
    turn_count = max(len(transcript["turns"]) for transcript in transcripts.values())
    rows: list[Row] = [
        {"Turn": str(number), **{title: _format_turn(transcript, number) for title, transcript in transcripts.items()}}
        for number in range(1, turn_count + 1)
    ]
    method = (
        f"This is conversation {index + 1} of the list for {results.format_set_title(groups[0].evaluation_set)}, "
        f"played by each agent's first seed. It is the earliest of the first {len(conversations)} in which every agent "
        "shown asks a question, or the very first if there is none; who wins plays no part in the choice. A "
        "percentage is the chance of a yes that the agent predicted before it heard the answer."
    )
    first = conversations[index][0]
    caption = f'The user wants "{first["target"]}" and opens with "{", ".join(first["opening"])}".'
    yield Section("One conversation", [method, Table("case-study", caption, rows)])

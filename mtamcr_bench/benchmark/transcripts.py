"""An agent's first conversations, by name, for the case study."""

from typing import Any

import numpy as np

from mtamcr_bench.benchmark.cells import Cell, get_overrides
from mtamcr_bench.registry import is_own_class
from mtamcr_env.agent import Turns
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.evaluation import make_turn_env, play
from mtamcr_env.rules.settings import ACCEPTED, ASK

CASE_STUDY_AGENTS = ("cochpl", "dahcr-m", "planner")
TRANSCRIPT_COUNT = 5

type Transcript = dict[str, Any]


def is_case_study(cell: Cell, dataset: Dataset) -> bool:
    """Whether a case study could show `cell`. Other cells store no transcripts, which keeps their files small."""
    job = cell.job
    is_standard = job.episodes > 0 and get_overrides(job).keys() <= {"episodes", "prior"}
    return bool(dataset.names.items) and is_standard and (job.agent in CASE_STUDY_AGENTS or is_own_class(job.agent))


def record_transcripts(agent: Any, cell: Cell, dataset: Dataset) -> list[Transcript]:
    """Replay the first conversations of `cell`, with the agent's predicted answers if it has `predict`."""
    names = dataset.names
    count = min(TRANSCRIPT_COUNT, cell.conversations)
    if hasattr(agent, "holding_out"):  # as `evaluate` does
        agent = agent.holding_out(cell.split, False)
    env = make_turn_env(dataset, cell.job.rules, count, split=cell.split, simulated_user=cell.job.simulated_user)
    predictions: list[dict[int, float]] = []  # by id, since the simulator drops illegal choices

    def act(conversations: Conversations) -> Turns:
        turns = Turns(*agent.act(conversations))
        if hasattr(agent, "predict"):
            choices = np.asarray(turns.choices).tolist()
            probabilities = np.asarray(agent.predict(conversations)).tolist()
            predictions[:] = [dict(zip(ids, row, strict=True)) for ids, row in zip(choices, probabilities, strict=True)]
        return turns

    transcripts: list[Transcript] = [{"turns": []} for _ in range(count)]
    for step in play(env, act, count):
        for index, episode in enumerate(step.episode):
            transcript = transcripts[episode]
            state = step.before[index]
            if not transcript["turns"]:
                opening = state.field("accepted")[0]
                transcript["opening"] = [names.attribute(attribute) for attribute in opening[opening >= 0]]
            is_question = step.option[index] == ASK
            sent_mask = step.info["choices"][index] >= 0
            ids = step.info["choices"][index][sent_mask].tolist()
            turn: dict[str, Any] = {
                "option": "ask" if is_question else "recommend",
                "candidates": int(state.count_items()[0]),
                "choices": list(map(names.attribute if is_question else names.item, ids)),
            }
            if is_question:
                turn["accepted"] = (step.info["answers"][index][sent_mask] == ACCEPTED).tolist()
            if predictions:
                turn["predicted"] = [round(predictions[index][choice], 2) for choice in ids]
            transcript["turns"].append(turn)
            if step.done[index]:
                transcript["target"] = names.item(step.info["target"][index])
                transcript["rank"] = int(step.info["rank"][index])
    return transcripts

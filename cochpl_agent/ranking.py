"""Shortlists of items and attributes from the posterior, and turns made of them."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from cochpl_agent.priors.embeddings import Embeddings
from cochpl_agent.priors.settings import PriorSettings
from cochpl_agent.summary import GAIN, MIN_SCORE, NO_GAIN, RANKINGS, CandidateSummary, fill_summary, remove_items
from mtamcr_env.agent import Turns
from mtamcr_env.conversations import Conversations
from mtamcr_env.inference.answer_model import EXACT
from mtamcr_env.inference.particles import sample_candidates
from mtamcr_env.inference.posterior import Candidates, Posterior
from mtamcr_env.inference.questions import rank_questions
from mtamcr_env.rules import state
from mtamcr_env.rules.settings import ASK, RECOMMEND, Rules
from mtamcr_env.threads import map_in_threads

SHORTLIST_LENGTH = 10
SAMPLE_SIZE = 256  # candidates beyond the shortlist on which information gains are estimated
TASK_SIZE = 32  # conversations that a thread ranks at a time

AttributeRanking = Literal["gain", "belief", "score", "entropy", "weighted-entropy"]


@dataclass(frozen=True)
class RankingSettings(PriorSettings):
    """The settings of an agent that chooses from shortlists."""

    prior: str = "transe"
    attribute_ranking: AttributeRanking = "belief"
    weigh_answers: bool = True
    graph_items: Annotated[int, Field(ge=1, le=5000)] = SHORTLIST_LENGTH

    @property
    def weighs_answers(self) -> bool:
        return self.weigh_answers or self.attribute_ranking == "gain"


class Ranking(NamedTuple):
    """The summaries of a batch and, if attributes are ranked by gain, the samples that they were computed from."""

    summary: CandidateSummary
    sample: Candidates | None


@dataclass(frozen=True, eq=False)
class CandidateRanker:
    """Reduces each conversation's posterior to a `CandidateSummary`."""

    posterior: Posterior
    embeddings: Embeddings
    settings: RankingSettings

    def rank_candidates(
        self, conversations: Conversations, included: np.ndarray | None = None, length: int = SHORTLIST_LENGTH
    ) -> Ranking:
        """Shortlists of at least `length`. `included` holds an attribute to force onto each shortlist, or -1."""
        summary = self._allocate_summary(conversations, length)
        included = np.full(len(conversations), -1) if included is None else np.ascontiguousarray(included, np.int64)
        depth = summary.items.shape[1]

        def rank_part(start: int) -> Candidates | None:
            rows = slice(start, start + TASK_SIZE)
            part = conversations if len(conversations) <= TASK_SIZE else conversations[rows]
            batch = self.posterior.compute_candidates(part)
            if by_gain := self.settings.attribute_ranking == "gain":
                batch = sample_candidates(batch, depth, depth + SAMPLE_SIZE)
                self._fill_gains(part, batch, np.zeros((len(part), 0)), summary.take(rows))
            self._fill_summary(part, batch, included[rows], summary.take(rows))
            return batch if by_gain else None

        samples = [sample for sample in map_in_threads(rank_part, range(0, len(conversations), TASK_SIZE)) if sample]
        return Ranking(summary, Candidates.concatenate(samples) if samples else None)

    def rank_imagined(
        self, start: Conversations, sample: Candidates | None, imagined: Conversations, chains: np.ndarray
    ) -> CandidateSummary:
        """The summaries of `imagined`: the states `start` with predicted answers to the attributes `chains`.

        With the `sample` of `start`, attributes are ranked by what they add to `chains` over all its possible answers.
        """
        if sample is None:
            return self.rank_candidates(imagined).summary
        summary = self._allocate_summary(imagined, SHORTLIST_LENGTH)
        self._fill_gains(start, sample, chains, summary)
        conditioned = self.posterior.weigh_answers(imagined, Candidates(*(field.copy() for field in sample)))
        self._fill_summary(imagined, conditioned, np.full(len(imagined), -1), summary)
        return summary

    def reject_items(self, summary: CandidateSummary, ranks: np.ndarray) -> CandidateSummary:
        """A copy of `summary` without each state's item at `ranks`. The attribute shortlists keep their order."""
        summary = CandidateSummary(*(field.copy() for field in summary))
        remove_items(self.posterior.dataset.catalogue.index, summary, np.ascontiguousarray(ranks, np.int64))
        return summary

    def _allocate_summary(self, conversations: Conversations, length: int) -> CandidateSummary:
        count = len(conversations)
        length = max(length, conversations.rules.width)
        # Deep enough that a whole list can be removed and still leave a full graph.
        depth = max(self.settings.graph_items, length) + conversations.rules.max_items
        longest = max(conversations.rows[:, state.LENGTHS : state.LENGTHS + 3].max(initial=0), 1)
        statistics = np.zeros((count, length, 4), np.float32)
        statistics[:, :, GAIN] = NO_GAIN
        return CandidateSummary(
            user=conversations.user.copy(),
            turn=conversations.turn.copy(),
            chain_length=np.zeros(count, np.int32),
            answers=np.stack([conversations.field(name)[:, :longest] for name in state.LISTS[:3]], axis=1),
            items=np.full((count, depth), -1, np.int32),
            item_scores=np.full((count, depth), MIN_SCORE, np.float32),
            attributes=np.full((count, length), -1, np.int32),
            attribute_statistics=statistics,
            totals=np.zeros((count, 4)),
        )

    def _fill_gains(
        self, conversations: Conversations, sample: Candidates, chains: np.ndarray, summary: CandidateSummary
    ) -> None:
        model = self.posterior.get_answer_model(conversations) or EXACT
        attributes, gains = rank_questions(conversations, sample, model, chains, summary.attributes.shape[1])
        summary.attributes[:] = attributes
        summary.attribute_statistics[:, :, GAIN] = gains

    def _fill_summary(
        self, conversations: Conversations, batch: Candidates, included: np.ndarray, summary: CandidateSummary
    ) -> None:
        fill_summary(
            conversations.catalogue.index,
            conversations.rules.layout,
            conversations.rows,
            batch,
            self.embeddings.compute_queries(conversations, self.settings.rejected_weight),
            self.embeddings.attributes,
            RANKINGS.index(self.settings.attribute_ranking),
            self.posterior.prior is not None,
            included,
            summary,
        )


def compose_turns(
    conversations: Conversations, ask_mask: np.ndarray, questions: np.ndarray, items: np.ndarray
) -> Turns:
    """Ask the first `questions` where `ask_mask` is set and there are any, and elsewhere list the first `items`."""
    turns = Turns.empty(conversations)
    ask_mask = ask_mask & (questions[:, 0] >= 0)
    questions = questions[:, : conversations.rules.max_attributes]
    items = items[:, : conversations.rules.max_items]
    turns.option[:] = np.where(ask_mask, ASK, RECOMMEND)
    turns.choices[ask_mask, : questions.shape[1]] = questions[ask_mask]
    turns.choices[~ask_mask, : items.shape[1]] = items[~ask_mask]
    return turns


def must_recommend(summary: CandidateSummary, rules: Rules, below: int, in_last_turn: bool) -> np.ndarray:
    """Where fewer than `below` candidates or no question are left or, with `in_last_turn`, no turn follows."""
    is_last = in_last_turn & (summary.turn >= rules.max_turns - 1)
    return (summary.n_items < below) | (summary.attributes[:, 0] < 0) | is_last

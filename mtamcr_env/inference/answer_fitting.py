"""Fit an `AnswerModel` to any simulated user, by playing `train` conversations with it."""

from functools import lru_cache

import numpy as np

from mtamcr_env.agent import Turns
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.errors import MtamcrError
from mtamcr_env.evaluation import make_turn_env, play
from mtamcr_env.inference.answer_model import EXACT, TOLERANT, AnswerModel
from mtamcr_env.inference.particles import sample_candidates
from mtamcr_env.inference.posterior import Posterior
from mtamcr_env.inference.priors import make_uniform_prior
from mtamcr_env.inference.questions import select_chains
from mtamcr_env.rules.settings import NO_ANSWER, Rules
from mtamcr_env.users import SimulatedUser

PROBE_RULES = Rules(max_turns=3)
PROBE_PARTICLES = 128
PROBE_BATCH_SIZE = 50


def get_attribute_groups(dataset: Dataset) -> np.ndarray:
    """Each attribute's type, counted from 1: its last if it has several, and 0 if it has none."""
    groups = np.zeros(dataset.n_attributes, np.int64)
    groups[dataset.attribute_types[:, 0]] = 1 + np.unique(dataset.attribute_types[:, 1], return_inverse=True)[1]
    return groups


def fit_answer_model(dataset: Dataset, simulated_user: SimulatedUser | str, episodes: int = 1000) -> AnswerModel:
    """The rates, by attribute type, of `simulated_user`'s answers in `episodes` conversations of the train split."""
    posterior = Posterior(dataset, make_uniform_prior(dataset.n_items), TOLERANT)

    def ask_questions(conversations: Conversations) -> Turns:
        turns = Turns.empty(conversations)
        sample = sample_candidates(posterior.compute_candidates(conversations), 1, PROBE_PARTICLES)
        turns.choices[:, : PROBE_RULES.max_attributes] = select_chains(conversations, sample, TOLERANT)
        return turns

    env = make_turn_env(dataset, PROBE_RULES, min(episodes, PROBE_BATCH_SIZE), simulated_user=simulated_user)
    targets = np.zeros(episodes, np.int64)
    questions = []
    for step in play(env, ask_questions, episodes):
        rows, links = np.nonzero(step.info["answers"] != NO_ANSWER)
        questions.append((step.episode[rows], step.info["choices"][rows, links], step.info["answers"][rows, links]))
        if step.done.any():
            targets[step.episode[step.done]] = step.info["target"][step.done]
    episode, attributes, answers = map(np.concatenate, zip(*questions, strict=True))
    if not len(answers):
        return EXACT
    truth = dataset.catalogue.matrix[targets[episode], attributes] > 0
    return AnswerModel.fit(get_attribute_groups(dataset), attributes, truth, answers)


_fit_named_user = lru_cache(8)(fit_answer_model)


def resolve_answer_model(answer_model: AnswerModel | str, dataset: Dataset) -> AnswerModel:
    """An `AnswerModel` itself, `"exact"`, `"tolerant"`, or the model fitted to the simulated user of that name."""
    if isinstance(answer_model, AnswerModel):
        answer_model.check_size(dataset.n_attributes)
        return answer_model
    if not isinstance(answer_model, str):
        raise MtamcrError(
            f"answer_model must be an AnswerModel, 'exact', 'tolerant' or a simulated user, not {answer_model!r}."
        )
    return {"exact": EXACT, "tolerant": TOLERANT}.get(answer_model) or _fit_named_user(dataset, answer_model)

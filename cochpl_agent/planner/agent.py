"""The planner as an agent."""

import numpy as np

from cochpl_agent.base import Decision, Exploration, TrainableAgent
from cochpl_agent.planner.lookahead import PlanningParameters, compute_hdcg_penalty, plan_by_estimate, plan_by_rollout
from cochpl_agent.planner.settings import PlannerSettings
from mtamcr_env.agent import Turns
from mtamcr_env.conversations import Conversations
from mtamcr_env.inference.answer_model import EXACT, AnswerModel
from mtamcr_env.inference.particles import Particles, draw_particles
from mtamcr_env.inference.posterior import Belief, normalize_candidates
from mtamcr_env.inference.questions import select_chain
from mtamcr_env.rules.settings import ASK, RECOMMEND, Rules
from mtamcr_env.threads import map_in_threads

TASK_SIZE = 8  # conversations that a thread plans at a time


class Planner(TrainableAgent):
    """Keeps a probability for every candidate, and plays the turn that leaves the fewest expected turns.

    It takes the arguments of `TrainableAgent`, with `PlannerSettings`. It learns no policy, so `Training.episodes`
    has no effect.
    """

    settings_type = PlannerSettings

    def get_answer_model(self) -> AnswerModel | None:
        return self.chat_answer_model or super().get_answer_model()

    @property
    def chat_answer_model(self) -> AnswerModel | None:
        """The model of the setting `error_rate`, which replaces both the fitted one and the default of a chat."""
        rate = self.settings.error_rate
        return None if rate is None else AnswerModel.from_rates(false_no=rate, false_yes=rate)

    def belief(self, conversations: Conversations, index: int = 0) -> Belief:
        """The items that may be the target of conversation `index`, and the probability of each."""
        return self.posterior.compute_belief(conversations, index)

    def select_turns(self, conversations: Conversations, exploration: Exploration | None = None) -> Decision[None]:
        turns = Turns.empty(conversations)
        rules = conversations.rules
        model = self.posterior.get_answer_model(conversations) or EXACT

        def plan_part(start: int) -> None:
            part = conversations[start : start + TASK_SIZE]
            batch = self.posterior.compute_candidates(part)
            for row, turn in enumerate(part.turn.tolist()):
                items, probabilities = normalize_candidates(batch, row)
                particles = draw_particles(
                    part.catalogue.index, rules.layout, part.rows[row], items, probabilities, self.settings.particles
                )
                questions = particles.attributes[self._select_questions(particles, rules, turn, model)]
                choices = questions if len(questions) else particles.items[: rules.max_items]
                turns.option[start + row] = ASK if len(questions) else RECOMMEND
                turns.choices[start + row, : len(choices)] = choices

        map_in_threads(plan_part, range(0, len(conversations), TASK_SIZE))
        return Decision(turns, None)

    def _select_questions(self, particles: Particles, rules: Rules, turn: int, model: AnswerModel) -> np.ndarray:
        """The chain to ask, which is empty if a list is better."""
        settings = self.settings
        layout = rules.layout
        no_questions = np.zeros(0, np.int64)
        if layout.max_turns - turn <= 1 or len(particles.items) <= layout.max_items:
            return no_questions
        if settings.option_rule == "threshold":
            is_sure = particles.mass[: layout.max_items].sum() >= settings.threshold
            return no_questions if is_sure else select_chain(particles, layout.max_attributes, model.rates, 0)[0]
        # With every candidate among the particles the expected turns are exact, and nothing is traded for them.
        is_sample = len(particles.items) >= settings.particles
        parameters = PlanningParameters(
            max_attributes=layout.max_attributes,
            max_items=layout.max_items,
            turns_left=layout.max_turns - turn,
            question_sets=settings.question_sets,
            failure_cost=float(settings.failure_cost),
            turns_per_doubling=float(settings.turns_per_doubling),
            hdcg_penalty=compute_hdcg_penalty(
                layout.max_turns, layout.max_items, float(settings.hdcg_weight * is_sample)
            ),
        )
        if settings.option_rule == "rollout" and model.is_exact:
            return plan_by_rollout(particles, parameters)
        return plan_by_estimate(particles, parameters, model.rates)

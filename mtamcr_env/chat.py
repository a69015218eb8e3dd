"""A conversation with a person: an agent and the rules, with no simulator and no target."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtamcr_env.agent import Agent, check_agent_dataset, validate_turns
from mtamcr_env.conversations import Conversations
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.errors import MtamcrError, check_range
from mtamcr_env.inference.answer_fitting import resolve_answer_model
from mtamcr_env.inference.answer_model import TOLERANT, AnswerModel
from mtamcr_env.inference.matching import count_contradictions, match_request
from mtamcr_env.inference.posterior import Posterior
from mtamcr_env.rules import candidates, state
from mtamcr_env.rules.settings import (
    ACCEPTED,
    ANONYMOUS_USER,
    ANY_NUMBER,
    ASK,
    MAX_OPENING,
    RECOMMEND,
    REJECTED,
    SKIPPED,
    Rules,
)
from mtamcr_env.text.request import Request

LEADER_COUNT = 10


class Turn(NamedTuple):
    """`ASK` or `RECOMMEND`, and the ids of its attributes or items."""

    option: int
    choices: list[int]


class Explanation(NamedTuple):
    """Why a turn was proposed: the probability of a yes to each choice, and the likeliest (item, probability) pairs."""

    chances: list[float]
    leaders: list[tuple[int, float]]


class Exchange(NamedTuple):
    """An answered turn, and the state that it was proposed in."""

    before: Conversations
    turn: Turn
    answers: list[int]


def explain_turn(posterior: Posterior, conversation: Conversations, turn: Turn) -> Explanation:
    """The `Explanation` of `turn` under `posterior`. The probability of a yes includes wrong answers."""
    items, probabilities = posterior.compute_belief(conversation)
    catalogue = conversation.catalogue
    by_item = np.zeros(catalogue.n_items)
    by_item[items] = probabilities
    if turn.option == ASK:
        chances = np.array([by_item[catalogue.items_with(choice)].sum() for choice in turn.choices]).clip(max=1)
        if model := posterior.get_answer_model(conversation):
            chances = model.compute_yes_probabilities(np.array(turn.choices, int), chances)
    else:
        chances = by_item[turn.choices]
    threshold = np.partition(probabilities, -LEADER_COUNT)[-LEADER_COUNT] if len(items) > LEADER_COUNT else 0
    leaders = np.flatnonzero(probabilities >= threshold)
    leaders = leaders[np.argsort(-probabilities[leaders], kind="stable")[:LEADER_COUNT]]
    return Explanation(
        chances.tolist(), list(zip(items[leaders].tolist(), probabilities[leaders].tolist(), strict=True))
    )


def _resolve_id(value: int | str, names: Sequence[str], kind: str) -> int:
    if isinstance(value, str) and value not in names:
        raise MtamcrError(f"This dataset has no {kind} named {value!r}.")
    return names.index(value) if isinstance(value, str) else value


class Chat:
    """Call `propose` and `answer` in turn until `done`.

    Args:
        agent: Any `Agent`. One whose `supports_answer_model` is true weighs the answers, so that a mistake does not
            lose the target. Any other sees the items that contradict the fewest answers.
        dataset: The dataset that the agent was built for. Items that it marks as unavailable are never listed.
        rules: The limits of a turn and of the conversation.
        user: An id, one of the dataset's user names, or None for an anonymous user.
        opening: Attributes that the item must have, by id or by name.
        answer_model: None tolerates mistakes, and `"exact"` trusts every answer. It also takes the name of a
            simulated user, or an `AnswerModel`.
        text: A first message; see `send_message`.
    """

    def __init__(
        self,
        agent: Agent,
        dataset: Dataset,
        rules: Rules,
        user: int | str | None = None,
        opening: Iterable[int | str] = (),
        answer_model: AnswerModel | str | None = None,
        text: str | None = None,
    ) -> None:
        check_agent_dataset(agent, dataset)
        self.agent = agent
        self.dataset = dataset
        self.rules = rules
        self.user = ANONYMOUS_USER if user is None else _resolve_id(user, dataset.names.users, "user")
        if user is not None:
            check_range("user", self.user, 0, dataset.n_users - 1, whole=True)
        if answer_model is None:
            answer_model = getattr(agent, "chat_answer_model", None) or TOLERANT
        self.answer_model = resolve_answer_model(answer_model, dataset)
        self.exchanges: list[Exchange] = []
        self.found: int | None = None
        self._proposed: Turn | None = None
        self._best_match: tuple[Conversations, int, int] | None = None
        self._opening_requests: list[Request] = []
        values = [opening] if isinstance(opening, str | int) else opening
        self._open([_resolve_id(value, dataset.names.attributes, "attribute") for value in values], [])
        if text is not None and self.send_message(text).is_empty:
            raise MtamcrError(f"The text {text!r} names no attribute or item of dataset {dataset.name!r}.")

    @property
    def turns(self) -> int:
        return len(self.exchanges)

    @property
    def n_candidates(self) -> int:
        """How many items fit all the answers or, if none does, contradict the fewest."""
        return self._find_best_match()[1]

    @property
    def contradicted(self) -> bool:
        """Whether no item fits all the answers."""
        return self._find_best_match()[2] > max(self.rules.allowed_errors, 0)

    @property
    def done(self) -> bool:
        """Whether an item was accepted, the turns ran out, or every item with the opening was rejected."""
        return self.found is not None or self.turns == self.rules.max_turns or not _count_eligible(self.state)

    def propose(self) -> Turn:
        """The next turn. It stays the same until it is answered."""
        if self.done:
            raise MtamcrError("This conversation is over. Start another, or undo the last answer.")
        if self._proposed is None:
            options, choices = validate_turns(self.agent.act(self.state[0]), self.state)
            self._proposed = self._keep_legal_choices(int(options[0]), choices[0])
        return Turn(self._proposed.option, list(self._proposed.choices))

    def explain(self) -> Explanation | None:
        """The agent's reasons for the proposed turn, from its optional `explain(conversation, turn)`."""
        explain = getattr(self.agent, "explain", None)
        return explain(self.state[0], self.propose()) if explain else None

    def answer(self, accepted: Iterable[int] = (), skipped: Iterable[int] = ()) -> None:
        """Answer the proposed turn. Choices that are neither accepted nor skipped are rejected."""
        if self._proposed is None:
            raise MtamcrError("There is nothing to answer. Call propose() first.")
        self.replay(self._proposed, accepted, skipped)

    def replay(self, turn: Turn, accepted: Iterable[int] = (), skipped: Iterable[int] = ()) -> None:
        """Answer a recorded `turn` without running the agent, as when a stored conversation is restored."""
        accepted = set(accepted)
        skipped = set(skipped)
        if self.found is not None or self.turns == self.rules.max_turns:
            raise MtamcrError("This conversation is over. Start another, or undo the last answer.")
        check_range("option", turn.option, ASK, RECOMMEND, whole=True)
        check_range("The number of choices", len(turn.choices), 0, self.rules.limit(turn.option))
        id_count = self.dataset.n_attributes if turn.option == ASK else self.dataset.n_items
        for choice in turn.choices:
            check_range("A choice", choice, 0, id_count - 1, whole=True)
        if unknown := (accepted | skipped) - set(turn.choices):
            raise MtamcrError(f"{list(unknown)} were not among this turn's choices, {turn.choices}.")
        if accepted & skipped:
            raise MtamcrError(f"{list(accepted & skipped)} cannot be both accepted and skipped.")
        if turn.option == RECOMMEND and (skipped or len(accepted) > 1):
            raise MtamcrError("From a list, accept one item or none. Only questions can be skipped.")
        answers = [ACCEPTED if id_ in accepted else SKIPPED if id_ in skipped else REJECTED for id_ in turn.choices]
        after = self.state[0]
        arrays = (np.array(values, np.int64) for values in (turn.choices, answers))
        state.record_turn(self.rules.layout, after.rows[0], int(turn.option), *arrays)
        self.exchanges.append(Exchange(self.state, turn, answers))
        self.found = int(accepted.pop()) if turn.option == RECOMMEND and accepted else None
        self.set_state(after)

    def send_message(self, text: str) -> Request:
        """Apply free text, at the opening or in any turn, and return what was understood of it.

        What the text requires or excludes holds for the rest of the chat. If it names a choice of the proposed turn,
        it also answers that turn, and the questions that it leaves out are skipped. Other named items are listed
        next. If no item fits the text, `MtamcrError` is raised and nothing changes.
        """
        from mtamcr_env.text.parser import parse_request

        request = parse_request(self.dataset, text)
        self.apply_request(request)
        return request

    def apply_request(self, request: Request) -> None:
        """`send_message`, for text that is already parsed."""
        if self.done:
            raise MtamcrError("This conversation is over. Start another, or undo the last answer.")
        if request.is_empty:
            return
        option, choices = self._proposed or (ASK, [])
        if option == RECOMMEND and len(named := [item for item in choices if item in request.items]) == 1:
            return self.answer(named)
        mentioned = {*request.accepted, *request.rejected, *request.skipped}
        answers_turn = option == ASK and not mentioned.isdisjoint(choices)
        if not self.exchanges and not answers_turn:
            required = [group[0] for group in request.groups if len(group) == 1]
            self._open(list(dict.fromkeys(self.opening + required))[:MAX_OPENING], [*self._opening_requests, request])
        else:
            mask = self._compute_item_mask(self.opening, [request])
            mask = mask if self.state.item_mask is None else mask & self.state.item_mask
            reachable = replace(self.state, rules=replace(self.rules, allowed_errors=ANY_NUMBER), item_mask=mask)
            if not _count_eligible(reachable):
                raise MtamcrError("No item fits this message and the earlier ones. Undo a turn, or start again.")
            if answers_turn:
                self.answer(set(choices) & set(request.accepted), set(choices) - {*request.accepted, *request.rejected})
            self.set_state(replace(self.state, item_mask=mask))
        if request.items and not self.done:
            listed = self._keep_legal_choices(RECOMMEND, np.array(request.items, np.int64))
            self._proposed = listed if set(listed.choices) & set(request.items) else None

    def undo(self) -> None:
        """Take back the last answer, and any message sent since its turn. That turn is proposed again."""
        if not self.exchanges:
            raise MtamcrError("There is no answer to undo.")
        self.state, self._proposed, _ = self.exchanges.pop()
        self.found = None

    def _open(self, opening: list[int], requests: list[Request]) -> None:
        weighs_answers = getattr(self.agent, "supports_answer_model", False)
        is_tolerant = weighs_answers and not self.answer_model.is_exact
        rules = replace(self.rules, allowed_errors=ANY_NUMBER) if is_tolerant else self.rules
        opened = Conversations.opened(self.dataset.catalogue, rules, [self.user], [opening])
        mask = self._compute_item_mask(opening, requests)
        opened = replace(opened, answer_model=self.answer_model if weighs_answers else None, item_mask=mask)
        if not _count_eligible(opened):
            named = " and ".join(self.dataset.names.attribute(attribute) for attribute in opening)
            raise MtamcrError(
                "No item fits all of this message." if requests else f"No item has {named or 'any stock'}."
            )
        self.opening = opening
        self._opening_requests = requests
        self.set_state(opened)

    def _compute_item_mask(self, opening: list[int], requests: list[Request]) -> np.ndarray | None:
        """The items with an available variant that fits `opening` and `requests`, or None if the rules suffice."""
        variants = self.dataset.variants
        if not requests and len(variants.items) == self.dataset.n_items and variants.available.all():
            return None
        return match_request(self.dataset, opening, requests)

    def set_state(self, conversation: Conversations) -> None:
        """Move to `conversation`. If no item is left, allow as few more contradictions as bring one back."""
        answer_count = sum(len(exchange.answers) for exchange in self.exchanges if exchange.turn.option == ASK)
        while ANY_NUMBER != conversation.rules.allowed_errors < answer_count and not _count_eligible(conversation):
            rules = replace(conversation.rules, allowed_errors=conversation.rules.allowed_errors + 1)
            conversation = replace(conversation, rules=rules)
        self.state = conversation
        self._proposed = None

    def _keep_legal_choices(self, option: int, choices: np.ndarray) -> Turn:
        index = self.dataset.catalogue.index
        layout = self.state.rules.layout
        row = self.state.rows[0]
        if option == RECOMMEND and (mask := self.state.item_mask) is not None:
            choices = choices[(choices >= 0) & (choices < len(mask))]
            choices = choices[mask[choices]]
            if not len(choices):  # an agent that does not read the mask may list nothing inside it
                choices = _list_eligible(self.state)[: self.rules.max_items]
        legal = np.empty(self.rules.width, np.int64)
        candidate_set = candidates.compute_candidate_set(index, layout, row)
        candidates.filter_legal_choices(index, layout, row, candidate_set, option, choices, legal)
        return Turn(option, legal[legal >= 0].tolist())

    def _find_best_match(self) -> tuple[Conversations, int, int]:
        """The state, the number of items that fit it best, and the number of answers that those contradict."""
        if self._best_match is None or self._best_match[0] is not self.state:
            asked = [
                (exchange.turn.choices, exchange.answers) for exchange in self.exchanges if exchange.turn.option == ASK
            ]
            counts = count_contradictions(self.dataset, asked, self.rules.prune_rejected)[_list_eligible(self.state)]
            fewest = int(counts.min()) if len(counts) else 0
            self._best_match = self.state, int((counts <= max(fewest, self.rules.allowed_errors)).sum()), fewest
        return self._best_match


def _list_eligible(conversation: Conversations) -> np.ndarray:
    items = conversation.candidate_items()
    return items if conversation.item_mask is None else items[conversation.item_mask[items]]


def _count_eligible(conversation: Conversations) -> int:
    return int(conversation.count_items()[0]) if conversation.item_mask is None else len(_list_eligible(conversation))

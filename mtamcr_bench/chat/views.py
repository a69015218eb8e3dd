"""Describe a conversation with the catalogue's names and display fields."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from mtamcr_bench.chat.schemas import Answered, Attribute, Chip, Difference, Item, ItemReference, Leader, TextNote, View
from mtamcr_bench.chat.search import AttributeSearch
from mtamcr_env.agent import Agent
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.data.loading import BUILT_IN
from mtamcr_env.finder import Finder, Session
from mtamcr_env.finder.ranges import format_number
from mtamcr_env.finder.transcript import Condition, Constraint, Proposal, Step
from mtamcr_env.rules.settings import Rules

LEADER_COUNT = 5
MAX_ITEM_ATTRIBUTES = 12
CACHE_SIZE = 16_384
# The origin's characters are restricted, because it enters the Content-Security-Policy header.
HTTP_ADDRESS = re.compile(r"(?P<origin>https?://[a-z0-9._-]+(:[0-9]+)?)([/?#].*)?", re.IGNORECASE | re.ASCII)


def select_http_address(addresses: Sequence[str], row: int) -> str | None:
    """`addresses[row]` if it is an absolute http(s) address."""
    return addresses[row] if addresses and HTTP_ADDRESS.fullmatch(addresses[row]) else None


def format_condition(condition: Condition) -> str:
    return f"{condition.type}: {condition.label}" if condition.type else condition.label


def describe_answer(proposal: Proposal, step: Step) -> Answered:
    answered = Answered("recommend" if proposal.kind == "list" else "ask", [], [], [])
    for position, choice in enumerate(proposal.choices):
        unaccepted = answered.skipped if position in step.skipped else answered.rejected
        (answered.accepted if position in step.accepted else unaccepted).append(format_condition(choice))
    return answered


def describe_constraint(constraint_id: int, constraint: Constraint) -> Chip:
    if constraint.is_no_preference:
        return Chip(constraint_id, constraint.label, "skipped")
    return Chip(constraint_id, constraint.label, "accepted" if constraint.accepted else "rejected")


class Host:
    """An agent with one version of its catalogue, ready to serve. It is thread-safe.

    Args:
        by_type: Whether the page and the terminal ask by type. Default: for an imported catalogue.
        embeddings: Whether free text is matched to synonyms with a sentence-embedding model.
        version: Reported by `/health`. Default: from the dataset's fingerprint.
    """

    def __init__(
        self,
        agent: Agent,
        dataset: Dataset,
        rules: Rules,
        *,
        by_type: bool | None = None,
        embeddings: bool = False,
        version: str | None = None,
    ) -> None:
        self.agent = agent
        self.dataset = dataset
        self.rules = rules
        self.by_type = bool(dataset.names.types) and dataset.name not in BUILT_IN if by_type is None else by_type
        self.version = version or dataset.fingerprint[:12]
        self.finder = Finder(agent, dataset, rules, embeddings=embeddings)
        self.index = self.finder.index
        self.search = AttributeSearch(self.finder)
        self.describe_attribute = lru_cache(CACHE_SIZE)(self._describe_attribute)
        self.describe_variant = lru_cache(CACHE_SIZE)(self._describe_variant)
        self.describe_difference = lru_cache(CACHE_SIZE)(self._describe_difference)

    @cached_property
    def image_origins(self) -> list[str]:
        matches = map(HTTP_ADDRESS.fullmatch, set(self.dataset.variants.images))
        return sorted({match["origin"].lower() for match in matches if match})

    def start(self, user: str | None, opening: Sequence[int | str], text: str = "", by_type: bool = False) -> Session:
        """`Finder.start`, with yes/no questions by default."""
        return self.finder.start(user, opening, text, by_type=by_type)

    def warm_up(self) -> None:
        """Play in both modes, so that no request waits for kernels to compile or load."""
        self.finder.policy.warm_up()
        for by_type in (False, True):
            session = self.start(None, self.search.suggest_attributes("", 1), by_type=by_type)
            while session.turns < 2 and not session.done:
                self.view(session)
                session.answer()

    def view(self, session: Session, *, include_leaders: bool = True) -> View:
        """The state of `session`. This selects the next turn, if none is pending."""
        transcript = session.transcript
        proposal = session.proposal
        state = session.state
        opening = [condition for constraint in transcript.steps[0].constraints for condition in constraint.accepted]
        opening_ids = [self.index.attribute_ids.get(choice.name) for choice in opening if choice.kind == "attribute"]
        rejected_keys = transcript.rejected_keys
        listed = {choice.name: choice.label for turn, _ in transcript.answers for choice in turn.choices}
        found = transcript.steps[-1].found
        view = View(
            state=state,
            turn=session.turns,
            max_turns=self.rules.max_turns,
            steps=len(transcript.steps),
            by_type=transcript.by_type,
            candidates=0 if state == "out_of_items" else session.ranking.candidate_count,
            contradicted=session.ranking.is_contradicted,
            opening=[self.describe_attribute(id_) for id_ in dict.fromkeys(opening_ids) if id_ is not None],
            history=[describe_answer(*answer) for answer in transcript.answers],
            constraints=[describe_constraint(*entry) for entry in transcript.constraints.items()],
            notes=[TextNote(note.kind, note.text, list(note.attributes)) for note in session.notes],
            questions=[],
            other=None,
            items=[],
            leaders=[],
            rejected_items=[ItemReference(key, name) for key, name in listed.items() if key in rejected_keys],
            found=found and self._describe_choice(session, found),
        )
        if proposal is None:
            return view
        choices = list(zip(proposal.choices, proposal.ids, strict=False))
        if proposal.kind == "list":
            view.items = [self._describe_choice(session, *choice) for choice in choices]
        else:
            view.questions = [self._describe_question(*choice) for choice in choices]
        if proposal.kind == "type" and proposal.choices[0].kind != "range":
            view.other = proposal.ids[-1]
        if include_leaders:
            leaders = session.rank_leaders(LEADER_COUNT)
            view.leaders = [Leader(self._describe_item(session, item), probability) for item, probability in leaders]
        return view

    def _describe_attribute(self, attribute: int) -> Attribute:
        condition = self.index.make_attribute_condition(attribute)
        item_count = int(self.search.item_counts[attribute])
        return Attribute(attribute, format_condition(condition), condition.type, condition.label, item_count)

    def _describe_question(self, choice: Condition, choice_id: int) -> Attribute:
        if choice.kind == "attribute" and self.index.attribute_ids.get(choice.name) == choice_id:
            return self.describe_attribute(choice_id)
        item_count = self.index.count_items(np.flatnonzero(self.index.match_condition(choice)))
        return Attribute(choice_id, format_condition(choice), choice.type, choice.label, item_count)

    def _describe_choice(self, session: Session, choice: Condition, choice_id: int | None = None) -> Item:
        """An item of the transcript, under the id with which it was first listed."""
        item = self.index.item_ids.get(choice.name)
        if item is None:  # chosen before it left the catalogue
            return Item(-1, choice.label, choice.name, [], None, None, None, None, [])
        described = self._describe_item(session, item)
        return described if choice_id in (None, item) else replace(described, id=choice_id)

    def _describe_item(self, session: Session, item: int) -> Item:
        row, violated = session.ranking.select_variant(item)
        described = self.describe_variant(row)
        if not violated:
            return described
        return replace(described, differences=[self.describe_difference(row, constraint) for constraint in violated])

    def _describe_variant(self, row: int) -> Item:
        variants = self.dataset.variants
        item = int(variants.items[row])
        price = float(variants.prices[row])
        return Item(
            id=item,
            name=self.dataset.names.item(item),
            key=self.index.get_item_key(item) if self.dataset.names.item_keys else None,
            attributes=list(map(self.describe_attribute, self.index.get_attributes(row)[:MAX_ITEM_ATTRIBUTES])),
            sku=(variants.keys[row] or None) if variants.keys else None,
            price=None if math.isnan(price) else format_number(price, variants.price_unit, is_price=True),
            image=select_http_address(variants.images, row),
            link=select_http_address(variants.links, row),
            differences=[],
        )

    def _describe_difference(self, row: int, constraint: Constraint) -> Difference:
        type_id = self.index.type_ids.get(constraint.type, -1)
        numbers = self.dataset.variants.numbers.get(type_id)
        if numbers is not None:
            exact = numbers.values[slice(*numbers.rows.searchsorted([row, row + 1]))]
            values = [format_number(value, numbers.unit) for value in exact.tolist()]
        else:
            attributes = map(self.describe_attribute, self.index.get_attributes(row))
            values = [attribute.value for attribute in attributes if attribute.type == constraint.type != ""]
        return Difference(constraint.type, ", ".join(values), constraint.label.removeprefix(f"{constraint.type}: "))

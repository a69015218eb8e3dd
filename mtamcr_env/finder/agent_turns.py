"""Yes/no turns: let the agent itself continue a transcript, through a `Chat`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mtamcr_env.chat import Chat, Turn
from mtamcr_env.finder.index import VariantIndex
from mtamcr_env.finder.ranking import Ranking
from mtamcr_env.finder.transcript import Constraint, Proposal, Transcript
from mtamcr_env.rules.settings import ASK, MAX_OPENING, RECOMMEND


def select_opening(index: VariantIndex, statements: list[Constraint]) -> list[int]:
    """The attributes that `statements` require, as far as one variant that was in stock at import has them all."""
    opening: list[int] = []
    holders = index.variants.available
    for constraint in statements:
        if len(constraint.accepted) == 1 and constraint.accepted[0].kind == "attribute":
            narrowed = holders & index.match_constraint(constraint)
            if len(opening) < MAX_OPENING and narrowed.any():
                opening.append(index.attribute_ids[constraint.accepted[0].name])
                holders = narrowed
    return opening


def replay_transcript(transcript: Transcript, ranking: Ranking, open_chat: Callable[[list[int]], Chat]) -> Chat:
    """A `Chat` in the state of `transcript`, less what this catalogue version lacks and what was removed.

    Args:
        open_chat: Returns a new chat with the given opening attributes.
    """
    index = ranking.index
    statements = [constraint for constraint in ranking.constraints if constraint.is_stated]
    opening = select_opening(index, statements)
    chat = open_chat(opening)
    accepted = {condition for constraint in ranking.constraints for condition in constraint.accepted}
    answered = accepted.union(*(constraint.rejected for constraint in ranking.constraints))
    rejected_keys = transcript.rejected_keys
    for proposal, _ in transcript.answers:
        if proposal.kind == "list":
            keys = [choice.name for choice in proposal.choices if choice.name in rejected_keys]
            chat.replay(Turn(RECOMMEND, [index.item_ids[key] for key in keys if key in index.item_ids]))
            continue
        known = [choice for choice in proposal.choices if choice.name in index.attribute_ids]
        asked = {index.attribute_ids[choice.name]: choice for choice in known}
        asked = {attribute: choice for attribute, choice in asked.items() if attribute not in opening}
        chat.replay(
            Turn(ASK, list(asked)),
            [attribute for attribute, choice in asked.items() if choice in accepted],
            [attribute for attribute, choice in asked.items() if choice not in answered],
        )
    has_unavailable = np.count_nonzero(ranking.eligible) + len(rejected_keys) != index.variant_count
    if has_unavailable or len(statements) > len(opening) or chat.state.item_mask is not None:
        item_mask = np.zeros(index.dataset.n_items, bool)
        item_mask[index.variants.items[ranking.rows]] = True
        chat.set_state(replace(chat.state, item_mask=item_mask))
    return chat


def convert_turn(transcript: Transcript, ranking: Ranking, turn: Turn, max_items: int) -> Proposal:
    """The agent's `turn`, less the questions that text has answered and the items that cannot be offered."""
    index = ranking.index
    items = []
    if turn.option == ASK:
        stated = [constraint for constraint in transcript.constraints.values() if constraint.is_stated]
        answered = {condition for constraint in stated for condition in constraint.accepted + constraint.rejected}
        closed_types = {constraint.type for constraint in stated if constraint.is_no_preference}
        choices = {attribute: index.make_attribute_condition(attribute) for attribute in turn.choices}
        choices = {
            attribute: choice
            for attribute, choice in choices.items()
            if choice not in answered and choice.type not in closed_types
        }
        if choices and index.count_items(ranking.rows) > 1:
            return Proposal("attributes", tuple(choices.values()), tuple(choices))
    else:
        items = list(filter(ranking.has_item, turn.choices))
    if not items or len(items) < len(turn.choices):
        items = list(dict.fromkeys([*items, *(item for item, _ in ranking.rank_items(max_items))]))[:max_items]
    return Proposal("list", tuple(map(index.make_item_condition, items)), tuple(items))

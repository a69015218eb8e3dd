"""Turn answers and parsed text into constraints."""

import math
from collections.abc import Collection, Iterable

from mtamcr_env.finder.index import VariantIndex
from mtamcr_env.finder.transcript import Condition, Constraint, Note, Proposal
from mtamcr_env.text import Request

MAX_NAMED_ITEMS = 100
MAX_NOTES = 8
MAX_SUGGESTIONS = 5


def group_alternatives(index: VariantIndex, conditions: Iterable[Condition]) -> list[tuple[Condition, ...]]:
    """One group for each of `conditions`, but one for all the values of a single-valued type, which mean either."""
    groups: dict[str | Condition, list[Condition]] = {}
    for condition in dict.fromkeys(conditions):
        is_single_valued = index.is_single_valued[index.type_ids.get(condition.type, -1)]
        groups.setdefault(condition.type if is_single_valued else condition, []).append(condition)
    return [tuple(group) for group in groups.values()]


def make_statement(group: tuple[Condition, ...]) -> Constraint:
    """The typed constraint that any of `group` holds."""
    types = {condition.type for condition in group}
    return Constraint(types.pop() if len(types) == 1 else "", group, allows_other=False, is_stated=True)


def convert_answer(
    index: VariantIndex, proposal: Proposal, accepted: Collection[int], skipped: Collection[int]
) -> list[Constraint]:
    """The constraints of an answer to a question. `accepted` and `skipped` are indices into `proposal.ids`."""
    choices = dict(enumerate(proposal.choices))
    ticked = tuple(choice for position, choice in choices.items() if position in accepted)
    unticked = tuple(choice for position, choice in choices.items() if position not in {*accepted, *skipped})
    if proposal.kind == "type":
        return [Constraint(choices[0].type, ticked, unticked, allows_other=len(choices) in accepted or not ticked)]
    return [
        *(Constraint(group[0].type, group, allows_other=False) for group in group_alternatives(index, ticked)),
        *(Constraint(choice.type, rejected=(choice,)) for choice in unticked),
    ]


def convert_request(index: VariantIndex, request: Request) -> tuple[list[Constraint], list[Note]]:
    """The constraints of parsed text, and the notes that the shopper must see."""
    make_condition = index.make_attribute_condition
    groups = [tuple(map(make_condition, group)) for group in request.groups]
    if request.items:
        groups.append(tuple(map(index.make_item_condition, request.items[:MAX_NAMED_ITEMS])))
    for numeric in request.ranges:
        type_name = index.type_names[numeric.type]
        label = numeric.label.removeprefix(f"{type_name}: ")
        if numeric.type in index.variants.numbers:
            low, high = (float(bound) if math.isfinite(bound) else None for bound in (numeric.low, numeric.high))
            groups.append((Condition("range", type_name, label, "", low, high),))
        else:  # a dataset with no exact values has only its range attributes
            overlapping = tuple(map(make_condition, numeric.attributes))
            groups.append(overlapping or (Condition("range", type_name, label),))
    excluded = [
        *map(make_condition, request.rejected),
        *map(index.make_item_condition, request.rejected_items[:MAX_NAMED_ITEMS]),
    ]
    skipped_types = dict.fromkeys([*request.skipped_types, *index.attribute_types[request.skipped].tolist()])
    constraints = [
        *map(make_statement, groups),
        *(Constraint(condition.type, rejected=(condition,), is_stated=True) for condition in excluded),
        *(Constraint(index.type_names[type_id], is_stated=True) for type_id in skipped_types),
    ]

    get_name = index.dataset.names.attribute
    suggestions = dict.fromkeys(request.unmatched, ()) | {
        suggestion.text: tuple(map(get_name, suggestion.attributes[:MAX_SUGGESTIONS]))
        for suggestion in request.suggestions
    }
    notes = [
        *(Note("corrected", correction.text, (get_name(correction.attribute),)) for correction in request.corrections),
        *(Note("unmatched", text, attributes) for text, attributes in suggestions.items()),
    ]
    return constraints, notes[:MAX_NOTES]


def is_superseded(index: VariantIndex, earlier: Constraint, later: Constraint) -> bool:
    """Whether typed `later` replaces `earlier`, as "blue" replaces "red" and "any colour" replaces both."""
    if earlier.type != later.type:
        return False
    if earlier.is_no_preference or later.is_no_preference or earlier == later:
        return True
    earlier_mask = index.match_constraint(earlier)
    later_mask = index.match_constraint(later)
    both = earlier_mask & later_mask
    if not both.any():
        return True
    # Of two nested ranges the later applies, even if it is wider.
    is_numeric = index.type_ids.get(later.type) in index.variants.numbers
    return is_numeric and bool((both == earlier_mask).all() or (both == later_mask).all())

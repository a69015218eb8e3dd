"""The segments of a message, and the scope of negation and indifference over them."""

from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

from mtamcr_env.text.lexicon import ARTICLES, PREPOSITIONS, Cue
from mtamcr_env.text.name_index import NO_TYPE
from mtamcr_env.text.ranges import Interval
from mtamcr_env.text.request import CorrectionKind

_CONJUNCTIONS = frozenset({"or", "and"})
_COPULAS = frozenset({"is", "are", "was", "would", "i", "im"})
_LOOKAHEAD = 12  # segments


class Kind(Enum):
    ATTRIBUTE = auto()
    ITEM = auto()
    TYPE = auto()
    INTERVAL = auto()
    PRICE_LEVEL = auto()
    UNKNOWN = auto()
    STOP_WORD = auto()


class Polarity(Enum):
    POSITIVE = auto()
    NEGATIVE = auto()
    INDIFFERENT = auto()


@dataclass
class Segment:
    """Consecutive tokens with one meaning.

    Attributes:
        kind: What the tokens name, or their role as a cue.
        phrase: The normalized words.
        text: The source text.
        separator: The characters before the first token.
        items: Ids of the items whose name starts here.
        ids: Attribute or type ids, or the price level. For `UNKNOWN`, suggested attributes.
        type: The attribute type of `ids[0]`, for `ATTRIBUTE`.
        alternative_to: The previous mention, if "or" joins the two.
    """

    kind: Kind | Cue
    phrase: str
    text: str
    separator: str
    ids: list[int] = field(default_factory=list)
    items: list[int] = field(default_factory=list)
    type: int = NO_TYPE
    interval: Interval | None = None
    correction: CorrectionKind | None = None
    polarity: Polarity = Polarity.POSITIVE
    alternative_to: Segment | None = None

    @property
    def is_mention(self) -> bool:
        return self.kind in (Kind.ATTRIBUTE, Kind.ITEM, Kind.INTERVAL, Kind.PRICE_LEVEL)

    @property
    def follows_comma(self) -> bool:
        return "," in self.separator

    @property
    def starts_clause(self) -> bool:
        return self.kind is Cue.CLAUSE_START or any(mark in self.separator for mark in (*".;!?\n()–—", " -"))


def _find_coordinated(segments: list[Segment], start: int) -> list[Segment]:
    """`segments[start]` and the mentions in one list with it, as in "red, blue or green"."""
    members = [segments[start]]
    confirmed_count = 1  # members after a comma count only once a conjunction closes the list
    link = ""
    for segment in segments[start + 1 :]:
        if segment.starts_clause or isinstance(segment.kind, Cue):
            break
        link = link or ("or" if "/" in segment.separator else "," if segment.follows_comma else "")
        if segment.phrase in _CONJUNCTIONS:
            link = segment.phrase
        elif segment.kind is Kind.STOP_WORD:
            if link != "or" and link and segment.phrase not in ARTICLES:  # "not red and I want blue"
                break
        elif link:
            is_like_first = segment.kind is Kind.UNKNOWN or members[0].kind is Kind.UNKNOWN
            is_like_first |= (segment.kind, segment.type) == (members[0].kind, members[0].type)
            if link != "or" and not is_like_first:
                break
            members.append(segment)
            if link != ",":
                confirmed_count = len(members)
            if link == "or":
                mentions = [member for member in members if member.kind is Kind.ATTRIBUTE]
                for previous, mention in pairwise(mentions):
                    if mention.type == previous.type or previous is members[-2]:
                        mention.alternative_to = previous
            link = ""
        elif segment.is_mention:
            break
    # Three or more values of one type are a list even with no conjunction: "no red, blue, green".
    return members if len(members) > 2 and all(member.is_mention for member in members) else members[:confirmed_count]


def _find_modifier(segments: list[Segment], noun: int) -> int:
    """In "don't want a coat in leather", the position of "leather". Otherwise `noun`."""
    following = segments[noun + 1 : noun + _LOOKAHEAD]
    if following and following[0].phrase in PREPOSITIONS:
        for position, segment in enumerate(following, noun + 1):
            if segment.is_mention:
                return position
            if segment.kind is not Kind.STOP_WORD or segment.phrase in _CONJUNCTIONS or segment.starts_clause:
                break
    return noun


def _find_next_operand(segments: list[Segment], cue_position: int) -> int | None:
    """The position of the first segment after a cue that the cue applies to."""
    cue = segments[cue_position]
    # A cue such as "not" passes over unknown words ("not serving fish"), unless it modifies one ("a not too big tent").
    binds_unknown = cue.kind in (Cue.PREFIX_NEGATION, Cue.INDIFFERENCE)
    binds_unknown |= cue_position > 0 and segments[cue_position - 1].phrase in ARTICLES
    unknown = None
    for position, segment in enumerate(segments[cue_position + 1 : cue_position + _LOOKAHEAD], cue_position + 1):
        if segment.starts_clause or segment.follows_comma or segment.kind in (Cue.NEGATION, Cue.VERB_NEGATION):
            break
        if segment.is_mention:
            return _find_modifier(segments, position) if cue.kind is Cue.VERB_NEGATION else position
        if segment.kind is Kind.TYPE and cue.kind is Cue.INDIFFERENCE:
            return position
        if segment.kind is Kind.UNKNOWN:
            if binds_unknown:
                return position
            unknown = position
        elif unknown is not None and (
            segment.phrase in _CONJUNCTIONS or (cue.kind is Cue.NEGATION and segment.phrase in PREPOSITIONS)
        ):
            is_participle = segments[unknown].phrase.endswith(("ed", "ing"))  # "not based in the north"
            if segment.phrase in _CONJUNCTIONS or not is_participle:
                break
        elif unknown is not None and segment.phrase in ("a", "an") and segments[position - 1].phrase in ("on", "for"):
            break  # "don't want to pay much for a tent"
    return unknown


def _find_previous_operands(segments: list[Segment], cue_position: int) -> list[Segment]:
    """The subject of a trailing cue, as in "colour doesn't matter" or "red or blue is not for me"."""
    cue = segments[cue_position]
    has_verb = cue.kind is not Cue.NEGATION or cue.phrase == "no"  # "leather no"
    position = cue_position
    while position > 0 and not segments[position].follows_comma:
        if segments[position].starts_clause and segments[position].phrase not in _COPULAS:
            break
        if segments[position].separator.strip():
            break
        position -= 1
        segment = segments[position]
        has_verb |= segment.phrase in _COPULAS
        if segment.is_mention or segment.kind is Kind.TYPE:
            lists = (_find_coordinated(segments, start) for start in range(max(position - 4, 0), position + 1))
            members = next(members for members in lists if any(member is segment for member in members))
            return members if has_verb else []
        if segment.kind is Kind.UNKNOWN:
            break
    return []


def assign_polarities(segments: list[Segment]) -> None:
    """Set each segment's `polarity` and `alternative_to`."""
    for position, segment in enumerate(segments):
        previous = segments[position - 1] if position else None
        if segment.kind is Kind.ATTRIBUTE and segment.alternative_to is None:
            _find_coordinated(segments, position)
        if previous and segment.kind is Kind.TYPE and previous.phrase in ("any", "all"):
            segment.polarity = Polarity.INDIFFERENT
        if previous and previous.phrase == "too" and segment.is_mention and not segment.separator.strip():
            segment.polarity = Polarity.NEGATIVE  # "that is too expensive"
        if previous and previous.is_mention and segment.phrase == "free" and segment.kind is not Kind.ATTRIBUTE:
            previous.polarity = Polarity.NEGATIVE  # "leather-free"
            segment.kind = Kind.STOP_WORD
        if segment.kind not in (Cue.NEGATION, Cue.VERB_NEGATION, Cue.PREFIX_NEGATION, Cue.INDIFFERENCE):
            continue
        operand = _find_next_operand(segments, position)
        if operand is None:
            operands = _find_previous_operands(segments, position)
        else:
            operands = (
                [segments[operand]] if segment.kind is Cue.PREFIX_NEGATION else _find_coordinated(segments, operand)
            )
        for member in operands:
            member.polarity = Polarity.INDIFFERENT if segment.kind is Cue.INDIFFERENCE else Polarity.NEGATIVE

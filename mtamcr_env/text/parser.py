"""Free text to attributes, items and numeric ranges of a dataset."""

import threading
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from mtamcr_env.data.dataset import Dataset
from mtamcr_env.errors import MtamcrError
from mtamcr_env.extras import report_missing_extra
from mtamcr_env.text.lexicon import STOP_WORDS
from mtamcr_env.text.name_index import NO_TYPE, NameIndex, get_word_frequency
from mtamcr_env.text.ranges import RangeResolver
from mtamcr_env.text.request import Correction, NumericRange, Request, Suggestion
from mtamcr_env.text.scope import Kind, Polarity, Segment, assign_polarities
from mtamcr_env.text.segmenter import MAX_SPELLING_LOOKUPS, Segmenter

if TYPE_CHECKING:
    from mtamcr_env.text.embeddings import EmbeddingIndex

MAX_TEXT_LENGTH = 1000  # characters
MAX_SUGGESTIONS = 5
MIN_COVERAGE = 0.8  # of the items of all attributes with one name, for the commonest to stand for the rest
MAX_PARTIAL_WORDS = 3  # of a name that one of its words may stand for
MAX_SURNAME_FREQUENCY = 1000  # in the English corpus; "bag" has far more

_cache_lock = threading.Lock()


class RequestParser:
    """Parses English messages against one dataset's names. `parse` is thread-safe.

    Args:
        dataset: Provides the attribute, type and item names. Indexing them takes time linear in their number.
        embeddings: Also match synonyms with MiniLM. Needs the `embeddings` extra, and downloads the model from
            Hugging Face on first use.
    """

    def __init__(self, dataset: Dataset, *, embeddings: bool = False) -> None:
        self._dataset = dataset
        self._index = NameIndex(dataset)
        self._ranges = RangeResolver(dataset, self._index)
        self._embedding_index: EmbeddingIndex | None = None
        if embeddings:
            with report_missing_extra():
                from mtamcr_env.text.embeddings import EmbeddingIndex
            self._embedding_index = EmbeddingIndex(self._index, excluded_types=self._ranges.types.keys())

    def parse(self, text: str) -> Request:
        """What `text` asks for. Raises `MtamcrError` if it is longer than `MAX_TEXT_LENGTH`."""
        _check_text(text)
        segmenter = Segmenter(self._index, self._dataset.names, text)
        segments = segmenter.split_segments()
        named_types = [_find_adjacent_types(segments, position) for position in range(len(segments))]
        self._match_unknown_words(segments, segmenter)
        for segment, types in zip(segments, named_types, strict=True):
            if segment.kind is Kind.INTERVAL:
                self._resolve_interval(segment, types, is_whole_message=len(segments) == 1)
            if segment.kind is Kind.ATTRIBUTE:
                segment.ids = self._disambiguate(segment, types)
                segment.type = self._index.attribute_types[segment.ids[0]]
        assign_polarities(segments)
        return self._build_request(segments)

    def _match_unknown_words(self, segments: list[Segment], segmenter: Segmenter) -> None:
        """Give unknown words suggestions, and turn the certain ones into attributes."""
        unknown = [segment for segment in segments if segment.kind is Kind.UNKNOWN][:MAX_SPELLING_LOOKUPS]
        for segment in unknown:
            word = segment.phrase
            partial = self._index.attributes_by_word.get(word, [])[:MAX_SUGGESTIONS]
            is_unique = len(partial) == 1
            partial = [
                attribute for attribute in partial if self._index.values[attribute].count(" ") < MAX_PARTIAL_WORDS
            ]
            segment.ids = partial or self._index.related.get_ids([word])
            if not segment.ids:
                near = segmenter.find_near_spellings(word)
                segment.ids = [attribute for other in near for attribute in self._index.attributes.get_ids([other])]
            is_distinctive = word.isalpha() and get_word_frequency(word) < MAX_SURNAME_FREQUENCY
            if is_unique and partial and is_distinctive:  # "Spielberg"
                segment.kind = Kind.ATTRIBUTE
                segment.correction = "partial"
        unknown = [segment for segment in unknown if segment.kind is Kind.UNKNOWN and segment.phrase.isalpha()]
        if self._embedding_index is None or not unknown:
            return
        matches = self._embedding_index.find_synonyms([segment.phrase for segment in unknown])
        for segment, (attributes, is_certain) in zip(unknown, matches, strict=True):
            if is_certain and not self._index.attributes_by_word.get(segment.phrase):
                segment.kind = Kind.ATTRIBUTE
                segment.correction = "synonym"
                segment.ids = attributes[:1]
            else:
                segment.ids = list(dict.fromkeys(attributes + segment.ids))

    def _resolve_interval(self, segment: Segment, named_types: list[int], is_whole_message: bool) -> None:
        """Set the interval's type, or turn it into the attribute of that name, or into unknown text."""
        interval = segment.interval
        assert interval is not None
        type_index = self._ranges.select_type(interval, named_types)
        # A bare number such as the 2 of "for 2 nights" is not the attribute "size: 2".
        is_bare = segment.phrase.isdigit() and not interval.is_year and not is_whole_message
        named = [attribute for attribute in segment.ids if self._index.attribute_types[attribute] in named_types]
        if named:
            segment.kind = Kind.ATTRIBUTE
            segment.ids = named
        elif type_index is None:
            segment.kind = Kind.ATTRIBUTE if segment.ids and not is_bare else Kind.UNKNOWN
        elif (attribute := self._ranges.find_attribute(type_index, interval)) is not None:
            segment.kind = Kind.ATTRIBUTE
            segment.ids = [attribute]
        else:
            segment.type = type_index

    def _disambiguate(self, segment: Segment, named_types: list[int]) -> list[int]:
        """One of the attributes that share a phrase, or one for each type if they mean different things."""
        types = self._index.attribute_types
        candidates = [attribute for attribute in segment.ids if types[attribute] in named_types] or segment.ids
        if len(candidates) == 1:
            return candidates

        def get_priority(attribute: int) -> tuple[bool, bool, int]:
            spellings = (self._index.values[attribute], self._dataset.names.attribute(attribute))
            is_caseless_match = segment.text.lower() in map(str.lower, spellings)
            return segment.text not in spellings, not is_caseless_match, -self._index.item_counts[attribute]

        by_type: dict[int, int] = {}
        for attribute in sorted(candidates, key=get_priority):
            by_type.setdefault(types[attribute], attribute)
        candidates = sorted(islice(by_type.values(), MAX_SUGGESTIONS), key=lambda a: -self._index.item_counts[a])
        if len(candidates) == 1:
            return candidates
        # An export often repeats a value as category and as tag.
        item_count = np.count_nonzero(self._compute_item_mask(candidates))
        return candidates[:1] if self._index.item_counts[candidates[0]] >= MIN_COVERAGE * item_count else candidates

    def _compute_item_mask(self, attributes: list[int]) -> np.ndarray:
        """Which items have any of `attributes`: bool of shape (n_items,)."""
        mask = np.zeros(self._dataset.n_items, bool)
        for attribute in attributes:
            mask[self._dataset.catalogue.items_with(attribute)] = True
        return mask

    def _build_request(self, segments: list[Segment]) -> Request:
        request = Request()
        mentions: dict[int, Segment] = {}  # the last mention of an attribute decides
        item_polarities: dict[int, Polarity] = {}
        unmatched = []
        for segment in segments:
            is_ambiguous = len(segment.ids) > 1 and segment.polarity is Polarity.POSITIVE
            if segment.kind is Kind.UNKNOWN or (segment.kind is Kind.ATTRIBUTE and is_ambiguous):
                unmatched.append(segment)
            elif segment.kind is Kind.ATTRIBUTE:
                mentions |= dict.fromkeys(segment.ids, segment)
                if segment.correction:
                    request.corrections.append(Correction(segment.text, segment.ids[0], segment.correction))
            elif segment.kind is Kind.TYPE and segment.polarity is Polarity.INDIFFERENT:
                request.skipped_types += [index for index in segment.ids if index not in request.skipped_types]
            item_polarities |= dict.fromkeys(segment.items, segment.polarity)
        attribute_lists = dict(zip(Polarity, (request.accepted, request.rejected, request.skipped), strict=True))
        for attribute, segment in mentions.items():
            attribute_lists[segment.polarity].append(attribute)
        request.items = [item for item, polarity in item_polarities.items() if polarity is Polarity.POSITIVE]
        request.rejected_items = [item for item, polarity in item_polarities.items() if polarity is Polarity.NEGATIVE]
        request.groups = self._group_alternatives({attribute: mentions[attribute] for attribute in request.accepted})
        for segment in segments:
            if segment.kind in (Kind.INTERVAL, Kind.PRICE_LEVEL) and segment.polarity is not Polarity.INDIFFERENT:
                numeric_range = self._create_range(segment, request.groups)
                if numeric_range is None:
                    segment.ids = []
                    unmatched.append(segment)
                elif numeric_range not in request.ranges:
                    request.ranges.append(numeric_range)
        suggestions = {segment.text: segment.ids[:MAX_SUGGESTIONS] for segment in unmatched}
        request.unmatched = list(suggestions)
        request.suggestions = [Suggestion(text, ids) for text, ids in suggestions.items() if ids]
        request.corrections = list(dict.fromkeys(request.corrections))
        return request

    def _group_alternatives(self, mentions: dict[int, Segment]) -> list[list[int]]:
        """Attributes are alternatives if "or" joins them, or if they have one type and no item in common."""
        groups: list[list[int]] = []
        group_by_segment: dict[int, list[int]] = {}
        last_group_by_type: dict[int, list[int]] = {}
        for attribute, segment in mentions.items():
            group = group_by_segment.get(id(segment.alternative_to))
            previous = last_group_by_type.get(segment.type) if segment.type != NO_TYPE else None
            if group is None and previous and self._are_exclusive(previous[0], attribute):
                group = previous
            if group is None:
                group = []
                groups.append(group)
            group.append(attribute)
            group_by_segment[id(segment)] = last_group_by_type[segment.type] = group
        return groups

    def _are_exclusive(self, first: int, second: int) -> bool:
        """Whether no variant of any item has both attributes."""
        items = self._dataset.catalogue.items_with(second)
        items = items[self._compute_item_mask([first])[items]]
        variants = self._dataset.variants
        if len(items) and len(variants.items) > self._dataset.n_items:
            return not variants.match_items([first, second]).any()
        return not len(items)

    def _create_range(self, segment: Segment, groups: list[list[int]]) -> NumericRange | None:
        numeric_range: NumericRange | None
        if segment.interval is not None:
            interval = segment.interval
            numeric_range = self._ranges.create_range(segment.type, interval.low, interval.high, segment.text)
        else:
            item_mask = np.ones(self._dataset.n_items, bool)
            for group in groups:
                item_mask &= self._compute_item_mask(group)
            numeric_range = self._ranges.create_price_range(segment.ids[0], item_mask, segment.text)
        if numeric_range is not None and segment.polarity is Polarity.NEGATIVE:
            return self._ranges.negate_range(numeric_range)
        return numeric_range


def _find_adjacent_types(segments: list[Segment], position: int) -> list[int]:
    """The types named beside `segments[position]` in its clause: "price is under 50", "orange colour"."""
    for index in range(position, max(position - 4, 0), -1):
        previous = segments[index - 1]
        if segments[index].follows_comma or segments[index].starts_clause or previous.phrase in ("and", "or"):
            break
        if previous.kind is Kind.TYPE and not (index > 1 and segments[index - 2].phrase == "any"):
            return previous.ids
        if previous.phrase not in STOP_WORDS:
            break
    following = segments[position + 1 : position + 2]
    return [
        index
        for segment in following
        if segment.kind is Kind.TYPE and not segment.separator.strip()
        for index in segment.ids
    ]


def _check_text(text: str) -> None:
    if not isinstance(text, str):
        raise MtamcrError(f"text must be a string, not {type(text).__name__}.")
    if len(text) > MAX_TEXT_LENGTH:
        raise MtamcrError(f"text has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}.")


def get_parser(dataset: Dataset, *, embeddings: bool = False) -> RequestParser:
    """The dataset's `RequestParser`, built on the first call and freed with the dataset."""
    key = "_embedding_parser" if embeddings else "_parser"
    with _cache_lock:
        # Stored like a cached_property: a weak-key cache would never expire, since the parser holds the dataset.
        if key not in vars(dataset):
            vars(dataset)[key] = RequestParser(dataset, embeddings=embeddings)
        return vars(dataset)[key]


def parse_request(dataset: Dataset, text: str, *, embeddings: bool = False) -> Request:
    """The attributes, items and numeric ranges that an English message asks for or excludes.

    Args:
        dataset: Provides the names. The first call indexes them.
        text: The message, of at most `MAX_TEXT_LENGTH` characters.
        embeddings: Also match synonyms with MiniLM; see `RequestParser`.

    Raises:
        MtamcrError: If `text` is not a string or is too long.
    """
    _check_text(text)
    return get_parser(dataset, embeddings=embeddings).parse(text)

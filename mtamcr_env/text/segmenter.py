"""Splits a message into segments: at each position, the longest name, number or cue."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cache

from mtamcr_env.data.dataset import Names
from mtamcr_env.text.lexicon import CUES, MAX_CUE_LENGTH, PRICE_LEVELS, STOP_WORDS
from mtamcr_env.text.name_index import MAX_NAME_WORDS, NameIndex, PhraseMatch, PhraseTable, get_word_frequency
from mtamcr_env.text.ranges import parse_interval
from mtamcr_env.text.scope import Kind, Segment
from mtamcr_env.text.tokens import CLAUSE_PUNCTUATION, is_inflection, join_tokens, tokenize

MAX_SPELLING_LOOKUPS = 16  # bounds the time of one message
_QUOTES = frozenset("\"'“”‘’")

_PRICE_LEVELS = PhraseTable(inflect=False)
for _level, _phrases in enumerate(PRICE_LEVELS):
    for _phrase in _phrases:
        _PRICE_LEVELS.add(_phrase.split(), _level)


class Segmenter:
    """The segmentation of one message."""

    def __init__(self, index: NameIndex, names: Names, text: str) -> None:
        self._index = index
        self._names = names
        self._tokens = tokenize(text)
        breaks = [index for index, token in enumerate(self._tokens) if CLAUSE_PUNCTUATION.search(token.separator)]
        self._clause_ends = [*breaks, len(self._tokens)]
        self._typed_words = [token.word for token in self._tokens]
        self.find_near_spellings = cache(index.find_near_spellings)
        self._words = self._correct_spelling()

    def _correct_spelling(self) -> list[str]:
        """Replace each non-word that has a single nearest indexed word. An English word is never replaced."""
        non_words = [
            word
            for word in dict.fromkeys(self._typed_words)
            if word not in STOP_WORDS
            and word not in self._index.attributes_by_word
            and not get_word_frequency(word)
            and not any(table.get_ids([word]) for table in (self._index.attributes, self._index.synonyms))
        ]
        replacements = {}
        for word in non_words[:MAX_SPELLING_LOOKUPS]:
            nearest = self.find_near_spellings(word)
            if nearest and all(is_inflection(nearest[0], other) for other in nearest):
                replacements[word] = nearest[0]
        return [replacements.get(word, word) for word in self._typed_words]

    def split_segments(self) -> list[Segment]:
        segments = []
        start = 0
        while start < len(self._tokens):
            # `max` returns the first of equally long candidates, so their order is their priority.
            length, segment = max(self._generate_candidates(start), key=lambda candidate: candidate[0])
            item_length, items = self._find_items(start)
            end = start + item_length
            if item_length > length and not all(map(self._is_attribute_word, self._words[start:end])):
                length, segment = self._create_candidate(Kind.ITEM, start, item_length, [])
                segment.items = items
            elif item_length == length and segment.kind in (Kind.UNKNOWN, Kind.STOP_WORD):
                segment.kind = Kind.ITEM
                segment.items = items
            elif item_length >= length and self._is_literal_name(start, end, items[0]):
                segment.items = items  # the name also reads as attributes, as "Blue Jacket" does
            segments.append(segment)
            start += length
        return segments

    def _create_candidate(self, kind: Kind, start: int, length: int, ids: list[int]) -> tuple[int, Segment]:
        tokens = self._tokens[start : start + length]
        phrase = " ".join(self._words[start : start + length])
        return length, Segment(kind, phrase, join_tokens(tokens), tokens[0].separator, ids)

    def _generate_candidates(self, start: int) -> Iterator[tuple[int, Segment]]:
        window = slice(start, start + MAX_NAME_WORDS)
        words = self._words[window]
        typed_words = self._typed_words[window]
        clause_length = self._count_clause_words(start)
        clause = words[:clause_length]

        attributes = []
        for variant in [typed_words] if words == typed_words else [typed_words, words]:
            for length, ids in self._index.attributes.find_prefixes(variant):
                if length > clause_length:  # "black, metal" is not "black metal"
                    ids = [
                        attribute for attribute in ids if CLAUSE_PUNCTUATION.search(self._names.attribute(attribute))
                    ]
                if ids:
                    attributes.append(self._create_candidate(Kind.ATTRIBUTE, start, length, ids))
                    attributes[-1][1].correction = None if variant[:length] == typed_words[:length] else "spelling"
        yield from (candidate for candidate in attributes if self._is_marked_as_name(start, candidate[0]))
        for length in range(1, min(MAX_CUE_LENGTH, clause_length) + 1):
            if cue := CUES.get(" ".join(words[:length])):
                _, segment = self._create_candidate(Kind.STOP_WORD, start, length, [])
                segment.kind = cue
                yield length, segment
        if interval := parse_interval(clause):
            _, segment = self._create_candidate(Kind.INTERVAL, start, interval.length, [])
            segment.interval = interval
            segment.ids = self._index.attributes.get_ids(words[: interval.length])
            yield interval.length, segment
        is_topic = start > 0 and self._words[start - 1] == "about" and len(words[0]) > 3  # "a film about love"
        yield from (match for match in attributes if is_topic or not STOP_WORDS.issuperset(words[: match[0]]))
        for length, ids in self._index.synonyms.find_prefixes(clause):
            if length > 1 or len(words[0]) > 1:
                _, segment = self._create_candidate(Kind.ATTRIBUTE, start, length, ids)
                segment.correction = "synonym"
                yield length, segment
        for kind, table in ((Kind.PRICE_LEVEL, _PRICE_LEVELS), (Kind.TYPE, self._index.types)):
            for length, ids in table.find_prefixes(clause):
                yield self._create_candidate(kind, start, length, ids)
        yield self._create_candidate(Kind.STOP_WORD if words[0] in STOP_WORDS else Kind.UNKNOWN, start, 1, [])

    def _count_clause_words(self, start: int) -> int:
        """The number of words from `start` to the next punctuation mark, at most `MAX_NAME_WORDS`."""
        return min(self._clause_ends[bisect_right(self._clause_ends, start)] - start, MAX_NAME_WORDS)

    def _find_items(self, start: int) -> PhraseMatch:
        """The longest item name at `start`, or a match of length 0."""
        for match in self._index.items.find_prefixes(self._typed_words[start : start + MAX_NAME_WORDS]):
            has_punctuation = CLAUSE_PUNCTUATION.search(self._names.item(match.ids[0]))
            fits_clause = has_punctuation or match.length <= self._count_clause_words(start)
            if fits_clause and self._is_item_mention(start, match.length):
                return match
        return PhraseMatch(0, [])

    def _is_attribute_word(self, word: str) -> bool:
        return word not in STOP_WORDS and bool(self._index.attributes.get_ids([word]))

    def _is_literal_name(self, start: int, end: int, item: int) -> bool:
        """Whether the tokens spell the item's name with its capitals, or are not ordinary words."""
        text = join_tokens(self._tokens[start:end])
        is_literal = not text.islower() and self._names.item(item).startswith(text)
        return is_literal or not all(map(get_word_frequency, self._typed_words[start:end]))

    def _is_marked_as_name(self, start: int, length: int) -> bool:
        """Whether the span is quoted, or is the whole message and more than a reply such as "no" or "100"."""
        if _QUOTES.intersection(self._tokens[start].separator):
            following = self._tokens[start + length : start + length + 1]
            return not following or bool(_QUOTES.intersection(following[0].separator))
        phrase = " ".join(self._words)
        return length == len(self._tokens) and phrase not in (*CUES, "yes") and not parse_interval(self._words)

    def _is_item_mention(self, start: int, length: int) -> bool:
        """Titles are often ordinary words ("Drive", "Go Now"), which need a further sign that they are a name."""
        end = start + length
        content_words = [word for word in self._typed_words[start:end] if word not in STOP_WORDS]
        if self._is_marked_as_name(start, length):
            return True
        if start and self._words[start - 1] in ("called", "named"):
            return True
        is_capitalized = any(
            token.text.istitle() and len(token.word) > 2 and not CLAUSE_PUNCTUATION.search(token.separator)
            for token in self._tokens[max(start, 1) : end]
        )
        if not content_words:
            return is_capitalized and length > 1
        if len(content_words) > 1 or is_capitalized or not get_word_frequency(content_words[0]):
            return True
        return STOP_WORDS.issuperset(self._words[:start] + self._words[end:])

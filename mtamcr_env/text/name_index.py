"""Lookup of a dataset's attributes, types and items by the words of their names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA
from spellchecker import SpellChecker

from mtamcr_env.data.dataset import Dataset
from mtamcr_env.text.lexicon import ARTICLES, RELATED_GROUPS, STOP_WORDS, SYNONYM_GROUPS
from mtamcr_env.text.tokens import americanize_spelling, is_inflection, split_words, stem_word

NO_TYPE = -1
MAX_NAME_WORDS = 24
MIN_CORRECTED_LENGTH = 4
MIN_LENGTH_FOR_TWO_EDITS = 8
PRICE_TYPE = re.compile(r"price|\bcost", re.IGNORECASE)

_TYPE_ALIASES = {
    PRICE_TYPE: ("price", "cost"),
    re.compile("^directors?$", re.IGNORECASE): ("directed",),
    re.compile("^(actors?|cast)$", re.IGNORECASE): ("starring",),
    re.compile("^(authors?|writers?)$", re.IGNORECASE): ("written",),
}
_TRAILING_PARENTHESES = re.compile(r"(?<=\S) [(\[][^()\[\]]*[)\]]$")


@cache
def _load_dictionary() -> SpellChecker:
    return SpellChecker(language="en")


def get_word_frequency(word: str) -> int:
    """The count of `word` in pyspellchecker's English corpus: 0 if it is not an English word."""
    dictionary = _load_dictionary()
    return dictionary[word] or dictionary[americanize_spelling(word)]


class PhraseMatch(NamedTuple):
    length: int  # in words
    ids: list[int]


class PhraseTable:
    """Maps phrases to ids. With `inflect`, inflected forms and other word boundaries ("back pack") match too."""

    def __init__(self, *, inflect: bool) -> None:
        self._inflect = inflect
        self._ids: dict[str, list[int]] = {}
        self._phrases_by_stem: dict[str, list[str]] = {}
        self._max_length = 0

    def add(self, words: Sequence[str], identifier: int) -> None:
        if not 0 < len(words) <= MAX_NAME_WORDS:
            return
        phrase = " ".join(words)
        ids = self._ids.setdefault(phrase, [])
        if not ids and self._inflect:
            self._phrases_by_stem.setdefault(stem_word("".join(words)), []).append(phrase)
        if identifier not in ids[-1:]:
            ids.append(identifier)
        self._max_length = max(self._max_length, len(words))

    def get_ids(self, words: Sequence[str]) -> list[int]:
        """The ids of the phrase `words`. An exact match hides inflected ones."""
        ids = self._ids.get(" ".join(words), [])
        if ids or not self._inflect or words[0] in STOP_WORDS or words[-1] in STOP_WORDS:
            return ids
        compound = "".join(words)
        if not compound.isalpha():  # "1 0" is not "10"
            return []
        return [
            identifier
            for phrase in self._phrases_by_stem.get(stem_word(compound), ())
            if is_inflection(compound, phrase.replace(" ", ""))
            for identifier in self._ids[phrase]
        ]

    def find_prefixes(self, words: Sequence[str]) -> list[PhraseMatch]:
        """The phrases that `words` starts with, the longest first."""
        lengths = range(min(len(words), self._max_length + self._inflect), 0, -1)
        return [PhraseMatch(length, ids) for length in lengths if (ids := self.get_ids(words[:length]))]


class NameIndex:
    """Phrase tables over a dataset's names. Attributes that share a phrase are listed by descending item count.

    Attributes:
        values: Each attribute's name without its `type: ` prefix.
        attribute_types: Each attribute's first named type, or `NO_TYPE`.
        item_counts: The number of items with each attribute, int64 of shape (n_attributes,).
    """

    def __init__(self, dataset: Dataset) -> None:
        names = dataset.names
        self.item_counts = np.bincount(dataset.catalogue.matrix.indices, minlength=dataset.n_attributes)
        type_ids = dataset.attribute_type_ids
        self.attribute_types: list[int] = np.where(type_ids < len(names.types), type_ids, NO_TYPE).tolist()
        self.values = dataset.attribute_values
        self.attributes = PhraseTable(inflect=True)
        self.synonyms = PhraseTable(inflect=True)
        self.related = PhraseTable(inflect=True)
        self.types = PhraseTable(inflect=True)
        self.items = PhraseTable(inflect=False)
        self.attributes_by_word: dict[str, list[int]] = defaultdict(list)
        self._add_attributes(dataset)
        self._add_types(names.types)
        self._add_items(names.items)
        self._add_synonyms()
        self._spelling_buckets = self._build_spelling_buckets(names.types)
        _load_dictionary()

    def _add_attributes(self, dataset: Dataset) -> None:
        for attribute in np.argsort(-self.item_counts, kind="stable").tolist():
            name = dataset.names.attribute(attribute)
            type_index = self.attribute_types[attribute]
            type_name = "" if type_index == NO_TYPE else dataset.names.types[type_index]
            value = self.values[attribute]
            if value == name:  # a name may have a prefix that is not a declared type
                value = name.partition(": ")[2] or name
            words = split_words(value)
            if value != name:
                self.attributes.add(split_words(name), attribute)
            if type_name and words in (["yes"], ["true"]):  # a flag is requested by the name of its type
                words = split_words(type_name)
            self.attributes.add(words, attribute)
            for word in dict.fromkeys(words):
                self.attributes_by_word[word].append(attribute)

    def _add_types(self, type_names: Sequence[str]) -> None:
        for type_index, name in enumerate(type_names):
            self.types.add(split_words(name), type_index)
        for type_index, name in enumerate(type_names):
            aliases = [alias for pattern, words in _TYPE_ALIASES.items() if pattern.search(name) for alias in words]
            for alias in aliases:
                if not self.types.get_ids([alias]):
                    self.types.add([alias], type_index)

    def _add_items(self, item_names: Sequence[str]) -> None:
        for item, name in enumerate(item_names):
            words = split_words(name)
            self.items.add(words, item)
            if name.endswith((")", "]")):  # "Toy Story (1995)"
                words = split_words(_TRAILING_PARENTHESES.sub("", name))
                self.items.add(words, item)
            if ": " in name and len(title := split_words(name.partition(": ")[0])) > 1:  # without its subtitle
                self.items.add(title, item)
            if len(words) > 2 and words[0] in ARTICLES:
                self.items.add(words[1:], item)
            elif len(words) > 2 and words[-1] in ARTICLES:  # "Usual Suspects, The"
                self.items.add(words[:-1], item)

    def _add_synonyms(self) -> None:
        for group in SYNONYM_GROUPS:
            phrases = [phrase.split() for phrase in group]
            attributes = next(filter(None, map(self.attributes.get_ids, phrases)), [])
            for words in phrases:
                for attribute in attributes:
                    self.synonyms.add(words, attribute)
        for group in RELATED_GROUPS:
            attributes = [attribute for word in group for attribute in self.attributes.get_ids([word])]
            for word, attribute in product(group, attributes):
                self.related.add([word], attribute)

    def _build_spelling_buckets(self, type_names: Sequence[str]) -> dict[tuple[int, int, str], list[str]]:
        """Words by (length, 0, first letter) and (length, -1, last letter). One edit keeps one of the two."""
        # Stop words compete with names, so that "lookng" is not corrected to "cooking".
        vocabulary = {*self.attributes_by_word, *STOP_WORDS, *split_words(" ".join(type_names))}
        buckets = defaultdict(list)
        for word in filter(str.isalpha, vocabulary):
            buckets[len(word), 0, word[0]].append(word)
            buckets[len(word), -1, word[-1]].append(word)
        return dict(buckets)

    def find_near_spellings(self, word: str) -> list[str]:
        """The indexed words nearest to `word`: within one edit, or two for a long word with the same initial."""
        if len(word) < MIN_CORRECTED_LENGTH or not word.isalpha():
            return []
        distances: dict[str, tuple[int, bool]] = {}
        for position in (0, -1):
            limit = 2 if position == 0 and len(word) >= MIN_LENGTH_FOR_TWO_EDITS else 1
            for length in range(len(word) - limit, len(word) + limit + 1):
                bucket = self._spelling_buckets.get((length, position, word[position]), [])
                matches = process.extract(word, bucket, scorer=OSA.distance, score_cutoff=limit, limit=None)
                # People rarely mistype the first letter.
                distances |= {near: (distance, near[0] != word[0]) for near, distance, _ in matches if distance}
        nearest = min(distances.values(), default=None)
        return sorted(near for near, distance in distances.items() if distance == nearest)

"""Tokenization and word normalization, shared by messages and a dataset's names."""

import re
import threading
import unicodedata
from typing import NamedTuple

import Stemmer

CURRENCY_SIGNS = "$€£¥₹"
CLAUSE_PUNCTUATION = re.compile(r"[,.;!?\n()–—]| -")

_TOKEN = re.compile(
    rf"(?<=\d) ?[-–] ?(?=[{CURRENCY_SIGNS}]?\d)"  # the dash of a range
    r"|(?:(?<!\S)-)?\d+(?:[.,]\d+)*(?:['’]?[^\W_])*\+?"
    r"|[^\W_]+(?:['’][^\W_]+)*[+#]*"
    rf"|[<>]=?|[{CURRENCY_SIGNS}%&]"
)
_SYMBOL_WORDS = {"&": "and", "-": "to", "–": "to"}
_BRITISH_ENDING = re.compile(r"(?<=\w{3})our(?=s?$|ed$|ful$|ite)|(?<=\w\w[tb])re(?=s?$)")
_INFLECTION_ENDING = re.compile(r"(?:(?<=(\w))\1)?(?:e?s|e?d|ings?|e?ly|e|y|ie[sd]|ions?)?")
_thread_state = threading.local()


class Token(NamedTuple):
    word: str  # normalized
    text: str  # as typed
    separator: str  # the characters between the previous token and this one


def normalize_word(text: str) -> str:
    """`text` without case, accents and apostrophes."""
    if not text.isascii():
        characters = unicodedata.normalize("NFKD", text.casefold().replace("’", ""))
        text = "".join(character for character in characters if not unicodedata.combining(character))
    return _SYMBOL_WORDS.get(text.strip()) or text.lower().replace("'", "")


def split_words(text: str) -> list[str]:
    """The normalized words of `text`."""
    return [normalize_word(word) for word in _TOKEN.findall(unicodedata.normalize("NFKC", text))]


def tokenize(text: str) -> list[Token]:
    """The words of `split_words(text)`, each with its source text and the separator before it."""
    text = unicodedata.normalize("NFKC", text)
    tokens = []
    position = 0
    for match in _TOKEN.finditer(text):
        tokens.append(Token(normalize_word(match[0]), match[0], text[position : match.start()]))
        position = match.end()
    return tokens


def join_tokens(tokens: list[Token]) -> str:
    """The source text of consecutive tokens."""
    return tokens[0].text + "".join(token.separator + token.text for token in tokens[1:])


def americanize_spelling(word: str) -> str:
    """`word` with the endings of "colour" and "metre" as in "color" and "meter"."""
    return _BRITISH_ENDING.sub(lambda match: "or" if match[0] == "our" else "er", word)


def stem_word(word: str) -> str:
    """The Snowball stem of a normalized word. British and American spellings share one."""
    if not hasattr(_thread_state, "stemmer"):  # a Stemmer is not thread-safe
        _thread_state.stemmer = Stemmer.Stemmer("english", 0)
    return _thread_state.stemmer.stemWord(americanize_spelling(word))


def is_inflection(first: str, second: str) -> bool:
    """Whether two words with one stem differ only by inflection. "Animal" and "animation" do not."""
    words = [americanize_spelling(first), americanize_spelling(second)]
    # Both words must be one shared prefix plus an ending: "hik|es" and "hik|ing".
    return any(
        words[0][:length] == words[1][:length] and all(_INFLECTION_ENDING.fullmatch(word, length) for word in words)
        for length in range(min(map(len, words)), 1, -1)
    )

import sys
import unicodedata

from mtamcr_env.data.dataset import Names
from mtamcr_env.rules.settings import ACCEPTED, ASK, RECOMMEND, REJECTED, SKIPPED
from mtamcr_env.text import format_dialogue, format_outcome
from mtamcr_env.text.terminal import sanitize_text

NAMES = Names(items=["Tea\n", "Chai"], attributes=["heat", "leaves", "milk", "sugar"])
EXCHANGES = [
    (ASK, [3, 2, 1], [SKIPPED, REJECTED, ACCEPTED]),
    (ASK, [], []),
    (RECOMMEND, [0], [REJECTED]),
    (RECOMMEND, [0, 1], [REJECTED, ACCEPTED]),
]


def test_format_dialogue():
    assert format_dialogue(NAMES, [0], EXCHANGES) == [
        "User: I'd like something with heat.",
        "Agent: Which of these fit: sugar, milk, leaves?",
        "User: Yes: leaves. No: milk. Don't know: sugar.",
        "Agent: (says nothing)",
        "Agent: How about Tea\\n?",
        "User: None of those.",
        "Agent: How about Tea\\n; Chai?",
        "User: Yes, Chai!",
    ]


def test_format_outcome():
    assert format_outcome(NAMES, EXCHANGES, target=1) == "Found in turn 4, at rank 2."
    assert format_outcome(NAMES, EXCHANGES[:1], target=1) == "Out of turns. The target was Chai."
    assert format_outcome(NAMES, EXCHANGES[:3]) == "Out of turns."


def test_sanitize_text_escapes_unsafe_unicode_categories():
    overrides = {"LRE", "RLE", "PDF", "LRO", "RLO", "LRI", "RLI", "FSI", "PDI"}
    safe = []
    for character in map(chr, range(sys.maxunicode + 1)):
        if (
            unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
            or unicodedata.bidirectional(character) in overrides
        ):
            assert sanitize_text(character) == ascii(character)[1:-1]
        else:
            safe.append(character)
    assert sanitize_text("".join(safe)) == "".join(safe)

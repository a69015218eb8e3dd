"""English word lists, in the normalized form of `tokens.split_words`. None is specific to a catalogue."""

from enum import Enum, auto


class Cue(Enum):
    """The role of a word or phrase in the scope of negation and indifference."""

    NEGATION = auto()  # applies to the next mention: "without leather"
    VERB_NEGATION = auto()  # the same, and reaches past a noun: "don't want a coat in leather"
    PREFIX_NEGATION = auto()  # applies to the next word only: "non-slip"
    INDIFFERENCE = auto()
    CLAUSE_START = auto()  # ends any scope
    FILLER = auto()  # contains a negative word but negates nothing


def _split_phrases(text: str) -> list[str]:
    return [" ".join(phrase.split()) for phrase in text.split(",")]


_CUE_PHRASES = {
    Cue.NEGATION: """not, no, without, except, excluding, exclude, neither, nor, nothing, none, never, minus, avoid,
        avoiding, skip, anything but, everything but, all but, anywhere but, anything except, other than, rather than,
        instead of, apart from, aside from, besides, free of, free from, allergic to, tired of, sick of, away from,
        outside of, no more, less, fewer, hate, hates, dislike, dislikes, detest""",
    Cue.VERB_NEGATION: """dont, doesnt, didnt, isnt, arent, wasnt, wont, wouldnt, shouldnt, mustnt, cant, cannot,
        do not, does not, would not, should not, must not, will not, can not, am not, im not, rather not""",
    Cue.PREFIX_NEGATION: "non",
    Cue.INDIFFERENCE: """dont care, do not care, doesnt care, dont really care, dont mind, do not mind, doesnt matter,
        does not matter, dont matter, doesnt really matter, no matter, no preference, regardless, whatever, whichever,
        not important, isnt important, unimportant, irrelevant, not fussy, not picky, not bothered, not fussed,
        indifferent, no object, not an issue, isnt an issue, ok if, okay if, fine if, not necessarily,
        doesnt have to, does not have to, doesnt need to, need not, dont have a preference""",
    Cue.CLAUSE_START: """but, however, though, although, yet, instead, just, only, because, as long as, so long as,
        provided, i, im, id, ill, we, give me, show me, find me, prefer, preferably""",
    Cue.FILLER: """not only, not just, if not, why not, or not, not sure, im not sure, am not sure, dont know,
        do not know, no idea, no problem, no thanks, no thank you, cant wait, cant find, cannot find, cant decide,
        isnt there, dont you, wouldnt mind, would not mind, nothing but, no frills, thank you, no wait,
        wouldnt say no""",
}
CUES = {phrase: cue for cue, phrases in _CUE_PHRASES.items() for phrase in _split_phrases(phrases)}
MAX_CUE_LENGTH = max(phrase.count(" ") for phrase in CUES) + 1

ARTICLES = frozenset({"a", "an", "the"})
PREPOSITIONS = frozenset({"in", "with", "from", "for", "on", "by", "made", "that", "thats", "which"})

# Function words, and the verbs and courtesies of a request. They are never reported as unmatched, and a name that
# consists of them alone needs quotation marks or its type beside it.
_STOP_WORD_TEXT = """
    a about actually after again all also am an and another any anything anywhere are around as ask at available be
    been before being best between both buy by called can choose could did do does either else even find fine fit for
    from get give go going good got great had has have having he hello help her here hey hi him his hoping how if in
    interested into is it item items its ive kind kinds know let lets like liked likes located look looking lot love
    made make many may maybe me might more most much must my named need needed needs nice now of ok okay on one ones
    option options or other our out perhaps please pls possible probably product products quite range rather really
    recommend recommendation recommendations search searching see seeking shall she should show so some something
    somewhere sort still stuff such suggest sure tell than thank thanks that thats the their them then there theres
    these they thing things think this those to too try trying type types up us very want wanted wants was well were
    what whats when where whether which while who will wish with would yeah yes you your
"""
STOP_WORDS = frozenset(_STOP_WORD_TEXT.split()) | {phrase for phrase in CUES if " " not in phrase}

# The three price levels, from the lowest. They also select a third of a numeric price type.
PRICE_LEVELS = [
    _split_phrases(phrases)
    for phrases in (
        """cheap, cheaper, cheapest, cheaply, inexpensive, affordable, budget, economical, bargain, low cost,
        low price, low priced, lowest price""",
        """moderate, moderately priced, mid range, midrange, mid priced, medium priced, medium price, average price,
        average priced, reasonably priced, reasonable price""",
        "expensive, pricey, pricy, costly, premium, luxury, upscale, upmarket, high end, high priced, high price",
    )
]

# Irregular forms and regional variants, which neither stemming nor edit distance relates.
_VARIANTS = """grey, gray; aluminium, aluminum; jewellery, jewelry; cosy, cozy; tyre, tire; pyjamas, pajamas;
    trainers, sneakers; jumper, sweater, pullover; backpack, rucksack; trousers, pants; torch, flashlight;
    t shirt, tee; sofa, couch; film, movie; autumn, fall; wool, woollen, woolen; wood, wooden; gold, golden;
    centre, center, central; men, man, male; women, woman, female, ladies; children, child, kids; knife, knives;
    scarf, scarves; shelf, shelves; science fiction, sci fi; romance, romantic; small, s; medium, m; large, l;
    extra large, xl; extra small, xs"""
_DECADES = "thirties forties fifties sixties seventies eighties nineties"
SYNONYM_GROUPS = [
    *PRICE_LEVELS,
    *map(_split_phrases, _VARIANTS.split(";")),
    *([point, f"{point}ern"] for point in ("north", "south", "east", "west")),
    *([f"19{digit}0s", f"{digit}0s", word] for digit, word in enumerate(_DECADES.split(), 3)),
]

# Near-synonyms, which are suggested and never applied.
_RELATED = """coat jacket parka anorak raincoat; shoes footwear boots trainers sneakers sandals; hat cap beanie;
    bag backpack handbag luggage; gloves mittens; lamp lantern light torch; trousers pants jeans leggings;
    shirt top blouse tee; jumper sweater hoodie sweatshirt cardigan; bottle flask; cup mug; stove cooker;
    blue navy; red crimson burgundy; purple violet; comedy funny; horror scary"""
RELATED_GROUPS = [group.split() for group in _RELATED.split(";")]

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtamcr_env import Dataset, MtamcrError, load_dataset
from mtamcr_env.data.catalogue import Catalogue
from mtamcr_env.data.dataset import Names
from mtamcr_env.importing import import_dataset
from mtamcr_env.text import MAX_TEXT_LENGTH, format_request, parse_request

PRODUCTS = Path(__file__).parents[2] / "examples/shop/products.csv"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parser") / "shop"
    import_dataset(items=PRODUCTS, out=directory)
    return load_dataset(directory)


def build_dataset(items):
    """A dataset from {item name: ["type: value", ...]}."""
    attributes = list(dict.fromkeys(name for names in items.values() for name in names))
    types = list(dict.fromkeys(name.split(": ")[0] for name in attributes))
    edges = [[item, attributes.index(name)] for item, names in enumerate(items.values()) for name in names]
    type_pairs = np.array([[index, types.index(name.split(": ")[0])] for index, name in enumerate(attributes)])
    names = Names(items=list(items), attributes=attributes, types=types)
    return Dataset("test", 1, Catalogue(len(items), len(attributes), edges), {}, type_pairs, names=names)


MIXED = build_dataset(
    {
        "Drive": ["colour: orange", "size: M", "genre: animation", "waterproof: yes", "director: Agnès Varda"],
        "Toy Story (1995)": ["flavour: orange", "size: 2", "waterproof: no", "theme: love", "weight: 2 kg"],
        "Blue Jacket": ["colour: blue", "category: jacket", "tag: jacket", "language: C++", "weight: 5 kg"],
        "Earth, Wind & Fire": ["genre: black metal", "genre: metal", "colour: black", "language: C", "area: centre"],
    }
)


def get_values(dataset, attributes):
    return "|".join(dataset.attribute_values[attribute] for attribute in attributes)


@pytest.mark.parametrize(
    ("text", "accepted", "rejected"),
    [
        ("A BLUE jacket for hiking, please", "blue|jacket|hiking", ""),
        ("tents, sleeping bags and a back pack to hike with", "tent|sleeping bag|backpack|hiking", ""),
        ("not red", "", "red"),
        ("not red, blue please", "blue", "red"),
        ("blue instead of red", "blue", "red"),
        ("no red, blue or green jacket", "jacket", "red|blue|green"),
        ("neither red nor blue", "", "red|blue"),
        ("a hat without leather and wool", "hat", "leather|wool"),
        ("boots without leather and in black", "boots|black", "leather"),
        ("I don’t want a jacket in leather", "jacket", "leather"),
        ("I don't like wearing wool but cotton is fine", "cotton", "wool"),
        ("i dont want red and i want a tent", "tent", "red"),
        ("I don't want to spend much on a tent", "tent", ""),
        ("anything but wool", "", "wool"),
        ("non-leather boots", "boots", "leather"),
        ("non-slip boots", "boots", ""),
        ("leather-free gloves", "gloves", "leather"),
        ("red is not for me", "", "red"),
        ("that one is too yellow", "", "yellow"),
        ("wool yes, leather no", "wool", "leather"),
        ("No, I want blue", "blue", ""),
        ("not purple or red", "", "red"),
        ("not sure, maybe a tent", "tent", ""),
        ("Red. Actually, not red", "", "red"),
        ("I don't care about the colour as long as it is wool", "wool", ""),
    ],
)
def test_negation_scope(shop, text, accepted, rejected):
    request = parse_request(shop, text)
    assert (get_values(shop, request.accepted), get_values(shop, request.rejected)) == (accepted, rejected)
    assert request.corrections == []


@pytest.mark.parametrize("text", ["any colour", "colour doesn't matter", "I don't care about the color"])
def test_indifference_to_type(shop, text):
    request = parse_request(shop, text)
    assert request.skipped_types == [shop.names.types.index("colour")]
    assert not request.is_empty


def test_indifference_to_attribute(shop):
    request = parse_request(shop, "a tent, I don't mind red or blue")
    assert (get_values(shop, request.accepted), get_values(shop, request.skipped)) == ("tent", "red|blue")


@pytest.mark.parametrize("word", ["shoes", "coat", "test", "store", "boats", "qwzx"])
def test_other_words_are_not_guessed(shop, word):
    request = parse_request(shop, f"I am looking for {word}")
    assert request.is_empty
    assert request.unmatched == [word]


def test_related_words_are_suggested(shop):
    suggestions = parse_request(shop, "a coat and shoes").suggestions
    assert [(text, get_values(shop, ids)) for text, ids in suggestions] == [
        ("coat", "jacket"),
        ("shoes", "boots|trainers"),
    ]


def test_inexact_matches_are_reported(shop):
    request = parse_request(shop, "yelow sneakers, not polyseter. And a bag?")
    assert format_request(shop.names, request) == [
        "Understood: colour: yellow, category: trainers.",
        "Excluded: material: polyester.",
        "Not understood: bag.",
        'Read "yelow" as colour: yellow.',
        'Read "sneakers" as category: trainers.',
        'Read "polyseter" as material: polyester.',
        'By "bag", did you mean category: sleeping bag?',
    ]
    assert [correction.kind for correction in request.corrections] == ["spelling", "synonym", "spelling"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("red or blue tents", ["red|blue", "tent"]),
        ("red and blue", ["red|blue"]),  # no product has two colours
        ("hiking and camping", ["hiking", "camping"]),
        ("hiking, camping or travel", ["hiking|camping|travel"]),
        ("hiking/camping", ["hiking|camping"]),
    ],
)
def test_alternatives(shop, text, expected):
    assert [get_values(shop, group) for group in parse_request(shop, text).groups] == expected


@pytest.mark.parametrize(
    ("text", "type_name", "inside", "outside"),
    [
        ("under 101", "price", [0, 100.99], [101]),
        ("no more than 80 dollars", "price", [80], [80.01]),
        ("not over 100", "price", [100], [100.01]),
        ("between 20 and 50", "price", [20, 50], [19.99, 50.01]),
        ("$20-$50", "price", [20, 50], [19.99, 50.01]),
        ("1,000 or less", "price", [1000], [1001]),
        ("under 2000", "price", [1999], [2000]),
        ("around 100", "price", [80, 120], [79, 121]),
        ("77+", "price", [77, 1e6], [76]),
        ("2016", "year", [2016], [2015, 2017]),
        ("after 2019", "year", [2020], [2019]),
        ("the year is at least 2019", "year", [2019], [2018]),
    ],
)
def test_numeric_ranges(shop, text, type_name, inside, outside):
    request = parse_request(shop, f"a tent {text}")
    (numeric_range,) = request.ranges
    assert (get_values(shop, request.accepted), shop.names.types[numeric_range.type]) == ("tent", type_name)
    assert numeric_range.contains(np.array(inside)).all()
    assert not numeric_range.contains(np.array([*outside, math.nan])).any()


def test_range_lists_overlapping_attributes():
    prices = ["price: under 30", "price: 30 to 60", "price: 60 to 90", "price: 90 or more"]
    dataset = build_dataset({f"Item {index}": [price] for index, price in enumerate(prices)})
    assert parse_request(dataset, "under 60").ranges[0].attributes == [0, 1]
    assert parse_request(dataset, "60 to 95").ranges[0].attributes == [2, 3]
    assert parse_request(dataset, "under 30").accepted == [0]


def test_price_level_is_relative_to_category():
    prices = {"bottle": [5, 10, 15], "tent": [100, 200, 300]}
    dataset = build_dataset(
        {f"X{price}": [f"category: {name}", f"price: {price}"] for name in prices for price in prices[name]}
    )
    texts = ("cheap tent", "cheap", "an expensive bottle", "a tent, not too expensive")
    assert [get_values(dataset, parse_request(dataset, text).ranges[0].attributes) for text in texts] == [
        "5|10|15|100",
        "5|10",
        "15|100|200|300",
        "5|10|15|100|200",
    ]


@pytest.mark.parametrize("text", ["under 2 kg", "3 people", "before 10", "1.2.3"])
def test_number_without_type_is_unmatched(shop, text):
    request = parse_request(shop, text)
    assert request.is_empty
    assert request.unmatched


@pytest.mark.parametrize(
    ("text", "accepted", "items"),
    [
        ("orange flavour", ["flavour: orange"], []),
        ("orange", [], []),
        ("jackets", ["category: jacket"], []),
        ("size 2", ["size: 2"], []),
        ("for 2 nights", [], []),
        ("I'm a medium", ["size: M"], []),
        ("waterproof", ["waterproof: yes"], []),
        ("animated", ["genre: animation"], []),
        ("animal", [], []),
        ("agnes varda", ["director: Agnès Varda"], []),
        ("by Varda", ["director: Agnès Varda"], []),
        ("I love C++", ["language: C++"], []),
        ("something about love", ["theme: love"], []),
        ("black metal in the center", ["genre: black metal", "area: centre"], []),
        ("black, metal", ["colour: black", "genre: metal"], []),
        ("2kg", ["weight: 2 kg"], []),
        ("something like toy story", [], [1]),
        ("earth, wind and fire", [], [3]),
        ("music for a long drive", [], []),
        ("films like Drive", [], [0]),
        ("a blue jacket", ["colour: blue", "category: jacket"], []),
        ("the Blue Jacket", ["colour: blue", "category: jacket"], [2]),
    ],
)
def test_names(text, accepted, items):
    request = parse_request(MIXED, text)
    assert ([MIXED.names.attribute(attribute) for attribute in request.accepted], request.items) == (accepted, items)


def test_ambiguous_value_is_suggested():
    (suggestion,) = parse_request(MIXED, "orange").suggestions
    assert {MIXED.names.attribute(index) for index in suggestion.attributes} == {"colour: orange", "flavour: orange"}


def test_negated_item():
    request = parse_request(MIXED, "anything but Toy Story")
    assert (request.items, request.rejected_items) == ([], [1])


def test_every_name_parses_to_its_id(shop, demo):
    for dataset in (shop, demo, MIXED):
        for attribute, name in enumerate(dataset.names.attributes):
            assert parse_request(dataset, name).accepted == [attribute], name
            assert parse_request(dataset, f"not {name}").rejected == [attribute], name
        for item, name in enumerate(dataset.names.items[:300]):
            assert item in parse_request(dataset, name).items, name


WORDS = "not no or and , . red blue tent cheap under 100 - $ colour any don't care is free \" Gale stove 2016 jaket"


@given(st.text() | st.lists(st.sampled_from(WORDS.split()), max_size=12).map(" ".join))
def test_any_text_gives_a_consistent_request(shop, text):
    request = parse_request(shop, text)
    attributes = request.accepted + request.rejected + request.skipped
    assert len(attributes) == len(set(attributes))
    assert sorted(attribute for group in request.groups for attribute in group) == sorted(request.accepted)


def test_parse_in_threads(shop):
    texts = ["blue jakets", "no hiking boots", "cheap tents"] * 30
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda text: parse_request(shop, text), texts))
    assert results == [parse_request(shop, text) for text in texts]


def test_invalid_text(shop):
    with pytest.raises(MtamcrError, match="1,001 characters; the limit is 1,000"):
        parse_request(shop, "x" * (MAX_TEXT_LENGTH + 1))
    with pytest.raises(MtamcrError, match="must be a string"):
        parse_request(shop, None)

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from mtamcr_bench.chat.store import LoggedConversation
from mtamcr_bench.chat.usage import fit_answer_rates, summarize_usage
from mtamcr_env import MtamcrError, Rules
from mtamcr_env.finder import Finder, Transcript, evaluate_finder
from mtamcr_env.finder.evaluation import play_conversations
from mtamcr_env.finder.gains import compute_choice_gain
from mtamcr_env.finder.ranges import make_range_conditions, select_cuts
from mtamcr_env.finder.session import MAX_EDITS
from mtamcr_env.importing import import_dataset
from mtamcr_env.inference.answer_model import EXACT, AnswerModel


def make_finder(items, **options):
    return Finder(object(), import_dataset(items=pd.DataFrame(items)).dataset, **options)


@pytest.fixture(scope="module")
def variants():
    """150 products with three variants each."""
    random = np.random.default_rng(0)
    products = pd.DataFrame(
        {
            "id": [f"p{number}" for number in range(150)],
            "category": random.choice(["tee", "hoodie", "cap", "sock"], 150),
            "brand": random.choice([f"brand{letter}" for letter in "abcdefghijkl"], 150),
        }
    )
    return pd.concat([products] * 3).assign(
        colour=random.choice(["red", "blue", "green"], 450),
        size=np.repeat(["small", "medium", "large"], 150),
        price=random.integers(500, 9000, 450) / 100,
    )


@pytest.fixture
def finder(variants):
    return make_finder(variants)


def test_gain_equals_enumeration():
    signatures = np.array([0b001, 0b011, 0b100, 0b000])
    mass = np.array([0.4, 0.3, 0.2, 0.1])
    truth = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    yes = np.where(truth, 0.85, 0.08)
    expected = 0
    for ticks in itertools.product([0, 1], repeat=4):
        likelihoods = np.where(ticks, yes, 1 - yes).prod(axis=1)
        expected += (mass * likelihoods * np.log(likelihoods / (mass @ likelihoods))).sum()
    rates = AnswerModel.from_rates(0.15, 0.08, 0.2).rates[0]
    assert compute_choice_gain(signatures, mass, 3, rates) == pytest.approx(0.8 * expected, abs=1e-3)


@given(st.lists(st.integers(-(10**6), 10**6), min_size=1, max_size=40), st.sampled_from([1, 100, 1e9, 1e-9]))
def test_ranges_partition_the_values(numbers, divisor):
    values = np.array(numbers) / divisor
    cuts = select_cuts(values, np.full(len(values), 1 / len(values)), 6)
    assert len(cuts) < 6
    assert bool(cuts) == (len(set(numbers)) > 1)
    conditions = make_range_conditions("weight", cuts, np.unique(values), ("", "")) if cuts else []
    bounds = [(-math.inf if low is None else low, math.inf if high is None else high) for *_, low, high in conditions]
    inside = np.array([(values >= low) & (values <= high) for low, high in bounds])
    assert not cuts or (inside.any(axis=1).all() and (inside.sum(axis=0) == 1).all())


def test_range_labels():
    def list_labels(type_name, values, unit):
        cuts = select_cuts(values, np.full(len(values), 1 / len(values)), 3)
        return [condition.label for condition in make_range_conditions(type_name, cuts, values, unit)]

    assert list_labels("price", np.arange(0.95, 90), ("$", "")) == ["under $30", "$30 to $60", "$60 or more"]
    assert list_labels("year", np.arange(2015.0, 2021), ("", "")) == [
        "2016 or earlier",
        "2017 to 2018",
        "2019 or later",
    ]
    assert list_labels("volume", np.array([0.5, 1, 2]), ("", " l")) == ["0.5 l", "1 l", "2 l"]


def test_candidates_equal_a_table_filter(finder, variants):
    random = np.random.default_rng(1)
    for _ in range(30):
        session = finder.start()
        table = variants
        while session.state == "ask" and not session.ranking.is_contradicted:
            assert session.ranking.candidate_count == table.id.nunique()
            choices = session.proposal.choices
            column = table[choices[0].type]
            masks = [
                column.between(choice.low or 0, choice.high or 1000)
                if choice.kind == "range"
                else column == choice.label
                for choice in choices
            ]
            masks.append(~np.any(masks, axis=0))
            ticked = random.choice(len(masks), 2, replace=False)
            session.answer([session.proposal.ids[position] for position in ticked])
            table = table[np.any([masks[position] for position in ticked], axis=0)]
        assert session.ranking.is_contradicted == table.empty


def test_posterior_equals_hand_computation():
    finder = make_finder({"id": range(90), "colour": ["red", "blue", "green"] * 30})
    session = finder.start()
    session.answer([finder.index.attribute_ids["colour: red"]])
    # With false_no=0.15 and false_yes=0.02, over the choices red, blue, green and "another".
    red = 0.85 * 0.98**3
    other = 0.02 * 0.15 * 0.98**2
    is_red = finder.index.match_condition(session.transcript.constraints[0].accepted[0])
    assert session.ranking.probabilities[is_red].sum() == pytest.approx(red / (red + 2 * other), rel=1e-5)


def test_variants_stay_whole():
    items = {"id": ["T1", "T1", "T2"], "colour": ["red", "blue", "green"], "size": ["S", "L", "M"]}
    finder = make_finder(items)
    assert not finder.start(opening=["colour: red", "size: S"]).ranking.is_contradicted
    session = finder.start(opening=["colour: red", "size: L"])
    assert session.ranking.is_contradicted
    assert [choice.name for choice in session.proposal.choices] == ["T1"]
    assert len(session.ranking.select_variant(0)[1]) == 1


def test_availability_by_sku():
    items = {"id": ["T1", "T1", "T2"], "sku": ["a", "b", "c"], "colour": ["red", "blue", "red"]}
    finder = make_finder(items)
    finder.set_availability({"a": False})
    assert [choice.name for choice in finder.start(text="red").proposal.choices] == ["T2"]
    finder.set_availability({"b": True, "T1": False, "T2": False})
    assert finder.available.tolist() == [False, True, False]
    finder.set_availability({"T1": False, "T2": False})
    assert finder.start().state == "out_of_items"


def test_mistake_is_tolerated():
    finder = make_finder({"id": range(60), "colour": ["red", "blue"] * 30})
    session = finder.start()
    session.answer([finder.index.attribute_ids["colour: red"]])
    listed = []
    while not session.done:
        listed += [int(choice.name) % 2 for choice in session.proposal.choices]
        session.answer()
    assert listed == [0] * 30 + [1] * 30


def test_lists_come_sooner_as_skips_mount(finder):
    session = finder.start()
    kinds = ""
    while not session.done:
        kinds += session.proposal.kind[0]
        session.answer(skipped=session.proposal.ids if session.state == "ask" else ())
    assert kinds == "ttltltlllllllll"  # four types separate the products


def test_text_replaces_what_it_contradicts(finder):
    def list_labels():
        return [constraint.label for constraint in session.transcript.constraints.values()]

    session = finder.start(text="red tee under 20")
    session.send_message("blue, under 50")
    assert list_labels() == ["category: tee", "colour: blue", "price: under 50"]
    session.send_message("any colour")
    assert list_labels() == ["category: tee", "price: under 50", "colour: any"]
    session.undo()
    session.undo()
    assert list_labels() == ["colour: red", "category: tee", "price: under 20"]
    assert session.turns == 0


def test_edit_limit(finder):
    session = finder.start()
    for _ in range(MAX_EDITS):
        session.send_message("red")
    with pytest.raises(MtamcrError, match=f"at most {MAX_EDITS}"):
        session.send_message("red")


def test_transcript_resumes_on_another_catalogue(finder, variants):
    session = finder.start(text="tee or cap")
    session.answer(session.proposal.ids[:2])
    adapter = TypeAdapter(Transcript)
    extra = variants.head(1).assign(id="a0", category="apron", brand="aaa", colour="amber")
    resumed = make_finder(pd.concat([extra, variants])).resume(
        adapter.validate_json(adapter.dump_json(session.transcript))
    )
    assert resumed.transcript == session.transcript
    expected, actual = (
        {side.index.get_item_key(item): probability for item, probability in side.rank_leaders(150)}
        for side in (session, resumed)
    )
    assert len(expected) > 10
    assert actual == pytest.approx(expected, rel=1e-4)


def test_simulated_shopper(finder):
    for session in play_conversations(finder, 40):
        listed = [choice for turn, _ in session.transcript.answers if turn.kind == "list" for choice in turn.choices]
        assert len(set(listed)) == len(listed)
    truthful = evaluate_finder(finder, 100, shopper=EXACT)
    lists_only = evaluate_finder(Finder(object(), finder.dataset, Rules(max_turns=1)), 100)
    assert truthful.found.all()
    assert truthful.turns.mean() < min(3.5, evaluate_finder(finder, 100).turns.mean())
    assert lists_only.found.mean() < 0.6
    assert (lists_only.choices.max(), lists_only.items.max()) == (0, 10)


def test_refit_recovers_the_shopper_rates(finder):
    sessions = play_conversations(finder, 600, AnswerModel.from_rates(false_no=0.05, false_yes=0.2, skip=0.3))
    logged = [LoggedConversation(session.state, session.transcript) for session in sessions]
    rates = fit_answer_rates(finder.index, summarize_usage(logged), logged)
    assert rates["brand"] == pytest.approx({"false_no": 0.05, "false_yes": 0.2, "skip": 0.3}, abs=0.05)


def test_size_is_asked_only_if_it_separates_products():
    sizes = ["XL", "M", "S", "L"]
    products = pd.DataFrame({"id": range(60), "colour": ["red", "blue"] * 30})
    every_size = make_finder(products.merge(pd.Series(sizes, name="size"), how="cross"))
    assert every_size.start().proposal.choices[0].type == "colour"
    one_size = make_finder(products.assign(size=sizes * 15))
    assert [choice.label for choice in one_size.start().proposal.choices] == ["S", "M", "L", "XL"]

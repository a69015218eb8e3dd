"""Free text, variants and either-or answers in a `Chat`."""

import pandas as pd
import pytest

from cochpl_agent import Planner
from mtamcr_env import ASK, RECOMMEND, MtamcrError
from mtamcr_env.chat import Turn
from mtamcr_env.importing import import_dataset

PRODUCTS = pd.DataFrame(
    {
        "id": [f"p{index}" for index in range(72)],
        "name": [f"Model {index}" if index else "Fen Shelter" for index in range(72)],
        "category": ["tent", "jacket", "stove"] * 24,
        "colour": ["red"] * 24 + ["blue"] * 24 + ["green"] * 24,
        "material": (["wool"] * 3 + ["nylon"] * 3) * 12,
        "price": range(20, 380, 5),
    }
)


@pytest.fixture(scope="module")
def planner():
    agent = Planner(import_dataset(items=PRODUCTS).dataset)
    agent.fit()
    return agent


def get_candidate_keys(planner, chat):
    return {planner.dataset.names.item_keys[item] for item in planner.belief(chat.state).items}


def get_attribute(planner, name):
    return planner.dataset.names.attributes.index(name)


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("a blue tent", "colour == 'blue' and category == 'tent'"),
        ("jackets, not red", "colour != 'red' and category == 'jacket'"),
        ("red or green stove", "colour != 'blue' and category == 'stove'"),
        ("tent under 100", "price < 100 and category == 'tent'"),
    ],
)
@pytest.mark.parametrize("after_a_turn", [False, True])
def test_text_restricts_the_candidates(planner, text, query, after_a_turn):
    chat = planner.start(text=None if after_a_turn else text)
    if after_a_turn:
        wool = get_attribute(planner, "material: wool")
        chat.replay(Turn(ASK, [wool]), skipped=[wool])
        chat.send_message(text)
    expected = set(PRODUCTS.query(query)["id"])
    assert get_candidate_keys(planner, chat) == expected
    assert (chat.n_candidates, chat.turns) == (len(expected), after_a_turn)


def test_text_answers_the_questions_that_it_names_and_can_be_undone(planner):
    chat = planner.start()
    option, choices = chat.propose()
    assert option == ASK
    position = next(
        index for index, choice in enumerate(choices) if "price" not in planner.dataset.names.attribute(choice)
    )
    chat.send_message(f"not {planner.dataset.attribute_values[choices[position]]}")
    assert chat.exchanges[0].answers == [1 if index == position else 2 for index in range(len(choices))]
    chat.undo()
    assert (chat.n_candidates, chat.propose().choices) == (72, choices)


def test_a_named_item_is_listed_and_then_accepted(planner):
    chat = planner.start(text="Fen Shelter")
    item = planner.dataset.names.items.index("Fen Shelter")
    assert chat.propose() == (RECOMMEND, [item])
    chat.send_message("yes, Fen Shelter")
    assert chat.found == item


def test_text_that_nothing_fits_changes_nothing(planner):
    chat = planner.start(text="green")
    with pytest.raises(MtamcrError, match="No item fits"):
        chat.send_message("under 100")
    assert chat.send_message("zzyzx").unmatched == ["zzyzx"]
    assert chat.n_candidates == 24
    with pytest.raises(MtamcrError, match="names no attribute"):
        planner.start(text="zzyzx")


@pytest.mark.parametrize("answer_model", [None, "exact"])
def test_two_values_of_one_type_mean_either(planner, answer_model):
    chat = planner.start(answer_model=answer_model)
    colours = [get_attribute(planner, name) for name in ("colour: red", "colour: blue")]
    chat.replay(Turn(ASK, colours), accepted=colours)
    assert (chat.n_candidates, chat.contradicted) == (48, False)

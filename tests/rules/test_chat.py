import numpy as np
import pytest
from set_model import dataset_of

from mtamcr_env import ASK, RECOMMEND, Chat, MtamcrError, Rules, Turns

ITEMS = [{0, 1}, {0, 2}, {0, 3}, {0, 1, 4}, {5}]


class Script:
    def __init__(self, *turns):
        self.turns = turns

    def act(self, conversations):
        turns = Turns.empty(conversations)
        turns.option[0], *choices = self.turns[conversations.turn[0]]
        turns.choices[0, : len(choices)] = choices
        return turns


def start(*turns, **rules):
    return Chat(Script(*turns), dataset_of(ITEMS), Rules(**rules), opening=[0])


def test_answers_skips_and_undo():
    chat = start((ASK, 1, 4, 5), (RECOMMEND, 3, 1, 0))
    assert chat.propose() == (ASK, [1, 4])
    chat.answer(accepted=[1], skipped=[4])
    assert chat.propose() == (RECOMMEND, [3, 0])
    chat.answer(accepted=[0])
    assert (chat.done, chat.found, chat.turns) == (True, 0, 2)
    chat.undo()
    chat.undo()
    assert (chat.done, chat.n_candidates, chat.propose()) == (False, 4, (ASK, [1, 4]))


def test_contradictory_answers_leave_the_nearest_items():
    chat = start((ASK, 1, 2, 4), (RECOMMEND, 0, 1, 2, 3), (RECOMMEND, 0, 1, 2, 3), (RECOMMEND, 0, 1, 2, 3))
    chat.propose()
    chat.answer(accepted=[1, 2, 4])
    assert chat.contradicted
    for nearest in ([3], [0, 1], [2]):
        assert chat.propose().choices == nearest
        chat.answer()
    assert (chat.done, chat.found) == (True, None)


def test_the_turns_run_out():
    chat = start((ASK, 1), max_turns=1)
    chat.propose()
    chat.answer()
    with pytest.raises(MtamcrError, match="over"):
        chat.propose()


@pytest.mark.parametrize(
    ("option", "answer", "message"),
    [
        (ASK, {"accepted": [3]}, "not among"),
        (ASK, {"accepted": [1], "skipped": [1]}, "both"),
        (RECOMMEND, {"accepted": [1, 2]}, "one item"),
    ],
)
def test_a_bad_answer_changes_nothing(option, answer, message):
    chat = start((option, 1, 2))
    chat.propose()
    with pytest.raises(MtamcrError, match=message):
        chat.answer(**answer)
    assert (chat.turns, chat.n_candidates) == (0, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"user": 1}, "user"),
        ({"opening": [6]}, "opening"),
        ({"opening": [0, 5]}, "No item"),
        ({"opening": "x"}, "named"),
    ],
)
def test_a_bad_start_is_refused(arguments, message):
    with pytest.raises(MtamcrError, match=message):
        Chat(Script(), dataset_of(ITEMS), Rules(), **arguments)


@pytest.mark.parametrize(
    ("option", "choices", "message"),
    [
        ([2], [[1] + [-1] * 9], "option 2"),
        ([0], np.ones((1, 10)), "float64"),
        ([0], np.full((1, 10), np.nan), "float64"),
        ([0], [[1]], "shapes"),
    ],
)
def test_a_malformed_turn_is_refused(option, choices, message):
    agent = type("Malformed", (), {"act": lambda self, conversations: (option, choices)})()
    with pytest.raises(MtamcrError, match=message):
        Chat(agent, dataset_of(ITEMS), Rules()).propose()

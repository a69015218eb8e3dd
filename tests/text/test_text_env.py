import pickle
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from mtamcr_env import Dataset, HistoryScorer, MtamcrError
from mtamcr_env.data.catalogue import Catalogue
from mtamcr_env.data.dataset import Names
from mtamcr_env.rules.settings import ASK, RECOMMEND
from mtamcr_env.text.actions import MAX_ACTION_LENGTH, LabelTable
from mtamcr_env.text.prompts import format_prompts

ITEMS = ["Tea", "Chai", "Chai", "Tea; Chai", "Café\nnoir", "Sweet; sour, {hot}"]
EDGES = [*([item, 0] for item in range(6)), [0, 1], [1, 1], [2, 1], [2, 2]]
DRINKS = Dataset(
    "drinks",
    1,
    Catalogue(6, 3, EDGES),
    {"train": [[0, 1]]},
    np.array([[0, 0], [1, 0], [2, 0]]),
    names=Names(items=ITEMS, attributes=["has: heat", "has: leaves", "has: milk"], types=["has"]),
)


def make_env(dataset="demo", **settings):
    return gym.make("MTAMCR-v0", dataset=dataset, actions="text", **settings).unwrapped


def start_drinks(target=2, **settings):
    env = make_env(DRINKS, **settings)
    env.reset(seed=0, options={"target": target, "opening": 0})
    return env


def get_choices(info):
    return info["choices"][info["choices"] >= 0].tolist()


@pytest.mark.parametrize("dataset", ["demo", DRINKS])
def test_check_env(dataset):
    check_env(make_env(dataset))


def test_prompt():
    env = start_drinks(max_turns=4, scorer=lambda users, items: 10.0 ** -items.astype(float))
    prompt = env.step("ask: has: leaves; sugar")[0]
    assert "at most 4" in prompt
    assert prompt.endswith(
        "User: I'd like something with has: heat.\n"
        "Agent: Which of these fit: has: leaves?\n"
        "User: Yes: has: leaves.\n\n"
        "Problem with your last reply: No attribute is named 'sugar'.\n"
        "Turn 2 of 4. Candidate items: 3.\n"
        "Useful attributes: has: milk\n"
        "Likely items: Tea; Chai #1; Chai #2"
    )


def test_incremental_prompt_without_shortlists():
    env = start_drinks(incremental=True, shortlists=False, max_turns=2)
    assert env.step("recommend: Tea")[0] == (
        "Agent: How about Tea?\nUser: None of those.\n\nTurn 2 of 2. Candidate items: 5."
    )
    assert env.step("ask: milk")[0].endswith("\n\nOut of turns.")  # the target is in no observation


@pytest.mark.parametrize(
    ("action", "choices"),
    [
        ("recommend: Chai #2; Tea", [2, 0]),
        ("recommend: Chai; Tea", [1, 0, 2]),
        ("recommend: Chai; Chai; Tea", [1, 2, 0]),
        ("recommend: Tea; Chai #3", [3]),
        ("recommend: Tea; Chai", [0, 1, 2]),
        ("recommend: Sweet; sour, {hot}; Tea", [5, 0]),
        ("recommend: Café\\nnoir", [4]),
        ('I could ask: milk.\nBut no.\n**Recommend:** "tea".', [0]),
        ("So \\boxed{ask: milk}, or rather\n\\boxed{recommend: Sweet; sour, {hot} #5} as I ask: myself", [5]),
        ("\\boxed{\\text{ask: milk}}", [2]),
        ("ASK: milk, leaves\r\n", [2, 1]),
    ],
)
def test_parse_action(action, choices):
    info = start_drinks().step(action)[4]
    assert (get_choices(info), info["error"], info["illegal"]) == (choices, "", 0)


def test_shared_name_takes_a_candidate():
    env = start_drinks(strict=True)
    env.step("ask: milk")
    assert env.step("recommend: Chai")[4]["rank"] == 1


@given(st.lists(st.text("aA; #1,.\n}", max_size=6), min_size=1, max_size=8), st.data())
def test_labels_parse_to_their_ids(names, data):
    table = LabelTable(names)
    ids = data.draw(st.lists(st.sampled_from(range(len(names))), min_size=1))
    text = "; ".join(table.labels[identifier] for identifier in ids)
    assert table.split_names(text) == ([[identifier] for identifier in ids], [])


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ("Hello!", 'no line that starts with "ask:"'),
        ("", 'no line that starts with "ask:"'),
        ("ask:", "names no attribute"),
        ("recommend: 茶", "No item is named '\\u8336'"),
        ("ask: heat", "ruled out"),
        pytest.param("ask: milk" + " " * MAX_ACTION_LENGTH, "the limit is 50,000", id="too long"),
    ],
)
def test_unusable_action_spends_the_turn(action, reason):
    env = start_drinks()
    prompt, _, terminated, _, info = env.step(action)
    assert (get_choices(info), terminated) == ([], False)
    assert reason in info["error"]
    assert f"{info['error']}\nTurn 2 of 15" in prompt
    assert prompt in env.observation_space
    with pytest.raises(MtamcrError):
        start_drinks(strict=True).step(action)


def test_illegal_names_do_not_displace_legal_ones():
    info = start_drinks().step("ask: " + "heat; " * 12 + "milk")[4]
    assert (get_choices(info), info["illegal"]) == ([2], 12)


@pytest.mark.parametrize("simulated_user", ["truthful", "skip:0.3", "human", "multi-target", "abandon:5"])
def test_matches_turn_env(demo, simulated_user):
    settings = {"simulated_user": simulated_user, "max_turns": 6}
    text_env = make_env(**settings)
    turn_env = gym.make("MTAMCR-Demo-v0", actions="turn", **settings).unwrapped
    random = np.random.default_rng(0)
    for seed in range(10):
        prompt, _ = text_env.reset(seed=seed)
        turn_env.reset(seed=seed)
        terminated = False
        while not terminated:
            assert [prompt] == format_prompts(text_env.codec, turn_env.get_conversations(), HistoryScorer(demo))
            option = ASK if random.random() < 0.7 and len(turn_env.candidate_attributes()) else RECOMMEND
            candidates = turn_env.candidate_attributes() if option == ASK else turn_env.candidate_items()
            choices = random.permutation(candidates)[:3].tolist()
            names = map(demo.names.attribute if option == ASK else demo.names.item, choices)
            prompt, reward, terminated, _, info = text_env.step(f"{('ask', 'recommend')[option]}: {'; '.join(names)}")
            expected = turn_env.step({"option": option, "choices": np.array(choices + [-1] * (10 - len(choices)))})
            np.testing.assert_equal((reward, terminated, info), (*expected[1:3], expected[4] | {"error": ""}))


def test_copies_continue_alike():
    env = make_env()
    env.reset(seed=3)
    action = env.sample_random_action()
    results = [copy.step(action)[:2] for copy in (pickle.loads(pickle.dumps(env)), deepcopy(env), env)]
    assert results[0] == results[1] == results[2]


def test_vector_env_divides_a_fixed_list():
    envs = gym.make_vec("MTAMCR-Demo-v0", 3, actions="text", split="test", max_turns=1)
    assert envs.reset(seed=0)[1]["place"].tolist() == [0, 1, 2]
    assert envs.step(("", "", ""))[2].all()
    prompts, *_, info = envs.step(("", "", ""))
    assert info["place"].tolist() == [3, 4, 5]
    assert prompts in envs.observation_space


def test_action_must_be_a_string():
    with pytest.raises(MtamcrError, match="is a string, not int"):
        start_drinks().step(3)

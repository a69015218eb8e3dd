"""What is kept, what is reported, and where each pair goes."""

from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imported_tables import ITEMS, LOG, get_attributes, get_pairs

from cochpl_agent.base import Training
from cochpl_agent.planner.agent import Planner
from mtamcr_env import MtamcrError, evaluate
from mtamcr_env.data.dataset import SPLITS
from mtamcr_env.importing import import_dataset

CATALOGUE = pd.DataFrame({"id": range(50), "colour": [f"c{item % 5}" for item in range(50)]})


def test_every_drop_is_counted(import_text):
    items = ITEMS + "bare,Lid,,\n7,Pan,red,3\n,Lost,red,1\n"
    log = LOG + "ann,007,5,1\nann,ghost,5,1\nbob,ghost,5,1\nbob,bare,5,1\n,7,5,1\nbob,7,,1\n"
    result = import_text(items, log, min_rating=3)
    assert result.report.dropped == {
        "rows of items.csv with no id": 1,
        "rows of items.csv that repeat an id, merged into its first row": 1,
        "rows of interactions.csv with no user": 1,
        "interactions with an unknown item": 2,
        "interactions with no rating": 1,
        "interactions rated under 3": 1,
        "interactions that repeat a user and an item": 1,
        "items with no attribute": 1,
        "interactions with an item that has no attribute": 1,
    }
    assert "interactions with an unknown item: 2 (first: row 8, 'ghost')" in str(result)
    assert get_pairs(result) == [("007", "NA"), ("NA", "7"), ("ann", "007"), ("ann", "NA")]


def test_the_report_warns_of_a_misleading_benchmark():
    log = pd.DataFrame(product(range(100), range(3)), columns=["user", "item"]).assign(time=0, score=250)
    text = str(import_dataset(items=CATALOGUE, interactions=log, split="time"))
    for warning in ("Targets fall on few items", "cannot be told apart", "100% of the pairs share", "--min-rating"):
        assert warning in text


@pytest.mark.parametrize("split", ["random", "time"])
def test_splits_share_out_the_distinct_pairs(split):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"user": random.integers(40, size=1500), "item": random.integers(50, size=1500)}).astype(str)
    log["time"] = random.permutation(len(log))
    first = log.groupby(["user", "item"])["time"].min()

    def import_log(frame, **options):
        return import_dataset(items=CATALOGUE, interactions=frame, split=split, shares=(5, 2, 1, 2), **options)

    result = import_log(log)
    assert get_pairs(result) == sorted(first.index)
    sizes = [len(result.dataset.splits[name]) for name in SPLITS]
    assert sizes == pytest.approx(np.array([0.5, 0.2, 0.1, 0.2]) * len(first), abs=1)
    times = np.concatenate([np.sort(first[get_pairs(result, name)]) for name in SPLITS])
    assert (np.diff(times) > 0).all() == (split == "time")
    assert import_log(log[::-1]).dataset.fingerprint == result.dataset.fingerprint
    assert (import_log(log, seed=1).dataset.fingerprint == result.dataset.fingerprint) == (split == "time")


def filter_with_sets(log, tags, min_user, min_item, min_attribute):
    """The plain way: drop whatever is rare, and start again until nothing changes."""
    while True:
        users = Counter(user for user, _ in log)
        items = Counter(item for _, item in log)
        uses = Counter(tag for _, tag in tags)
        new_tags = {(item, tag) for item, tag in tags if uses[tag] >= min_attribute and items[item] >= min_item}
        new_log = {(user, item) for user, item in log if users[user] >= min_user and item in dict(new_tags)}
        if (new_log, new_tags) == (log, tags):
            return log, tags
        log = new_log
        tags = new_tags


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(0, 3), st.integers(1, 3))
def test_minimums_hold_together(seed, min_user, min_item, min_attribute):
    random = np.random.default_rng(seed)
    log = {(f"u{user}", f"i{item}") for user, item in random.integers(12, size=(60, 2))}
    tags = {(f"i{item}", f"t{tag}") for item, tag in random.integers([12, 8], size=(24, 2))}
    frames = {
        "items": pd.DataFrame(sorted(tags), columns=["item", "tag"]),
        "interactions": pd.DataFrame(sorted(log), columns=["user", "item"]),
    }
    minimums = {"min_user": min_user, "min_item": min_item, "min_attribute": min_attribute}
    log, tags = filter_with_sets(log, tags, **minimums)
    if len(log) < 4:
        with pytest.raises(MtamcrError, match=r"remain|left"):
            import_dataset(**frames, **minimums)
        return
    result = import_dataset(**frames, **minimums)
    assert get_pairs(result) == sorted(log)
    assert {
        (item, name.removeprefix("tag: ")) for item, names in get_attributes(result).items() for name in names
    } == tags
    assert len(result.dataset.names.users) == len(dict(log))
    assert len(result.dataset.names.attributes) == len({tag for _, tag in tags})


def test_with_no_interactions_each_split_targets_every_item_equally():
    dataset = import_dataset(items=CATALOGUE).dataset
    assert not len(dataset.splits["history"])
    for name in SPLITS[1:]:
        assert np.bincount(dataset.splits[name][:, 1]).tolist() == [20] * 50
    assert sum(len(set(dataset.splits[name][:, 0])) for name in SPLITS) == dataset.n_users == 60
    planner = Planner(dataset)
    assert planner.fit(Training())["prior"] == "uniform"
    assert evaluate(planner, dataset, episodes=20).summary()["sr"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_users": 2}, "Did you mean 'min_user'"),
        ({"split": "time"}, "--split needs --interactions"),
        ({"where": ["colour"]}, "not a condition"),
        ({"where": ["size=S"]}, "no column 'size'"),
        ({"where": ["colour>3"]}, "compares numbers"),
        ({"where": ["colour=none"]}, "No row .* remains"),
        ({"image_column": "picture"}, "no column 'picture'"),
        ({"base_url": "shop.example"}, "must start with http"),
        ({"shares": (1, 0, 1, 1)}, "four positive numbers"),
        ({"cuts": {"colour": [2, 1]}}, "increasing order"),
        ({"numeric": ["colour"]}, "no cell of this column is a number"),
        ({"min_attribute": 11}, "No items remain .* min_attribute=11"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(MtamcrError, match=message):
        import_dataset(items=CATALOGUE, **options)


@pytest.mark.parametrize(
    ("column", "ratings", "options", "expected"),
    [
        ("rating", [1, 2, 2.5, 3, 4, 5, None], {}, [3, 4, 5, None]),
        ("rating", [0, 5, 6, 10], {}, [6, 10]),
        ("rating", [-9, 0, 1, 10], {}, [1, 10]),
        ("rating", [-1, 2, 5], {}, [5]),
        ("label", [0, 1], {}, [1]),
        ("label", [False, True], {}, [True]),
        ("rating", [1, 5], {"all_ratings": True}, [1, 5]),
        ("rating", [1, 2, None], {"min_rating": 2}, [2]),
    ],
)
def test_low_ratings_are_dropped(column, ratings, options, expected):
    log = pd.DataFrame([(str(rating), item, rating) for rating in ratings for item in range(4)])
    result = import_dataset(items=CATALOGUE, interactions=log.set_axis(["user", "item", column], axis=1), **options)
    assert set(result.dataset.names.users) == set(map(str, expected))
    assert any(" rated " in reason or "no rating" in reason for reason in result.report.dropped) == (
        ratings != expected
    )


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (["Colour=RED|green"], ["a", "c"]),
        (["colour!=red"], ["b", "c", "d"]),
        (["colour="], ["d"]),
        (["price<10", "colour!="], ["a"]),
        (["added >= 2024-02-01"], ["b", "c"]),
    ],
)
def test_where_filters_items(import_text, where, expected):
    items = "id,colour,price,added\na,red,$5,2024-01-31\nb,blue,$10,2024-02-01 10:00\nc,green,,2025-01-01\nd,,$1,\n"
    assert import_text(items, where=where).dataset.names.item_keys == expected


def test_where_filters_the_log(import_text):
    result = import_text(ITEMS, LOG, where="time>2024-01-01", all_ratings=True)
    assert ("007", "7") not in get_pairs(result)
    assert result.report.dropped["rows of interactions.csv that fail --where 'time>2024-01-01'"] == 1


def test_columns_named_like_a_status_may_be_attributes(import_text):
    result = import_text("id,published,status\na,1999,airing\nb,0,active\n")
    assert get_attributes(result)["b"] == {"published: 0", "status: active"}


def test_repeats_count_separate_times_and_exclude_test_pairs():
    rows = [(0, 0, 1), (0, 0, 1), (0, 0, 2), (0, 0, 3), (0, 1, 4), (0, 1, 4), (1, 0, 5), (1, 1, 6), (1, 1, 7)]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    dataset = import_dataset(items=CATALOGUE, interactions=log, split="time").dataset
    assert dataset.splits["test"].tolist() == [[1, 1]]
    assert dataset.repeat_counts.tolist() == [[0, 0, 3]]
    assert dataset.repeat_rate == pytest.approx(2 / 5)

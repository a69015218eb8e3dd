"""What cells become: words, lists and ranges."""

import re

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from imported_tables import get_attributes

from mtamcr_env import MtamcrError
from mtamcr_env.importing import import_dataset


def read_values(cells, name="x", **options):
    """The values that each cell of a column gives."""
    frame = pd.DataFrame({"id": [f"{row:04}" for row in range(len(cells))], name: cells, "other": "same"})
    attributes = get_attributes(import_dataset(items=frame, **options)).values()
    return [sorted(entry.partition(": ")[2] for entry in names - {"other: same"}) for names in attributes]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["a|b", "b, c"], {}, [["a", "b"], ["b, c"]]),
        (["a; b", "R&amp;B"], {}, [["a", "b"], ["R&amp;B"]]),
        (["a, b", "b", "a"], {}, [["a", "b"], ["b"], ["a"]]),
        (["Salem, OR", "Bend, OR"], {}, [["Salem, OR"], ["Bend, OR"]]),
        (["a/b", "c|d"], {"value_separator": "/"}, [["a", "b"], ["c|d"]]),
        (["a/b", "c"], {"value_separator": {"X": "/"}}, [["a", "b"], ["c"]]),
        (["a|b", "c"], {"value_separator": {"other": "/"}}, [["a", "b"], ["c"]]),
        (["A > B, C > D", "A"], {"name": "categories"}, [["A", "B", "C", "D"], ["A"]]),
        (["> 5 years", "< 5 years"], {}, [["> 5 years"], ["< 5 years"]]),
        (["1", "0"], {}, [["yes"], ["no"]]),
        (["31/01/2015", "Jan 5, 2016", "2017.02.03"], {}, [["2015"], ["2016"], ["2017"]]),
        (["EUR 5", "EUR 7"], {}, [["EUR 5"], ["EUR 7"]]),
        (["https://a.example/1", "https://a.example/2"], {}, [[], []]),
        (["<p>a</p>", "<p>b</p>"], {}, [[], []]),
        (["a|b"], {"value_separator": ""}, [["a|b"]]),
        (['["a, b", "c"]', "[]"], {}, [["a, b", "c"], []]),
        (["Red", "red", "red."], {}, [["Red"], ["Red"], ["Red"]]),
        (["Red", "red", "red"], {}, [["red"], ["red"], ["red"]]),
        (["NA", "n/a", "none", ""], {}, [["NA"], [], ["none"], []]),
        (pd.period_range("2020", periods=2, freq="Y"), {}, [["2020"], ["2021"]]),
        (pd.to_timedelta([1, 2], "D"), {}, [["1 days"], ["2 days"]]),
        (["TRUE", "false"], {}, [["yes"], ["no"]]),
        (["007", "010", "7"], {}, [["007"], ["010"], ["7"]]),
        (["1990s", "2000s", "2010s"], {"ranges": 2}, [["1990s"], ["2000s"], ["2010s"]]),
        (["1", "2", "3"], {"ranges": 2, "text": ["X"]}, [["1"], ["2"], ["3"]]),
        (["1", "2", "3"], {"ranges": 2, "name": "brandId"}, [["1"], ["2"], ["3"]]),
        (["1", "2", "XL"], {"numeric": "x"}, [["1"], ["2"], []]),
        (["38|40", "40", "NA"], {}, [["38", "40"], ["40"], []]),
        (
            ["$9.50", "$10", "$24.99", "25"],
            {"cuts": {"x": [10, 25]}},
            [["under $10"], ["$10 to $25"], ["$10 to $25"], ["$25 or more"]],
        ),
        (["1,5 kg", "1.200,25 kg"], {}, [["1.5 kg"], ["1200.25 kg"]]),
        (
            ["1989-12-31", "1990-01-01", "2000-05-05"],
            {"name": "released", "cuts": {"released": [1990, 2000]}},
            [["before 1990"], ["1990 to 1999"], ["2000 or later"]],
        ),
    ],
)
def test_cells(cells, options, expected):
    assert read_values(cells, **options) == expected


def test_numbers_in_different_units_are_not_compared():
    with pytest.raises(MtamcrError, match="row 3, '512 MB'"):
        read_values(["2 GB", "4 GB", "512 MB"])


@given(st.lists(st.integers(-50, 50) | st.floats(-1e6, 1e6).map(lambda x: round(x, 2)), min_size=1, max_size=30))
def test_every_number_lies_in_the_range_that_names_it(numbers):
    assume(set(numbers) != {0, 1})
    names = [name for (name,) in read_values([float(entry) for entry in numbers])]
    whole = all(entry % 1 == 0 for entry in numbers)
    assert len(set(names)) <= 5
    for number, name in zip(numbers, names, strict=True):
        low, *high = map(float, re.findall(r"-?[\d.]+", name.replace(",", "")))
        if name.startswith("under"):
            assert number < low
        elif name.endswith("or more"):
            assert number >= low
        else:
            assert number == low or low < number < high[0] or (whole and number == high[0])


def test_ranges_are_about_equally_full():
    sizes = pd.Series([name for (name,) in read_values([1.01**power for power in range(1000)])]).value_counts()
    assert len(sizes) == 5
    assert sizes.between(130, 270).all()


def test_long_and_wide_tables_agree(import_text):
    wide = import_text("id,name,colour,Rim Colour,price\na,Mug,red|blue,red,3\nb,Pot,blue,,4.5\n")
    long = import_text(
        "item,type,value\nb,price,4.5\na,colour,red\na,Colour,blue\nb,colour,blue\na,rim_colour,red\n"
        "a,price,3\na,name,Mug\nb,name,Pot\n"
    )
    assert get_attributes(long) == {
        "a": {"colour: red", "colour: blue", "rim colour: red", "price: 3"},
        "b": {"colour: blue", "price: 4.5"},
    }
    assert (long.dataset.fingerprint, long.dataset.names) == (wide.dataset.fingerprint, wide.dataset.names)
    names = long.dataset.names
    assert all(names.attributes[entry].startswith(names.types[kind]) for entry, kind in long.dataset.attribute_types)


def test_a_wide_table_may_have_columns_called_type_and_value(import_text):
    assert get_attributes(import_text("id,type,value,colour\na,mug,3,red\n")) == {
        "a": {"type: mug", "value: 3", "colour: red"}
    }


def test_columns_that_nobody_would_be_asked_about_are_left_out():
    frame = pd.DataFrame({"id": range(60), "slug": [f"s{n}" for n in range(60)], "url": "u", "constant": "x"})
    frame[["a", "b"]] = [["x", "y"], ["y", "x"]] * 30

    def get_types(**options):
        return import_dataset(items=frame, **options).dataset.names.types

    assert get_types() == ["a", "b"]
    assert "slug: left out, since nearly every value is on one item only" in str(import_dataset(items=frame))
    assert get_types(ignore=["B"], text=["slug"]) == ["a", "slug"]
    assert get_types(attributes=["url", "b"]) == ["b", "url"]
    with pytest.raises(MtamcrError, match="no attribute type 'c'"):
        get_types(ignore=["c"])

"""However a table was saved, it gives the same dataset or a message that names the cause."""

import csv
import gzip
import io
import json
import re
import unicodedata

import pandas as pd
import pyarrow as pa
import pytest
from imported_tables import ITEMS, LOG, get_attributes, get_pairs
from pyarrow import parquet

from mtamcr_env import MtamcrError
from mtamcr_env.importing import import_dataset, limits

OPTIONS = {"min_rating": 3, "split": "time"}


def rewrite_csv(text, cell=str, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows(map(cell, row) for row in csv.reader(io.StringIO(text)))
    return out.getvalue()


def change_header(text, change):
    first, rest = text.split("\n", 1)
    return change(first) + "\n" + rest


def reverse_rows(text):
    first, *rest = text.splitlines()
    return "\n".join([first, *rest[::-1]])


EQUIVALENT_FORMS = {
    "tabs": lambda text: rewrite_csv(text, delimiter="\t"),
    "pipes": lambda text: rewrite_csv(text, delimiter="|"),
    "all quoted": lambda text: rewrite_csv(text, quoting=csv.QUOTE_ALL),
    "decimal commas": lambda text: rewrite_csv(text, lambda cell: cell.replace(".", ","), delimiter=";"),
    "thousands": lambda text: text.replace("1234.5", '"1,234.5"'),
    "byte-order mark": lambda text: "\ufeff" + text,
    "windows": lambda text: text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "header words": lambda text: change_header(text, lambda line: line.upper().replace("_", " ").replace(",", " ,")),
    "padded cells": lambda text: rewrite_csv(text, lambda cell: f" {cell}\xa0"),
    "space before quote": lambda text: text.replace(',"', ', "'),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n  \n"),
    "title": lambda text: "Export of May\nMade by,Ann\n\n" + text,
    "excel hint": lambda text: "sep=;\n" + rewrite_csv(text, delimiter=";"),
    "group names": lambda text: "Product,,Details,\n" + text,
    "last column empty": lambda text: text.replace("\n", ",\n"),
    "totals": lambda text: text + "Total,,,1249.75\n",
    "joined files": lambda text: text + text,
    "row order": reverse_rows,
    "split accents": lambda text: unicodedata.normalize("NFD", text),
    "day first": lambda text: re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\3.\2.\1", text),
    "month first": lambda text: re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\2/\3/\1", text),
    "numbers as times": lambda text: re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\1\2\3", text),
    "time zones": lambda text: re.sub(r"(\d{4}-\d\d-\d\d)", r"\1T10:00:00+02:00", text),
}


def assert_clean(result):
    assert get_attributes(result) == {
        "007": {"colour: red", "colour: blue", "price: 1234.5"},
        "NA": {"colour: green", "price: 12.25"},
        "7": {"colour: red", "price: 3"},
    }
    assert result.dataset.names.items == ["Café, mug", "Pan", "Big pot"]
    in_time = [get_pairs(result, split) for split in ("history", "train", "valid", "test")]
    assert in_time == [[("ann", "007")], [("ann", "NA")], [("NA", "7")], [("007", "NA")]]


@pytest.mark.parametrize("form", EQUIVALENT_FORMS)
def test_other_forms_give_the_same_dataset(import_text, form):
    assert_clean(import_text(EQUIVALENT_FORMS[form](ITEMS), EQUIVALENT_FORMS[form](LOG), **OPTIONS))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_refused_until_named(import_text, encoding):
    with pytest.raises(MtamcrError, match="--encoding"):
        import_text(ITEMS.encode(encoding))
    assert_clean(import_text(ITEMS.encode(encoding), LOG.encode(encoding), encoding=encoding, **OPTIONS))


def test_frames_parquet_and_compressed_files(tmp_path):
    items, log = (pd.read_csv(io.StringIO(text), keep_default_na=False) for text in (ITEMS, LOG))
    items["colour"] = items["colour"].str.split("|")
    log["time"] = pd.to_datetime(log["time"])
    log["user_id"] = log["user_id"].astype("category")
    assert_clean(import_dataset(items=items.set_index("item_id"), interactions=log, **OPTIONS))
    items.to_parquet(tmp_path / "items.parquet", index=True)
    log.to_parquet(tmp_path / "log.PARQUET")
    assert_clean(import_dataset(items=tmp_path / "items.parquet", interactions=tmp_path / "log.PARQUET", **OPTIONS))
    items.to_csv(tmp_path / "saved.csv")  # with the index, and lists as Python prints them
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(LOG.encode()))
    assert_clean(import_dataset(items=tmp_path / "saved.csv", interactions=tmp_path / "log.csv.gz", **OPTIONS))


@pytest.mark.parametrize("layout", ["file", "parts", "partitioned"])
def test_parquet_with_a_range_index(tmp_path, layout):
    items = pd.DataFrame({"colour": ["red", "blue", "red"]}, index=pd.RangeIndex(7, 10, name="item_id"))
    path = tmp_path / "items.parquet"
    if layout == "parts":
        path.mkdir()
        items[:2].to_parquet(path / "0.parquet")
        items[2:].to_parquet(path / "1.parquet")
        (path / "_SUCCESS").touch()
    elif layout == "partitioned":
        items.reset_index().to_parquet(path, partition_cols=["colour"])
    else:
        items.to_parquet(path)
    assert get_attributes(import_dataset(items=path)) == {
        "7": {"colour: red"},
        "8": {"colour: blue"},
        "9": {"colour: red"},
    }


@pytest.mark.parametrize("name", ["a.jsonl", "a.json.gz", "array.json", "a.parquet"])
def test_nested_records(tmp_path, name):
    records = [
        {"id": 12345678901234567, "details": {"Fit": ["slim", "tall"], "Weight": "2 kg"}, "images": ["a.jpg", "b.jpg"]},
        {"id": 2, "details": {"Weight": "light"}, "price": 5.5},
        {"id": None},
    ]
    path = tmp_path / name
    text = json.dumps(records, indent=1) if name == "array.json" else "\n\n".join(map(json.dumps, records))
    path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    if name.endswith(".parquet"):
        parquet.write_table(pa.Table.from_struct_array(pa.array(records)), path)
    result = import_dataset(items=path)
    assert get_attributes(result) == {
        "12345678901234567": {"fit: slim", "fit: tall", "weight: 2 kg"},
        "2": {"weight: light", "price: 5.5"},
    }
    assert result.dataset.variants.images == ["a.jpg", ""]


def test_frame_ids_of_any_type_meet():
    items = pd.DataFrame({"id": [12345678901, "A7", 3], "weight": [1.234, None, 2.5], "new": [True, False, True]})
    log = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": [12345678901, 3, 12345678901, 3, None]})
    result = import_dataset(items=items, interactions=log)
    assert get_pairs(result) == [("1", "12345678901"), ("1", "3"), ("2", "12345678901"), ("2", "3")]
    assert get_attributes(result)["12345678901"] == {"weight: 1.234", "new: yes"}
    assert get_attributes(result)["A7"] == {"new: no"}


def test_a_short_float_meets_its_own_limit():
    log = pd.DataFrame({"user": list("abcd"), "item": 1, "rating": 4.1}).astype({"rating": "float32"})
    result = import_dataset(items=pd.DataFrame({"id": [1], "colour": "red"}), interactions=log, min_rating=4.1)
    assert len(get_pairs(result)) == 4


def test_flags_name_unusual_columns(import_text):
    items = change_header(ITEMS, lambda _: "Nr,Titel,colour,price")
    log = change_header(LOG, lambda _: "Kunde,Artikel,Note,Wann")
    with pytest.raises(MtamcrError, match=r"'Kunde'.*--user-column"):
        import_text(items, log)
    columns = {"user": "kunde", "item": "Artikel", "rating": "Note", "time": "Wann", "id": "Nr", "name": "Titel"}
    assert_clean(import_text(items, log, **{f"{role}_column": name for role, name in columns.items()}, **OPTIONS))


def test_the_catalogue_id_is_the_one_that_the_log_uses(import_text):
    result = import_text(
        "id,sku,colour\n1,a,red\n2,b,blue\n", "id,user,sku\n1,x,a\n2,x,b\n3,y,a\n4,y,b\n", ignore=["id"]
    )
    assert get_attributes(result) == {"a": {"colour: red"}, "b": {"colour: blue"}}


@pytest.mark.parametrize(
    ("items", "log", "message"),
    [
        ("", LOG, "is empty"),
        ("item_id,colour\n", LOG, "no row with a value for id"),
        (ITEMS + "8,Lid, big,red,4\n", LOG, "row 5: the header in row 1 has 4 cells, and this row 5"),
        (ITEMS + "8,Li", LOG, "row 5"),
        (ITEMS + '8,Lid,red,"4\n9,Cup,red,5\n', LOG, "unmatched quotation mark"),
        (ITEMS.replace("12.25", "#DIV/0!"), LOG, "'price', row 3, '#DIV/0!'"),
        (ITEMS.replace("12.25", '"12,25"'), LOG, "'price', row 3, '12,25'"),
        ("id,price\n7,1.234\n8,2.500\n", None, "row 2, '1.234'.*--decimal"),
        ("id,colour,Colour\n7,red,blue\n", None, "several columns named 'Colour'"),
        ("id,name\n7,Pan\n", None, "No item has an attribute"),
        (ITEMS, LOG.replace(",5,", ",five,"), "'rating', row 4, 'five'"),
        (ITEMS, LOG.replace("2024-03-15", "soon"), "'time', row 4, 'soon'"),
        (ITEMS, "user,item,rating,time\na,7,5,01/02/2024\nb,7,5,02/01/2024\n", "day first.*--time-format"),
        (ITEMS, "user,item,rating,time\na,7.0,5,1\n", "'7.0', and the catalogue has '7'"),
        (ITEMS, "user,item,rating,time\na,x,5,1\n", "ids are like '007'"),
        (ITEMS, "user,item,rating,time\na,7,5,1\n", "Only 1 distinct"),
        (ITEMS, "user,item,rating,time\na,7,1,1\n", "Lower --min-rating"),
        (ITEMS, "user,item,rating\na,7,5\n", "no time column"),
    ],
)
def test_refusals_name_the_cause(import_text, items, log, message):
    with pytest.raises(MtamcrError, match=message):
        import_text(items, log, **(OPTIONS if log else {}))


def test_options_settle_what_is_ambiguous(import_text):
    assert get_attributes(import_text("id,price\n7,1.234\n", decimal=",")) == {"7": {"price: 1234"}}
    assert get_attributes(import_text("id,price\n7,1.234\n", decimal=".")) == {"7": {"price: 1.234"}}
    assert get_attributes(import_text('id\tband\n7\t"Odd" Al\n', quotes=False)) == {"7": {'band: "Odd" Al'}}
    log = "user,item,time\na,7,01/04/2024\nb,7,02/03/2024\nc,7,03/02/2024\nd,7,04/01/2024\n"
    for form, latest in {"%d/%m/%Y": "a", "%m/%d/%Y": "d"}.items():
        assert get_pairs(import_text(ITEMS, log, split="time", time_format=form), "test") == [(latest, "7")]


def test_files_that_are_not_tables(tmp_path):
    for name, message in {
        "a.xlsx": "cannot be read",
        "a.jsonl": "line 1",
        "a.xml": "cannot be read",
        "a.zip": "archive",
        "a.parquet": "cannot be read",
        "a.csv.gz": "cannot be read",
    }.items():
        (tmp_path / name).write_text(ITEMS)
        with pytest.raises(MtamcrError, match=message):
            import_dataset(items=tmp_path / name)
    with pytest.raises(MtamcrError, match="no file"):
        import_dataset(items=tmp_path / "absent.csv")


@pytest.mark.parametrize(
    ("quantity", "size"),
    [
        ("bytes", len(ITEMS.encode())),
        ("rows", 3),
        ("columns", 4),
        ("items", 3),
        ("attributes", 6),
        ("item-attribute edges", 7),
    ],
)
def test_each_limit_is_exact(import_text, monkeypatch, quantity, size):
    monkeypatch.setitem(limits.LIMITS, quantity, size)
    assert import_text(ITEMS).dataset.n_items == 3
    monkeypatch.setitem(limits.LIMITS, quantity, size - 1)
    with pytest.raises(MtamcrError, match=f"more than {size - 1} {quantity}"):
        import_text(ITEMS)

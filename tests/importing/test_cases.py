"""Small invented files in `cases/`, each of a kind that users bring, imported through the command."""

import shlex
from pathlib import Path

import pytest
from imported_tables import get_pairs, get_variants

from mtamcr_env import load_dataset

CASES = Path(__file__).parent / "cases"
FILM_GENRES = {"genres": {"Drama": 2, "Comedy": 1, "Action": 1}}
SEPARATED = {
    "tags": dict.fromkeys(["cosy", "slow", "tense", "loud", "dry", "odd"], 1),
    "genres": {"Drama": 2, "Comedy": 2, "Action": 1},
    "maker": {"Pell, Ward & Co": 2, "Orrin": 1},
}
JOINED = {"genres": {"Drama": 2, "Comedy": 2, "Action": 1}, "tag": {"witty": 1, "slow": 2}}
LOOKED_UP = {"tag": {"folk": 2, "drone": 2}}


@pytest.fixture
def import_case(cli, tmp_path, monkeypatch):
    def call(name, arguments="--items items.csv"):
        monkeypatch.chdir(CASES / name)
        code, report, error = cli("data", "import", *shlex.split(arguments), "--out", tmp_path / "out")
        return (None, error) if code else (load_dataset(tmp_path / "out"), report)

    return call


def count_items_by_value(dataset):
    counts = {name: {} for name in dataset.names.types}
    for attribute, value in enumerate(dataset.attribute_values):
        type_name = dataset.names.types[dataset.attribute_type_ids[attribute]]
        counts[type_name][value] = len(dataset.catalogue.items_with(attribute))
    return counts


@pytest.mark.parametrize(
    ("name", "arguments", "item_count", "expected"),
    [
        (
            "category-paths",
            "",
            4,
            {"categories": {"Wear": 3, "Tops": 2} | dict.fromkeys(["Tees", "Polos", "Shorts", "Kitchen", "Mugs"], 1)},
        ),
        ("comma-list-small", "", 3, {"sizes": {"S": 2, "M": 2, "L": 1, "XL": 1}}),
        (
            "data-row-as-header",
            "",
            6,
            {"type": {"game": 3, "dlc": 1, "tool": 1, "music": 1}, "genre": {"puzzle": 2, "arcade": 3, "art": 1}},
        ),
        (
            "data-row-as-header",
            "--items shop.csv",
            4,
            {"vendor": {"Norvik": 2, "Telmar": 2}, "type": {"Book": 2, "Mug": 1, "Poster": 1}},
        ),
        ("double-colon-no-header", "--items films.dat --items-header id,title,genres", 3, FILM_GENRES),
        ("double-colon-no-header", "--items films.dat --items-header id,title,genres --delimiter ::", 3, FILM_GENRES),
        ("double-colon-no-header", "--items films.csv --items-header id,title,genres", 3, FILM_GENRES),
        ("excel-workbook", "--items items.xlsx", 3, {"colour": {"red": 2, "blue": 1}}),
        ("flag-columns", "", 4, {"genre": {"action": 2, "comedy": 2, "other": 1}}),
        ("id-lookup-table", "--items tagged.dat tags.dat artists.dat --id-column artistID", 3, LOOKED_UP),
        ("id-lookup-table", "--items artists.dat tags.dat tagged.dat --id-column artistID", 3, LOOKED_UP),
        ("ignored-duplicate-column", "--items items.csv --ignore grade", 2, {"colour": {"red": 1, "blue": 1}}),
        ("ignored-duplicate-column", "--items items.csv --attributes colour", 2, {"colour": {"red": 1, "blue": 1}}),
        (
            "json-lines",
            "--items meta.jsonl",
            3,
            {
                "store": {"Norvik": 2, "Telmar": 1},
                "categories": {"Kitchen": 3, "Mugs": 2},
                "color": {"red": 2, "blue": 1},
                "material": {"tin": 1, "clay": 1, "oak": 1},
            },
        ),
        ("junk-columns", "", 60, {"colour": {"red": 20, "blue": 20, "green": 20}}),
        ("newline-lists", "", 3, {"material": {"Hemp": 2, "Cork": 2, "Felt": 1}}),
        (
            "option-name-value-pairs",
            "",
            3,
            {
                "size": {"S": 1, "L": 2},
                "color": {"Red": 2, "Blue": 2, "Green": 1},
                "vendor": {"Norvik": 2, "Telmar": 1},
            },
        ),
        (
            "packed-key-values",
            "",
            3,
            {"size": {"S": 2, "M": 1}, "color": {"Red": 2, "Blue": 1}, "material": {"Wool": 2, "Silk": 2, "Hemp": 1}},
        ),
        ("separator-is-global", "", 3, SEPARATED),
        ("separator-is-global", "--items items.csv --value-separator tags=,", 3, SEPARATED),
        ("slash-dates", "", 12, {"release date": {"2015": 3, "2016": 3, "2017": 2, "2018": 2, "2019": 2}}),
        ("two-items-files", "--items films.csv --items tags.csv", 4, JOINED),
        ("two-items-files", "--items tags.csv --items films.csv", 4, JOINED),
        (
            "year-zero",
            "",
            10,
            {
                "year": dict.fromkeys(
                    ["before 1975", "1975 to 1989", "1990 to 1999", "2000 to 2009", "2010 or later"], 2
                )
            },
        ),
    ],
)
def test_attributes(import_case, name, arguments, item_count, expected):
    dataset, report = import_case(name, arguments or "--items items.csv")
    assert dataset, report
    assert count_items_by_value(dataset) == expected
    assert dataset.n_items == len(set(dataset.names.items) - set(dataset.names.item_keys)) == item_count


@pytest.mark.parametrize(
    ("arguments", "pair_count"),
    [
        ("", 18),
        ("--user-column Email --item-column 'Lineitem sku'", 18),
        ("--no-status-filter", 24),
        ("--no-status-filter --where 'Financial Status=paid'", 18),
    ],
)
def test_cancelled_orders(import_case, arguments, pair_count):
    dataset, _ = import_case("cancelled-orders", f"--items items.csv --interactions orders.csv {arguments}")
    assert len(get_pairs(dataset)) == pair_count


def test_rare_tags_do_not_hide_a_comma_list(import_case):
    dataset, _ = import_case("comma-tags-dropped")
    assert {name: len(values) for name, values in count_items_by_value(dataset).items()} == {"brand": 2, "tags": 72}


def test_files_with_no_header(import_case):
    for arguments in ("--items films.dat", "--items films.csv --id-column 1"):
        assert "--items-header" in import_case("double-colon-no-header", arguments)[1]
    headers = "--items-header id,title,genres --interactions-header user,item,rating,time --delimiter ::"
    dataset, _ = import_case("double-colon-no-header", f"--items films.dat --interactions log.tsv {headers}")
    assert len(get_pairs(dataset)) == 15


def test_a_data_row_is_never_the_header(import_text):
    with pytest.raises(ValueError, match=r"header reads: 'number', 'name', 'type'.*--id-column"):
        import_text("number,name,type\n101,Moon Miner,game\n102,Sketch Pad,tool\n")


def test_workbook_ids_keep_leading_zeros(import_case):
    assert import_case("excel-workbook", "--items items.xlsx")[0].names.item_keys == ["001", "002", "003"]


def test_the_report_previews_questions_and_warns_of_codes(import_case):
    _, report = import_case("id-lookup-table", "--items tagged.dat --id-column artistID")
    assert "First questions\n  Which tagid? 7 / 8\n" in report
    assert "may be unable to answer 'Which tagid? 7 / 8'" in report
    assert "userid: left out" in report


def test_images_are_kept_for_display(import_case):
    dataset, report = import_case("junk-columns")
    assert dataset.variants.images[dataset.names.item_keys.index("P3")] == "https://shop.example/i/1.jpg"
    assert "unable to answer" not in report


def test_recbole_files_delimited_by_spaces(import_case):
    dataset, _ = import_case("recbole-spaces", "--recbole .")
    assert (dataset.n_items, dataset.n_users, len(get_pairs(dataset))) == (4, 5, 20)


def test_repeat_purchases(import_case):
    dataset, report = import_case("repeat-purchase", "--items items.csv --interactions log.csv")
    assert dataset.repeat_counts.tolist() == [[dataset.names.users.index("u0"), 7, 40]]
    assert dataset.repeat_rate == pytest.approx(39 / (396 - len(dataset.splits["test"])))
    assert "repeat purchases: 10.8%" in report


def test_unpublished_and_sold_out_items(import_case):
    dataset, report = import_case("unpublished-items")
    assert dict(zip(dataset.names.items, dataset.variants.available, strict=True)) == {
        "Tin Mug": True,
        "Oak Mug": False,
        "Ash Mug": True,
    }
    assert dataset.names.types == ["colour"]
    assert "not published: 1" in report


def test_variants_stay_whole(import_case):
    dataset, _ = import_case("variants-cross")
    assert get_variants(dataset)["T1"] == [["colour: red", "size: S"], ["colour: blue", "size: L"]]
    assert not dataset.variants.match_items(
        [dataset.names.attributes.index(name) for name in ("colour: red", "size: L")]
    ).any()

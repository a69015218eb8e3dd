"""The command, and the directory that it writes."""

import io
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
from imported_tables import ITEMS, LOG, get_attributes, get_pairs

from mtamcr_env import MtamcrError, load_dataset
from mtamcr_env.data.directory import save_dataset

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/formats/dataset-1"


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_dataset_of_format_1_opens_whole():
    dataset = load_dataset(STORED)
    assert get_attributes(dataset) == {
        "007": {"colour: red", "colour: blue", "price: 1234.5"},
        "7": {"colour: red", "price: 3"},
        "NA": {"colour: green", "price: 12.25"},
    }
    assert {name: get_pairs(dataset, name) for name in dataset.splits} == {
        "history": [("007", "7"), ("ann", "007")],
        "train": [("ann", "NA")],
        "valid": [("NA", "7")],
        "test": [("007", "NA")],
    }
    assert dataset.names.items == ["Café, mug", "Pan", "Big pot"]
    assert [dataset.names.types[kind] for _, kind in dataset.attribute_types] == ["colour"] * 3 + ["price"] * 3
    assert (dataset.name, dataset.source) == ("dataset-1", "Imported from items.csv and log.csv, split by time")
    assert "--min-rating" in dataset.notes[0]


def test_opening_a_dataset_loads_no_table_library():
    code = f"import sys, mtamcr_env; mtamcr_env.load_dataset({str(STORED)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded
    assert not {"pandas", "pyarrow"} & set(loaded)


def test_the_example_shop_works_as_a_dataset(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop = ROOT / "examples/shop"
    files = ["--items", shop / "products.csv", "--interactions", shop / "purchases.csv"]
    options = ["--cuts", "price=50,100", "--ignore", "year", "--shares", "6,2,1,1", "--min-rating", "3"]
    code, out, _ = cli("data", "import", *files, *options, "--out", "demo")
    assert code == 0
    assert "price: numbers (under 50 / 50 to 100 / 100 or more)" in out
    assert "--dataset ./demo " in out
    assert "Imported from products.csv and purchases.csv" in cli("data", "show", "./demo")[1]
    env = gymnasium.make("MTAMCR-v0", dataset="./demo", actions="turn")
    assert 0 < env.reset(seed=0)[0]["n_items"] < 300


def test_names_cannot_act_on_the_terminal(cli, tmp_path):
    (tmp_path / "a\x1b[2J.csv").write_text(
        'id,kind\x1b[31m,note\n\x1b]0x\x07,,\n1,\x1b[2J\u202e,"=SUM(1,2)"\n', "utf-8"
    )
    code, out, _ = cli("data", "import", "--items", tmp_path / "a\x1b[2J.csv", "--out", tmp_path / "out")
    out += cli("data", "show", tmp_path / "out")[1]
    assert code == 0
    assert r"\x1b[2J\u202e" in out
    assert not set(out) & set("\x1b\x07\u202e")
    assert "note: =SUM(1,2)" in load_dataset(tmp_path / "out").names.attributes


def test_names_are_spelled_out_on_an_ascii_terminal(cli, tmp_path, monkeypatch):
    (tmp_path / "items.csv").write_text("id,brand\n1,Müller\n", encoding="utf-8")
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert cli("data", "import", "--items", tmp_path / "items.csv", "--out", tmp_path / "out")[0] == 0
    assert rb"M\xfcller" in terminal.buffer.getvalue()


def test_only_an_import_is_replaced_and_only_when_asked(import_text, tmp_path, demo):
    out = tmp_path / "data/out"
    import_text(ITEMS, LOG, out=out)
    save_dataset(demo, tmp_path / "data/demo")
    before = read_files(tmp_path / "data")
    with pytest.raises(MtamcrError, match="--overwrite"):
        import_text(ITEMS, out=out)
    with pytest.raises(MtamcrError, match="is empty"):
        import_text("", out=out, overwrite=True)
    for other in ("data", "data/demo", "data/out/dataset.json"):
        with pytest.raises(MtamcrError, match="Choose another --out"):
            import_text(ITEMS, out=tmp_path / other, overwrite=True)
    assert read_files(tmp_path / "data") == before
    import_text("id,size\n1,big\n", out=out, overwrite=True)
    assert get_attributes(load_dataset(out)) == {"1": {"size: big"}}
    assert read_files(tmp_path / "data").keys() == before.keys()
    (out / "notes.txt").write_text("mine")
    with pytest.raises(MtamcrError, match="something other than"):
        import_text(ITEMS, out=out, overwrite=True)


@pytest.mark.parametrize("output", [".", "link", "../target"])
def test_an_existing_directory_is_filled_and_overwritten(import_text, tmp_path, monkeypatch, output):
    directory = tmp_path / "target"
    directory.mkdir()
    (directory / ".DS_Store").write_text("metadata")
    (tmp_path / "link").symlink_to(directory)
    monkeypatch.chdir(tmp_path if output == "link" else directory)
    import_text(ITEMS, out=output)
    import_text("id,size\n1,big\n", out=output, overwrite=True)
    assert get_attributes(load_dataset(output)) == {"1": {"size: big"}}
    assert sorted(path.name for path in directory.iterdir()) == [".DS_Store", "arrays.npz", "dataset.json"]

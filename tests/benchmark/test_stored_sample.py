import json
from pathlib import Path

from mtamcr_bench import load_agent
from mtamcr_bench.benchmark.cells import Record
from mtamcr_bench.jobs import Job

SAMPLE = Path(__file__).parents[1] / "formats" / "results-1"


def test_format_1_opens_whole(tmp_path, cli):
    [path] = SAMPLE.glob("cells/*.json")
    record = Record.open(path)
    assert record.cell.job == Job("toy_agents:Toy", "demo", seed=1) and record.cell.get_path(SAMPLE) == path
    assert record.results.turns.tolist() == [4, 10, 6] and record.results.rank.tolist() == [1, 1, 1]
    assert record.cell.version is None
    record.save(tmp_path)
    original = json.loads(path.read_text())
    saved = json.loads(record.cell.get_path(tmp_path).read_text())
    assert saved.pop("job").items() >= original.pop("job").items()
    assert {key: saved[key] for key in original} == original | {"format": 2}
    assert cli("report", SAMPLE, "--out", tmp_path / "report")[0] == 0
    assert 'wants "The Paper Witness"' in (tmp_path / "report" / "README.md").read_text()


def test_a_format_2_cell_opens_whole(tmp_path):
    [path] = SAMPLE.with_name("results-2").glob("cells/*.json")
    record = Record.open(path)
    assert record.cell.label == "Sample" and record.cell.version.startswith("0.2.0+")
    assert record.bins.keys() == {"popularity", "history_length"}
    record.save(tmp_path)
    assert (tmp_path / "cells" / path.name).read_text() == path.read_text()


def test_a_format_2_run_opens_whole(workspace):
    assert load_agent(SAMPLE.with_name("run-2"), own_class="plain_agents:StorableAgent").seed == 7

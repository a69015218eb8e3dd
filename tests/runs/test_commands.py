import json
import runpy
import subprocess
import sys
from pathlib import Path

from mtamcr_bench.speed.generated import generate_dataset

ROOT = Path(__file__).parents[2]


def test_the_training_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train_cochpl.py", "--episodes", "2"])
    runpy.run_path(str(ROOT / "examples/train_cochpl.py"))
    assert "4,000 conversations" in capsys.readouterr().out
    assert len(list(tmp_path.glob("runs/*.png"))) == 1


def test_speed_reports_every_interface(cli):
    small_options = ["--episodes", 30, "--conversations", 5, "--seconds", 0.01]
    code, out, _ = cli("speed", "--datasets", "generated:0.01", "--agents", "scpr", "--json", *small_options)
    figures = {line["what"]: line["value"] for line in map(json.loads, out.splitlines())}
    assert code == 0
    assert min(figures.values()) > 0
    for word in ("CartPole", "--help", "single", "vector", "import", "first step", "pretraining", "update", "chat"):
        assert any(word in description for description in figures)


def test_the_generated_dataset_scales():
    dataset = generate_dataset(0.1)
    assert (dataset.n_items, dataset.n_users) == (7031, 2768)
    assert 5 < dataset.catalogue.matrix.nnz / dataset.n_items < 7


def test_the_planner_needs_no_torch_geometric(tmp_path):
    """torch-geometric does not work on Python 3.15. The stand-in fails on import, in workers too."""
    (tmp_path / "torch_geometric.py").write_text("raise RuntimeError('torch_geometric was imported')")
    script = """
from mtamcr_bench.cli import main
settings = ["--set", "passes=1", "--set", "folds=2", "--set", "examples=1000", "--set", "epochs=1"]
assert main(["train", "planner", "--dataset", "demo", "--out", "run", *settings]) == 0
assert main(["evaluate", "run", "--episodes", "5"]) == 0
grid = ["--agents", "planner", "--datasets", "demo", "--conversations", "5", "--out", "grid"]
assert main(["benchmark", *grid, *settings]) == 0
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("grid/cells/*.json"))) == 1

"""`mtamcr train` and `mtamcr evaluate`: nothing is lost, and every refusal is one clear message."""

import errno
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock

from mtamcr_bench import load_agent
from mtamcr_bench.cli import main
from mtamcr_bench.migrations import migrate_weights
from mtamcr_bench.runs import Run
from mtamcr_env.data.directory import save_dataset

FORMATS = Path(__file__).parents[1] / "formats"
DISK_FULL = OSError(errno.ENOSPC, "No space left on device")


def make_command(output_directory, agent="cochpl", *extra):
    epochs = "fm_epochs=3" if agent == "ear" else "transe_epochs=3"
    settings = [epochs, "rounds=3", "valid_episodes=20", "parallel_conversations=20", "batch_size=16"]
    settings += ["replay_size=150"] * (agent != "ear")
    sets = [part for setting in settings for part in ("--set", setting)]
    return [
        "train",
        agent,
        "--dataset",
        "demo",
        "--episodes",
        "90",
        "--device",
        "cpu",
        "--out",
        str(output_directory),
        *sets,
        *extra,
    ]


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("runs") / "run"
    assert main(make_command(output_directory, "cochpl", "--tensorboard")) == 0
    return output_directory


@pytest.fixture
def run(finished_run, tmp_path):
    return Path(shutil.copytree(finished_run, tmp_path / "run"))


def assert_same_run(one, other):
    weights = [load_agent(directory).weights() for directory in (one, other)]
    assert all(np.array_equal(weights[0][name], weights[1][name]) for name in weights[0])
    assert Run.open(one).curves() == Run.open(other).curves()
    assert Run.open(one).facts["updates"] == Run.open(other).facts["updates"] > 0


def get_error_message(result):
    code, _, error = result
    assert code == 1
    assert len(error.strip().splitlines()) == 1
    return error


def test_train_then_evaluate(finished_run, cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    result = json.loads(cli("evaluate", finished_run, "--episodes", 50, "--split", "valid", "--json")[1])
    assert result["episodes"] == 50
    assert result["at_interval"][0] < result["at"] < result["at_interval"][1]
    assert "hDCG" in cli("evaluate", finished_run, "--episodes", 5, "--max-attributes", 1)[1]
    assert (finished_run / "curves.png").read_bytes().startswith(b"\x89PNG")
    logged = EventAccumulator(str(finished_run / "tensorboard")).Reload().Scalars("valid/at")
    expected = [point["at"] for point in Run.open(finished_run).curves() if point["split"] == "valid"]
    assert [event.value for event in logged] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("agent", "exception"), [("cochpl", KeyboardInterrupt()), ("ear", DISK_FULL), ("dahcr-m", DISK_FULL)]
)
def test_resuming_after_an_error_while_saving(agent, exception, cli, tmp_path, monkeypatch):
    cli(*make_command(tmp_path / "whole", agent))
    savez = np.savez

    def fail_second_checkpoint(file, **arrays):
        if (tmp_path / "broken/checkpoint.npz").exists():
            file.write(b"half a file")
            raise exception
        savez(file, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fail_second_checkpoint)
        code, _, error = cli(*make_command(tmp_path / "broken", agent))
    assert code != 0
    assert "--resume" in error
    assert "--resume" in get_error_message(cli("evaluate", tmp_path / "broken"))
    assert cli(*make_command(tmp_path / "broken", agent, "--resume"))[0] == 0
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_resuming_after_kill_9(finished_run, cli, tmp_path):
    output_directory = tmp_path / "killed"
    with subprocess.Popen([sys.executable, "-m", "mtamcr_bench", *make_command(output_directory)]) as process:
        while process.poll() is None and not (output_directory / "checkpoint.npz").exists():
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert cli(*make_command(output_directory, "cochpl", "--resume"))[0] == 0
    assert_same_run(finished_run, output_directory)
    assert not list(output_directory.glob("*checkpoint*"))


def test_nothing_is_overwritten(run, cli, tmp_path):
    before = (run / "weights.npz").read_bytes()
    assert "already exists" in get_error_message(cli(*make_command(run)))
    assert "seed was 0" in get_error_message(cli(*make_command(run, "cochpl", "--resume", "--seed", "1")))
    assert cli(*make_command(run, "cochpl", "--resume"))[0] == 0
    assert (run / "weights.npz").read_bytes() == before
    (tmp_path / "notes.txt").write_text("mine")
    assert "not a run" in get_error_message(cli(*make_command(tmp_path, "cochpl", "--resume")))


def test_one_process_trains_a_run_at_a_time(run, cli):
    replace(Run.open(run), facts=None).save()
    with FileLock(run / ".lock"):
        assert "Another process" in get_error_message(cli(*make_command(run, "cochpl", "--resume")))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--set", "learning_rate=5"], "Invalid setting learning_rate=5"),
        (["--set", "ablation=everything"], "Invalid setting ablation='everything'"),
        (["--set", "discont=1"], "Did you mean 'discount'"),
        (["--set", "anneal=3"], "Invalid setting anneal=3"),
        (["--preset", "fast"], "Unknown preset"),
        (["--episodes", "-1"], "episodes"),
        (["--max-turns", "0"], "max_turns"),
        (["--simulated-user", "wrong:2"], "rate"),
        (["--dataset", "yelpp"], "Did you mean 'yelp'"),
        pytest.param(
            ["--device", "cuda"], "No CUDA GPU", marks=pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU")
        ),
    ],
)
def test_bad_arguments_leave_no_directory(cli, tmp_path, extra, message):
    assert message in get_error_message(cli(*make_command(tmp_path / "run", "cochpl", *extra)))
    assert not (tmp_path / "run").exists()


def edit_record(run, change):
    record = json.loads((run / "run.json").read_text())
    change(record)
    (run / "run.json").write_text(json.dumps(record))


def drop_first_array(run):
    arrays = dict(np.load(run / "weights.npz"))
    del arrays[next(name for name in arrays if name.startswith("network"))]
    np.savez(run / "weights.npz", **arrays)
    edit_record(run, lambda record: record.update(weights_sha256=None))


@pytest.mark.parametrize(
    ("corrupt_run", "message"),
    [
        (lambda run: os.truncate(run / "weights.npz", 1000), "damaged"),
        (lambda run: (run / "weights.npz").unlink(), "damaged"),
        (drop_first_array, "damaged"),
        (lambda run: (run / "run.json").write_text("[1"), "damaged"),
        (lambda run: edit_record(run, lambda record: record["job"].update(agent=5)), "damaged"),
        (lambda run: edit_record(run, lambda record: record.update(format=99)), "Upgrade"),
        (lambda run: edit_record(run, lambda record: record.update(fingerprint="0")), "other data"),
        (lambda run: edit_record(run, lambda record: record["job"].update(dataset="/gone/away")), "--dataset"),
        (lambda run: edit_record(run, lambda record: record["job"].update(agent="this:Agent")), "cannot make mtamcr"),
    ],
)
def test_a_corrupted_run_is_refused(run, cli, corrupt_run, message):
    corrupt_run(run)
    assert message in get_error_message(cli("evaluate", run))


def test_loading_unpickles_nothing(run, cli, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    edit_record(run, lambda record: record.update(weights_sha256=None))
    (run / "weights.npz").write_bytes(pickle.dumps(DirectoryCreator()))
    assert "damaged" in get_error_message(cli("evaluate", run))
    np.savez(run / "weights.npz", anything=np.array([DirectoryCreator()]))
    assert "damaged" in get_error_message(cli("evaluate", run))
    assert not (tmp_path / "ran").exists()


def test_a_moved_dataset_is_named_again(run, cli, demo, tmp_path):
    save_dataset(demo, tmp_path / "moved")
    edit_record(run, lambda record: record["job"].update(dataset="/gone/away"))
    assert cli("evaluate", run, "--dataset", tmp_path / "moved", "--episodes", 5)[0] == 0


# CoCHPL's sample has its network cut to signs, which keeps the file small.
@pytest.mark.parametrize(("name", "dataset"), [("run-1", FORMATS / "dataset-1"), ("run-1-planner", None)])
def test_a_run_of_format_1_opens_whole(name, dataset):
    agent = load_agent(FORMATS / name, dataset=dataset)
    stored = migrate_weights(Run.open(FORMATS / name).job.agent, dict(np.load(FORMATS / name / "weights.npz")))
    weights = agent.weights()
    assert all(np.array_equal(array, weights[key]) for key, array in stored.items())
    assert agent.start(opening=[0]).propose().choices
    assert Run.open(FORMATS / name).curves()

"""Runs of users' classes: what is fitted, what is stored, and what opening a run may import."""

import errno
import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from mtamcr_bench import Job, load_agent, migrations, runs, train
from mtamcr_env import MtamcrError, __version__, storage

MODULE_SOURCE = """
from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np

from cochpl_agent.base import TrainableAgent
from cochpl_agent.settings import Settings
from mtamcr_env import storage
from mtamcr_env.random_agent import RandomAgent


@dataclass(frozen=True)
class CounterSettings(Settings):
    prior: str = "uniform"
    step: int = 1


class Counter(TrainableAgent):
    settings_type = CounterSettings

    def fit(self, training):
        self.count = self.settings.step + self.seed
        if training.checkpoint.exists():
            self.count += int(storage.read_arrays(training.checkpoint, "")["count"])
        return {"updates": np.int64(self.count)}

    def act(self, conversations):
        return RandomAgent(self.count).act(conversations)

    def weights(self):
        return {"count": np.array(self.count)}

    def load_weights(self, weights):
        self.count = int(weights["count"])


class CacheWriter(Counter):
    def fit(self, training):
        storage.write_arrays(storage.get_cache_home() / "cached.npz", {"values": np.zeros(3)})
"""
PRIOR_SOURCE = """
import numpy as np

class FlatPrior:
    fitted_splits = ()

    def __init__(self, dataset):
        pass

    def compute_logits(self, users, items):
        return np.zeros(len(items), np.float32)
"""
COUNTER = "own_counter:Counter"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working directory with a user's modules, which only mtamcr puts on `sys.path`."""
    directory = tmp_path / "project"
    directory.mkdir()
    shutil.copy(Path(__file__).parents[1] / "benchmark/plain_agents.py", directory / "own_plain.py")
    (directory / "own_counter.py").write_text(MODULE_SOURCE)
    (directory / "own_prior.py").write_text(PRIOR_SOURCE)
    (directory / "own_user.py").write_text("from mtamcr_env import TruthfulUser\n\nclass User(TruthfulUser): ...\n")
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield directory
    unload_own_modules()


def unload_own_modules():
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


def make_command(agent, output_directory, *extra):
    return ["train", agent, "--dataset", "demo", "--device", "cpu", "--out", output_directory, *extra]


def get_next_command(output):
    return shlex.split(output.splitlines()[-1].removeprefix("Next: mtamcr "))


def test_a_plain_class_is_fitted_logged_and_restored(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    name = "own_plain:StorableAgent"
    code, output, _ = cli(*make_command(name, "my run", "--episodes", 500, "--tensorboard"))
    assert code == 0 and Path("my run/curves.png").exists()
    assert load_agent("my run", own_class=name).seed == 500
    events = EventAccumulator("my run/tensorboard").Reload()
    assert [(event.step, event.value) for event in events.Scalars("train/loss")] == [(5, pytest.approx(0.1))]
    assert events.Scalars("train/entropy")[0].value == 0.5 and events.Tags()["tensors"]
    assert cli(*get_next_command(output), "--episodes", 5)[0] == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("UnstorableAgent", "would lose what it learns"),
        ("TwoArgumentFit", "fit(self, users, items)"),
        ("DatasetFit", "reads the attribute 'n_items'"),
    ],
)
def test_a_class_that_cannot_be_fitted_or_stored_is_refused_by_name(cli, name, message):
    code, _, error = cli(*make_command(f"own_plain:{name}", "run"))
    assert code == 1 and f"own_plain:{name}" in error and message in error


@pytest.mark.parametrize(
    ("arguments", "module"),
    [(["--set", "prior=own_prior:FlatPrior"], "own_prior"), (["--simulated-user", "own_user:User"], "own_user")],
)
def test_opening_a_run_imports_only_what_the_user_names(cli, arguments, module):
    code, output, _ = cli(*make_command(COUNTER, "run", *arguments))
    assert code == 0
    unload_own_modules()
    code, _, error = cli("evaluate", "run", "--agent", COUNTER)
    assert code == 1 and arguments[1].removeprefix("prior=") in error
    assert "other settings" in cli(*make_command(COUNTER, "run", "--resume"))[2]
    assert module not in sys.modules
    assert cli("evaluate", "run", "--agent", COUNTER, *arguments, "--episodes", 5)[0] == 0
    assert cli(*get_next_command(output), "--episodes", 5)[0] == 0


def test_evaluate_refuses_another_prior(cli):
    cli(*make_command(COUNTER, "run"))
    assert "prior=uniform" in cli("evaluate", "run", "--agent", COUNTER, "--set", "prior=own_prior:FlatPrior")[2]


def test_foreign_or_missing_weights_are_detected(cli):
    for seed in (0, 1):
        cli(*make_command(COUNTER, f"run-{seed}", "--seed", seed))
    shutil.copy("run-1/weights.npz", "run-0")
    Path("run-1/weights.npz").unlink()
    for seed, message in enumerate(["SHA-256 differs", "No such file"]):
        assert message in cli("evaluate", f"run-{seed}", "--agent", COUNTER)[2]
        code, _, error = cli(*make_command(COUNTER, f"run-{seed}", "--seed", seed, "--resume"))
        assert code == 1 and message in error


@pytest.mark.parametrize("form", ["working directory", "symlink", "system files"])
def test_an_empty_directory_is_filled_in_place(cli, project, tmp_path, monkeypatch, form):
    target = tmp_path / "empty"
    target.mkdir()
    inode = target.stat().st_ino  # a mount point cannot be replaced
    argument = target
    if form == "working directory":
        monkeypatch.syspath_prepend(project)
        monkeypatch.chdir(target)
        argument = "."
    elif form == "symlink":
        argument = tmp_path / "link"
        argument.symlink_to(target)
    else:
        (target / ".DS_Store").touch()
        (target / "lost+found").mkdir()
    assert cli(*make_command(COUNTER, argument))[0] == 0
    assert load_agent(target, own_class=COUNTER).count == 1 and target.stat().st_ino == inode


def test_a_full_cache_disk_is_named(cli, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(np, "savez", raise_disk_full)
    assert f"Could not write {storage.get_cache_home()}" in cli(*make_command("own_counter:CacheWriter", "first"))[2]
    assert "Could not write second" in cli(*make_command(COUNTER, "second"))[2]


@pytest.fixture
def unfinished_format_1(demo, monkeypatch):
    """A run whose setting `step` was named `increment` with the default 7, and whose checkpoint has an old key."""
    job = vars(Job(COUNTER, settings={"increment": 7}))
    del job["anonymous"]
    storage.write_document(Path("run/run.json"), 1, {"job": job, "fingerprint": demo.fingerprint, "facts": None})
    storage.write_arrays(Path("run/checkpoint.npz"), {"total": np.array(100)})
    monkeypatch.setattr(migrations, "migrate_settings", lambda name, settings: {"step": settings["increment"]})
    monkeypatch.setattr(migrations, "migrate_checkpoint", lambda name, arrays: {"count": arrays["total"]})


@pytest.mark.parametrize("settings", [{}, {"increment": 7}, {"step": 7}])
def test_a_format_1_run_resumes_with_its_stored_settings(unfinished_format_1, settings):
    with pytest.raises(MtamcrError, match="step was 7"):
        train(Job(COUNTER, settings={"step": 1}), "run", resume=True, device="cpu")
    for _ in range(2):
        assert train(Job(COUNTER, settings=settings), "run", resume=True, device="cpu").facts["updates"] == 107
    assert json.loads(Path("run/run.json").read_text())["format"] == 2


@pytest.mark.parametrize("failing_file", [runs.MIGRATED_CHECKPOINT, runs.RECORD, runs.CHECKPOINT])
def test_a_crash_during_migration_loses_nothing(unfinished_format_1, monkeypatch, failing_file):
    replace_file = os.replace

    def replace_or_crash(source, destination):
        if Path(destination).name == failing_file:
            raise KeyboardInterrupt
        replace_file(source, destination)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace_or_crash)
        train(Job(COUNTER), "run", resume=True, device="cpu")
    assert train(Job(COUNTER), "run", resume=True, device="cpu").facts["updates"] == 107


def test_resume_refuses_an_omitted_setting(cli):
    cli(*make_command(COUNTER, "run", "--set", "step=3"))
    assert "step was 3" in cli(*make_command(COUNTER, "run", "--resume"))[2]


def test_version_flag(cli, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli("--version")
    assert capsys.readouterr().out == f"mtamcr {__version__}\n"

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).parent
TIMEOUT_SECONDS = 180


class Workspace:
    """A directory for results, the flag files that control the toy agents, and the processes of one test."""

    def __init__(self, directory):
        self.directory = directory
        self.output_directory = directory / "out"
        self.processes = []

    def set_flag(self, name):
        (self.directory / name).touch()

    def read_events(self, prefix=""):
        """(event, process id) in order."""
        path = self.directory / "events"
        lines = path.read_text().splitlines() if path.exists() else []
        return [(line.split()[0], int(line.split()[1])) for line in lines if line.startswith(prefix)]

    def list_cells(self):
        return sorted(self.output_directory.glob("cells/*.json"))

    def make_arguments(self, agents, *extra):
        agents = [agent if ":" in agent else f"toy_agents:{agent}" for agent in agents.split()]
        common = ["--datasets", "demo", "--conversations", 60, "--out", self.output_directory]
        return [str(argument) for argument in ["benchmark", "--agents", *agents, *common, *extra]]

    def start_process(self, module, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [sys.executable, "-m", module, *map(str, arguments)]
        self.processes.append(subprocess.Popen(command, **pipes | options))
        return self.processes[-1]

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"timeout after {TIMEOUT_SECONDS} s"
            time.sleep(0.05)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(TEST_DIRECTORY)
    monkeypatch.setenv("PYTHONPATH", str(TEST_DIRECTORY), prepend=os.pathsep)
    monkeypatch.setenv("TOY_DIRECTORY", str(tmp_path))
    workspace = Workspace(tmp_path)
    yield workspace
    for process in workspace.processes:
        process.kill()
        process.communicate()


@pytest.fixture
def inline_workers(monkeypatch):
    """Run the cells of `mtamcr benchmark` in this process, which saves starting a worker."""
    from concurrent.futures import Future

    from mtamcr_bench.benchmark import measuring, workers
    from mtamcr_bench.benchmark.versions import SourceHasher

    def submit(self, function, *args):
        future = Future()
        future.set_result(function(*args))
        return future

    monkeypatch.setattr(workers.LocalWorkers, "submit", submit)
    monkeypatch.setattr(workers.LocalWorkers, "close", lambda self: None)
    monkeypatch.setattr(measuring, "_limit_to_one_thread", lambda: None)
    monkeypatch.setattr(measuring, "_LOADED_SOURCES", SourceHasher())

import json
import subprocess

import numpy as np

from mtamcr_bench.benchmark.cells import Record
from mtamcr_env import evaluate
from mtamcr_env.data.directory import save_dataset
from mtamcr_env.random_agent import RandomAgent


def test_a_cluster_finishes_the_grid_though_a_worker_is_killed(workspace, demo, monkeypatch):
    quiet = {"stdout": subprocess.DEVNULL}
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler_file = workspace.directory / "scheduler.json"
    workspace.start_process(
        "distributed.cli.dask_scheduler", *loopback, "--port", 0, "--scheduler-file", scheduler_file, **quiet
    )
    workspace.wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
    address = json.loads(scheduler_file.read_text())["address"]
    save_dataset(demo, workspace.directory / "shop")
    extra_arguments = ["--seeds", 0, 1, "--datasets", workspace.directory / "shop", "--cluster", address]
    command = workspace.start_process(
        "mtamcr_bench", *workspace.make_arguments("BlockingAgent RaisingAgent", *extra_arguments)
    )
    assert "Running 8" in command.stdout.readline() and "Waiting for a worker" in command.stdout.readline()
    (workspace.directory / "shop").rename(workspace.directory / "moved")  # the workers never see it on a disk

    for library in ("NUMBA", "OPENBLAS"):
        monkeypatch.setenv(f"{library}_NUM_THREADS", "2")
    options = [address, *loopback, "--nthreads", 1, "--no-nanny", "--local-directory", workspace.directory / "scratch"]
    workers = [workspace.start_process("distributed.cli.dask_worker", *options, **quiet) for _ in "ab"]
    workspace.wait_until(
        lambda: {pid for _, pid in workspace.read_events("waiting")} == {worker.pid for worker in workers}
    )
    workers[0].kill()
    workers[0].wait()
    workspace.set_flag("go")
    output = command.communicate(timeout=120)[0]

    assert command.returncode == 1 and "4 run, 0 already finished, 4 failed" in output and "failure" in output
    assert [pid for _, pid in workspace.read_events("fit")] == [workers[1].pid] * 4
    for record in map(Record.open, workspace.list_cells()):
        assert record.facts["threads"] == 1
        direct = evaluate(RandomAgent(record.cell.job.seed), demo, episodes=60)
        assert np.array_equal(record.results.turns, direct.turns)


def test_a_bad_address_is_explained(workspace, cli):
    code, _, error = cli(*workspace.make_arguments("Toy", "--cluster", "nonsense://"))
    assert code == 1 and "No Dask scheduler answers" in error

import json
import os
import signal
from dataclasses import replace

import gymnasium
import numpy as np
import psutil
import pytest

from mtamcr_bench.benchmark.cells import Record
from mtamcr_bench.benchmark.measuring import measure_cell
from mtamcr_bench.benchmark.planning import create_plan
from mtamcr_bench.benchmark.running import Benchmark
from mtamcr_bench.benchmark.workers import LocalWorkers
from mtamcr_bench.jobs import Job
from mtamcr_env import MtamcrError, evaluate
from mtamcr_env.random_agent import RandomAgent


def measure_job(job, demo):
    return measure_cell(create_plan([job], conversations=60).cells[0], demo)


def test_cells_hold_what_a_direct_evaluation_gives_and_run_once(workspace, cli, demo):
    command = workspace.make_arguments(
        "Toy", "--seeds", 0, 1, "--simulated-user", "truthful", "wrong:0.2", "--workers", 1
    )
    assert cli(*command)[0] == 0 and len(workspace.list_cells()) == 4
    for path in workspace.list_cells():
        record = Record.open(path)
        job = record.cell.job
        direct = evaluate(RandomAgent(job.seed), demo, episodes=60, rules=job.rules, simulated_user=job.simulated_user)
        assert np.array_equal(record.results.turns, direct.turns) and np.array_equal(record.results.rank, direct.rank)
        assert record.results.play == direct.play and record.cell.fingerprint == demo.fingerprint
        assert record.facts == {"updates": 7, "threads": 1} and record.cell.settings == {"shift": 0}
        assert record.curves[1] == {"episodes": 10_000, "split": "valid", "at": 9.5, "loss": None}
        assert record.cost["evaluation_cpu_seconds"] > 0 and record.cost["peak_megabytes"] > 20
        assert bool(record.transcripts) == (job.simulated_user == "truthful")
        assert str(workspace.directory) not in path.read_text()
    assert len({pid for _, pid in workspace.read_events()}) == 1
    code, out, _ = cli(*command)
    assert code == 0 and "0 run, 4 already finished" in out and len(workspace.read_events()) == 4
    assert cli(*command, "--seeds", 2, "--dry-run")[1].count("to run") == 2


def test_failed_cells_are_reported_and_tried_again(workspace, cli):
    command = workspace.make_arguments("RaisingAgent CrashingAgent Toy", "--workers", 1)
    code, out, error = cli(*command)
    assert code == 1 and len(workspace.list_cells()) == 1
    assert "RuntimeError: simulated \\x1b[31mfailure" in out and "exit code -9" in out and "\x1b" not in out + error
    assert "in fit" in next(workspace.output_directory.glob(".work/*raising*.log")).read_text()
    workspace.set_flag("fixed")
    code, out, _ = cli(*command)
    assert code == 0 and "2 run, 1 already finished" in out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fingerprint": "0"}, "from other data"),
        ({"settings": {"shift": 9}}, "shift was 9, is 0"),
        ({"turns": "AAAA"}, "is damaged"),
        ({"format": 99}, "Upgrade mtamcr"),
    ],
)
def test_a_file_that_does_not_fit_is_neither_used_nor_replaced(workspace, cli, demo, change, message):
    measure_job(Job("toy_agents:Toy"), demo).save(workspace.output_directory)
    [path] = workspace.list_cells()
    path.write_text(text := json.dumps(json.loads(path.read_text()) | change))
    code, out, _ = cli(*workspace.make_arguments("Toy"))
    assert code == 1 and message in out and path.read_text() == text


def test_ctrl_c_loses_only_the_running_cell(workspace):
    # Tests started in the background ignore Ctrl-C, and the command would inherit that.
    terminal_options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    command = workspace.start_process(
        "mtamcr_bench", *workspace.make_arguments("Toy BlockingAgent", "--workers", 1), **terminal_options
    )
    workspace.wait_until(lambda: workspace.read_events("waiting"))
    os.killpg(command.pid, signal.SIGINT)
    output = command.communicate(timeout=60)[0]
    assert command.returncode == 130 and "Repeat the command" in output and "Traceback" not in output
    assert len(workspace.list_cells()) == 1 and not psutil.pid_exists(workspace.read_events("waiting")[0][1])


def test_two_commands_share_a_directory_and_do_each_cell_once(workspace):
    commands = [
        workspace.start_process(
            "mtamcr_bench", *workspace.make_arguments("BlockingAgent", "--seeds", 0, 1, 2, "--workers", 1)
        )
        for _ in range(2)
    ]
    workspace.wait_until(lambda: len(workspace.read_events("waiting")) == 2)
    workspace.set_flag("go")
    assert [command.wait(180) for command in commands] == [0, 0]
    assert (
        sorted(event for event, _ in workspace.read_events("fit")) == ["fit-0", "fit-1", "fit-2"]
        and len(workspace.list_cells()) == 3
    )


def test_workers_begin_on_different_pretraining(workspace, inline_workers):
    jobs = [Job("toy_agents:Toy", seed=seed, settings={"shift": shift}) for seed in (0, 1) for shift in (0, 1)]
    assert (
        Benchmark(create_plan(jobs, conversations=5), workspace.output_directory)
        .run(lambda cell_count: LocalWorkers(2))
        .run_count
        == 4
    )
    assert [event for event, _ in workspace.read_events()] == ["fit-0", "fit-1", "fit-0", "fit-1"]


def test_a_worker_with_other_defaults_refuses(workspace, demo):
    [cell] = create_plan([Job("toy_agents:Toy")]).cells
    with pytest.raises(ValueError, match="other defaults"):
        measure_cell(replace(cell, settings={"shift": 3}), demo)


def test_transcripts_match_the_evaluated_conversations(workspace, demo):
    record = measure_job(Job("toy_agents:Toy"), demo)
    items = list(demo.names.items)
    attributes = list(demo.names.attributes)
    assert len(record.transcripts) == 5
    for transcript, turns, rank in zip(record.transcripts, record.results.turns, record.results.rank, strict=False):
        assert (len(transcript["turns"]), transcript["rank"]) == (turns, rank)
        target_attributes = {
            attributes[attribute] for attribute in demo.catalogue.attributes_of(items.index(transcript["target"]))
        }
        assert len(transcript["opening"]) == 1 and transcript["opening"][0] in target_attributes
        assert not rank or transcript["turns"][-1]["choices"][rank - 1] == transcript["target"]
        for turn in transcript["turns"]:
            names = attributes if turn["option"] == "ask" else items
            assert turn["predicted"] == [names.index(choice) % 100 / 100 for choice in turn["choices"]]
            assert turn["option"] != "ask" or turn["accepted"] == [
                choice in target_attributes for choice in turn["choices"]
            ]


def test_a_plain_class_is_fitted(workspace, cli, demo, inline_workers):
    assert cli(*workspace.make_arguments("plain_agents:UnstorableAgent", "--episodes", 500, "--seeds", 2))[0] == 0
    [record] = map(Record.open, workspace.list_cells())
    assert np.array_equal(record.results.turns, evaluate(RandomAgent(502), demo, episodes=60).turns)
    assert record.curves[0] == {"episodes": 5, "loss": 0.1}


def test_a_label_renames_a_finished_cell_without_running_it(workspace, cli, inline_workers):
    command = workspace.make_arguments("Toy")
    for extra_arguments, expected in [
        (["--label", "First"], "First"),
        (["--label", "Second"], "Second"),
        ([], "Second"),
    ]:
        assert cli(*command, *extra_arguments)[0] == 0
        assert [Record.open(path).cell.label for path in workspace.list_cells()] == [expected]
    assert len(workspace.read_events("fit")) == 1


def test_bins_count_the_history_split(workspace, demo):
    measure_job(Job("toy_agents:Toy"), demo).save(workspace.output_directory)
    bins = Record.open(workspace.list_cells()[0]).bins
    history = demo.splits["history"].tolist()
    env = gymnasium.make("MTAMCR-Demo-v0", split="test")
    for index in range(20):
        env.reset(seed=None if index else 0)
        user = int(env.unwrapped.get_conversations().user[0])
        terminated = False
        while not terminated:
            _, _, terminated, _, info = env.step(int(np.flatnonzero(env.unwrapped.action_masks())[0]))
        counts = {
            "popularity": sum(item == info["target"] for _, item in history),
            "history_length": sum(other == user for other, _ in history),
        }
        for name, count in counts.items():
            assert bins[name][index] == sum(count >= bound for bound in (1, 4, 16, 64, 256))


def test_stored_cells_pair_only_on_the_same_conversations(workspace, cli, demo, inline_workers):
    for split in ("test", "valid"):
        assert cli(*workspace.make_arguments("Toy", "--split", split))[0] == 0
    results = {record.cell.split: record.results for record in map(Record.open, workspace.list_cells())}
    assert results["test"].minus(evaluate(RandomAgent(0), demo, episodes=60)) == (0, 0, 0)
    with pytest.raises(MtamcrError, match="same conversations"):
        results["test"].minus(results["valid"])


def test_anonymous_hides_the_user_from_the_agent(workspace, cli, inline_workers):
    name = "plain_agents:MembersOnlyAgent"
    assert cli(*workspace.make_arguments(name, "--anonymous", "false", "--simulated-user", "abandon:300"))[0] == 0
    assert cli(*workspace.make_arguments(name, "--anonymous", "--simulated-user", "abandon:300"))[0] == 0
    records = map(Record.open, workspace.list_cells())
    assert {record.cell.job.anonymous: record.results.sr > 0.5 for record in records} == {False: True, True: False}
    output = cli("evaluate", name, "--dataset", "demo", "--episodes", 20, "--anonymous", "--json")[1]
    assert json.loads(output)["sr"] == 0 and json.loads(output)["usage"] == {"requests": 3}

"""`mtamcr serve`, `mtamcr chat` and `mtamcr finder`, on stored runs and real processes."""

import io
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from mtamcr_bench import Job, train
from mtamcr_bench.chat.deployment import KEPT_VERSIONS, Deployment
from mtamcr_env.importing import import_dataset

RELEASE = Path(__file__).parents[1] / "golden" / "release-0.1.0"
MUGS = "sku,name,colour\n1,Tin Mug,red\n2,Clay Mug,blue\n3,Oak Mug,red\n"


@pytest.fixture
def start_process():
    """Run a serving command, and return its process and URL."""
    processes = []

    def start(*args):
        command = [sys.executable, "-m", "mtamcr_bench", *map(str, args), "--port", "0"]
        process = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
        processes.append(process)
        return process, next(line for line in process.stdout if line.startswith("Chat at")).split()[2]

    yield start
    for process in processes:
        process.stdout.close()
        if process.poll() is None:
            process.terminate()
        process.wait()


@pytest.fixture
def mug_run(tmp_path):
    (tmp_path / "items.csv").write_text(MUGS)
    import_dataset(items=tmp_path / "items.csv", out=tmp_path / "data")
    return train(Job("planner", str(tmp_path / "data")), tmp_path / "run", device="cpu").directory


def test_kill_under_load_loses_no_answer(gear, tmp_path, start_process, connect, wait_until):
    gear.to_csv(tmp_path / "gear.csv", index=False)
    process, url = start_process("serve", tmp_path / "gear.csv", "--out", tmp_path / "finder", "--workers", 2)
    client = connect(url)
    acknowledged = {}

    def converse():
        with suppress(httpx.TransportError):
            while True:
                view = client.start(by_type=True).raise_for_status().json()
                while acknowledged.update({view["id"]: view}) or view["turn"] < 3:
                    view = client.post_step(view).raise_for_status().json()

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(converse) for _ in range(8)]
        try:
            wait_until(lambda: len(acknowledged) > 40)
            count = len(acknowledged)
            metrics = client.get("../metrics").text
        finally:
            for member in [*process.children(), process]:
                member.send_signal(signal.SIGKILL)
    assert [future.exception() for future in futures] == [None] * 8
    started = next(line for line in metrics.splitlines() if "_count" in line and 'status="201"' in line)
    assert float(started.split()[-1]) >= count - 8  # summed over both workers

    process, url = start_process("chat", tmp_path / "finder", "--web")
    client = connect(url)
    for view in acknowledged.values():
        stored = client.fetch(view).json()
        assert stored == view or (stored["turn"], stored["history"][:-1]) == (view["turn"] + 1, view["history"])
    process.send_signal(signal.SIGINT)
    assert process.wait(60) in (0, 130)


def test_update_while_serving(cli, mug_run, serve, connect, wait_until, tmp_path):
    deployment = Deployment(mug_run)
    client = connect(serve(deployment.load_host(), reload_host=deployment.reload_host))
    original_files = {path.name: path.read_bytes() for path in mug_run.iterdir()}
    listed = client.start(text="red").json()
    yes_no = client.start("red").json()
    oak = listed["items"][1]
    # Every item id and attribute id changes, and Tin Mug is gone.
    (tmp_path / "new.csv").write_text(
        "sku,name,colour\n00,Fir Mug,amber\n01,Elm Mug,blue\n02,Ash Mug,red\n3,Oak Mug,red\n"
    )
    assert cli("finder", "update", mug_run, "--items", tmp_path / "new.csv")[0] == 0
    wait_until(lambda: client.fetch(listed).raise_for_status() and client.get("about").json()["items"] == 4)
    assert client.get("../health").json()["version"] == deployment.read_manifest().version
    assert [item["name"] for item in client.fetch(listed).json()["items"]] == ["Oak Mug"]
    assert client.post_step(listed, accepted=[oak["id"]]).json()["found"]["name"] == "Oak Mug"
    assert [item["name"] for item in client.post_step(yes_no).json()["items"]] == ["Ash Mug"]
    assert {name: (mug_run / name).read_bytes() for name in original_files} == original_files

    published = deployment.read_manifest()
    (tmp_path / "new.csv").write_text("")
    assert cli("finder", "update", mug_run)[0] == 1
    assert deployment.read_manifest() == published
    for number in range(KEPT_VERSIONS + 1):
        (tmp_path / "new.csv").write_text(MUGS.replace("Tin", f"Tin{number}"))
        assert cli("finder", "update", mug_run)[0] == 0
    assert len(list((mug_run / "service" / "versions").iterdir())) == KEPT_VERSIONS
    assert deployment.load_host().dataset.names.items[0] == f"Tin{KEPT_VERSIONS} Mug"


def test_chat_follows_overwritten_dataset(cli, mug_run, tmp_path, monkeypatch):
    for name in ("Ash", "Elm"):
        (tmp_path / "items.csv").write_text(f"{MUGS}4,{name} Mug,blue\n")
        import_dataset(items=tmp_path / "items.csv", out=tmp_path / "data", overwrite=True)
        monkeypatch.setattr("sys.stdin", io.StringIO("blue\n2\n"))
        assert f"Found in turn 1: {name} Mug [4]" in cli("chat", mug_run)[1]


def test_command_errors(cli, mug_run, tmp_path):
    for args, message in [
        (["chat", mug_run, "--user", "nobody"], "no user"),
        (["chat", mug_run, "--web", "--port", 0, "--workers", 0], "workers"),
        (["chat", mug_run, "--web", "--port", 0, "--workers", 2, "--database", "sqlite://"], "in-memory"),
        (["serve", tmp_path / "items.csv", "--port", 0, "--out", tmp_path / "data"], "--out"),
        (["finder", "update", mug_run, "--ignore", "colour"], "--items"),
        (["finder", "report", mug_run, "--refit"], "nothing to fit"),
        (["finder", "report", tmp_path / "absent"], "not a run"),
    ]:
        code, _, error = cli(*args)
        assert (code, message in error) == (1, True), error
    assert not (tmp_path / "absent").exists()


def test_report_and_refit(cli, gear, tmp_path, serve, connect, wait_until):
    gear.to_csv(tmp_path / "gear.csv", index=False)
    deployment = Deployment(tmp_path / "finder")
    deployment.update_from_export({"items": tmp_path / "gear.csv"})
    client = connect(serve(deployment.load_host(), database=deployment.resolve_database_url()))

    def get_first_type():
        return client.start(by_type=True).json()["questions"][0]["type"]

    skipped_type = get_first_type()
    for number in range(20):
        view = client.start(text="zorbing").json()
        if number < 15:
            view = client.post_step(view, skipped=[question["id"] for question in view["questions"]]).json()
            view = client.post_step(view, accepted=[view["questions"][0]["id"]]).json()
            client.post_step(view, "choose", key=view["leaders"][0]["item"]["key"])
        else:
            client.post_step(view, "close")
    output = cli("finder", "report", deployment.directory, "--json")[1]
    report = json.loads(output.splitlines()[-1])
    assert report["outcomes"] == {"found": 15, "abandoned": 5, "out_of_turns": 0, "out_of_items": 0, "open": 1}
    assert report["questions"][skipped_type] == {"shown": 20, "skipped": 15, "abandoned": 5}
    assert (report["mean_turns_to_find"], report["unmatched"]) == (2, {"zorbing": 20})
    output = cli("finder", "report", deployment.directory, "--refit")[1]
    assert [skipped_type, "20", "75%", "25%"] in [line.split() for line in output.splitlines()]
    wait_until(lambda: get_first_type() != skipped_type)


@pytest.mark.parametrize("name", ["planner", "cochpl"])
def test_release_run_serves(name, serve, connect):
    dataset = json.loads((RELEASE / "runs" / name / "run.json").read_text())["job"]["dataset"]
    host = Deployment(RELEASE / "runs" / name, None if dataset == "demo" else str(RELEASE / "shop")).load_host()
    client = connect(serve(host))
    target = int(host.dataset.splits["test"][0, 1])
    attributes = host.dataset.catalogue.attributes_of(target).tolist()
    for by_type in (False, True):
        view = client.start(*attributes[:3], by_type=by_type).json()
        while view["state"] in ("ask", "recommend"):
            accepted = [question["id"] for question in view["questions"] if question["id"] in attributes]
            view = client.post_step(
                view, accepted=accepted + [target] * (target in [i["id"] for i in view["items"]])
            ).json()
        assert view["found"]["id"] == target

"""Conversations in SQLite and in a real PostgreSQL server."""

import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mtamcr_bench.chat.store import IDLE_TIMEOUT, METADATA, Store
from mtamcr_env import MtamcrError

INITDB = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)


class PostgresServer:
    """A private cluster in `directory`, which listens only on a Unix socket there."""

    def __init__(self, directory):
        self.directory = directory
        self.url = f"postgresql://postgres@/postgres?host={directory}"
        self.user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if self.user:
            shutil.chown(directory, self.user)
        self.run_program("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale")

    def run_program(self, name, *args):
        command = [Path(INITDB).resolve().with_name(name), "-D", "data", *args]
        subprocess.run(command, user=self.user, cwd=self.directory, check=True, capture_output=True)

    def start(self):
        self.run_program("pg_ctl", "-l", "log", "-o", f"-k {self.directory} -c listen_addresses=", "start")

    def stop(self):
        self.run_program("pg_ctl", "-m", "fast", "stop")


@pytest.fixture(scope="module")
def postgres():
    if not INITDB:
        pytest.skip("PostgreSQL is not installed")
    pytest.importorskip("psycopg")
    with tempfile.TemporaryDirectory() as directory:
        server = PostgresServer(directory)
        server.start()
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    url = f"sqlite:///{tmp_path}/test.sqlite" if request.param == "sqlite" else request.getfixturevalue("postgres").url
    store = Store(url)
    METADATA.drop_all(store.engine)
    store.close()
    return url


def test_two_servers_continue_each_other(make_host, gear, serve, connect, database, wait_until):
    clients = [connect(serve(make_host(gear, max_items=5), database=database, api_key="key"), "key") for _ in range(2)]
    view = clients[0].start(text="tent \x00").json()
    while view["state"] == "ask":
        clients.reverse()
        assert clients[0].fetch(view).json() == view
        view = clients[0].post_step(view, accepted=[view["questions"][0]["id"]]).json()
    assert view["turn"] > 0
    first, second, *_ = view["items"]
    clients[0].patch("availability", json={"unavailable": [first["key"]]})
    wait_until(lambda: clients[1].fetch(view).json()["items"][0] == second)
    assert clients[1].post_step(view, accepted=[second["id"]]).json()["found"] == second
    assert clients[0].get("conversations/%00").status_code == 404


def test_concurrent_writes(make_host, gear, serve, connect, database):
    clients = [
        connect(serve(make_host(gear, max_items=5), database=database, api_key="key"), "key") for _ in range(2)
    ] * 4
    view = clients[0].start(by_type=True).json()
    keys = [f"p{number}" for number in range(len(clients))]
    with ThreadPoolExecutor(len(clients)) as pool:
        statuses = sorted(pool.map(lambda client: client.post_step(view).status_code, clients))
        list(pool.map(lambda client, key: client.patch("availability", json={"unavailable": [key]}), clients, keys))
    assert statuses == [200] + [409] * 7
    assert clients[0].fetch(view).json()["turn"] == 1
    assert sorted(clients[1].get("availability").json()["unavailable"]) == keys


def test_expiry_capacity_and_retention(shop, database):
    now = 0
    store = Store(database, lambda: now)

    def insert():
        return store.insert_conversation(transcript, "ask", "version", limit=2)

    transcript = shop.start(None, ["blue"]).transcript
    used = insert()
    idle = insert()
    assert insert() is None
    now = IDLE_TIMEOUT
    store.touch_conversation(used)
    now += 1
    assert store.read_conversation(used).transcript == transcript
    assert store.read_conversation(idle) is None
    assert insert()
    assert sorted(logged.outcome for logged in store.iterate_conversations(2)) == ["abandoned", "open", "open"]
    now = 86_400 + 1
    assert store.delete_old_conversations(retention_days=1) == 1
    assert len(list(store.iterate_conversations())) == 2
    store.close()


def test_server_applies_retention(shop, serve, database, wait_until):
    store = Store(database, lambda: 0)
    store.insert_conversation(shop.start(None, []).transcript, "ask", "version", limit=1)
    serve(shop, database=database)
    wait_until(lambda: not list(store.iterate_conversations()))
    store.close()


def test_database_outage(shop, serve, connect, postgres):
    client = connect(serve(shop, database=postgres.url))
    view = client.start("blue").json()
    postgres.stop()
    try:
        statuses = [client.get("../health").status_code, client.post_step(view).status_code]
        assert (statuses, client.get("../metrics").status_code) == ([503, 503], 200)
    finally:
        postgres.start()
    assert client.post_step(view).json()["turn"] == 1


def test_invalid_database(tmp_path):
    unreachable = f"postgresql://user:hunter2@/name?host={tmp_path}"
    for url in ("file.sqlite", "mysql://user:hunter2@/name", f"sqlite:///{tmp_path}/absent/x", unreachable):
        with pytest.raises(MtamcrError, match="database") as error:
            Store(url)
        assert "hunter2" not in str(error.value)


def test_newer_format_is_refused(tmp_path):
    url = f"sqlite:///{tmp_path}/test.sqlite"
    Store(url).update_setting("format", lambda stored: stored + 1)
    with pytest.raises(MtamcrError, match="format 2"):
        Store(url)

import json
import os
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from mtamcr_env import MtamcrError, load_dataset
from mtamcr_env.data import benchmarks, download
from mtamcr_env.data.directory import open_dataset
from mtamcr_env.data.summary import get_counts
from mtamcr_env.data.target_sets import load_second_targets

PUBLISHED = {
    "lastfm": [1801, 7432, 8438, 94446, 33, 52910, 8895, 2996, 11892],
    "yelp": [27675, 70311, 590, 477012, 29, 179813, 21044, 10462, 211319],
    "book": [30291, 17739, 988, 88362, 32, 336967, 39562, 19618, 81157],
    "movielens": [20892, 16482, 1498, 308441, 24, 135299, 15822, 8089, 31171],
}
STAND_IN = {
    "train.json": json.dumps({"0": [0, 1], "1": [2]}).encode(),
    "valid.json": json.dumps({"0": [2], "1": [0]}).encode(),
    "test.json": json.dumps({"1": [1]}).encode(),
    "attribute_items.txt": pickle.dumps({0: {0, 1}, 1: {1, 2}}),
    "taxonomy.json": json.dumps({"food": [0, 1]}).encode(),
    "attribute_ids.json": json.dumps({"tea": 1, "pizza": 0}).encode(),
}


@pytest.mark.parametrize("name", [*(pytest.param(name, marks=pytest.mark.real_data) for name in PUBLISHED), "demo"])
def test_counts_and_disjoint_splits(name):
    dataset = load_dataset(name)
    if name in PUBLISHED:
        assert list(get_counts(dataset).values()) == PUBLISHED[name]
    pairs = np.vstack(list(dataset.splits.values())) @ np.array([2**32, 1])
    assert len(np.unique(pairs)) == len(pairs)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A mirror of tiny files in yelp-full's formats, and an empty cache."""
    directory = tmp_path / "a mirror"
    directory.mkdir()
    sources = {}
    for name, content in STAND_IN.items():
        (directory / name).write_bytes(content)
        sources[name.split(".")[0]] = {"path": name, "blob": download.compute_blob_hash(content)}
    monkeypatch.setitem(download.SOURCES, "yelp-full", sources)
    monkeypatch.setenv("MTAMCR_MIRROR", str(directory))
    monkeypatch.setenv("MTAMCR_HOME", str(tmp_path / "home"))
    return directory


@pytest.fixture
def server(mirror, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.path)
            if statuses := self.server.statuses.get(self.path):
                self.send_response(statuses.pop())
                self.send_header("Retry-After", "0")
                self.end_headers()
                return
            content = STAND_IN[self.path[1:]]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: self.server.cut_at])

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.cut_at = None
        running.requests = []
        running.statuses = {}
        monkeypatch.setattr(download, "BACKOFF_SECONDS", 0)
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MTAMCR_MIRROR", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield running
        running.shutdown()


def test_the_blob_hash_is_gits():
    assert download.compute_blob_hash(b"") == "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


def test_yelp_full_from_a_directory(mirror):
    dataset = load_dataset("yelp-full")
    splits = {name: pairs.tolist() for name, pairs in dataset.splits.items()}
    assert splits == {"history": [[0, 0], [0, 1], [1, 2]], "train": [[1, 0]], "valid": [[0, 2]], "test": [[1, 1]]}
    assert dataset.catalogue.edges.tolist() == [[0, 0], [1, 0], [1, 1], [2, 1]]
    assert dataset.names.attributes == ["pizza", "tea"]


def test_a_cut_off_download_leaves_no_cache(server, tmp_path):
    server.cut_at = 5
    with pytest.raises(MtamcrError, match=r"IncompleteRead.*try again"):
        load_dataset("yelp-full")
    assert not list((tmp_path / "home").rglob("*.npz"))
    server.cut_at = None
    assert load_dataset("yelp-full").n_items == 3


def test_rate_limits_and_server_errors_are_retried(server):
    server.statuses["/test.json"] = [429, 503]
    assert load_dataset("yelp-full").n_items == 3
    assert server.requests.count("/test.json") == 3


def test_finished_files_are_not_downloaded_again(server, tmp_path):
    server.statuses["/test.json"] = [429] * (download.RETRY_COUNT + 1)
    with pytest.raises(MtamcrError, match="429"):
        load_dataset("yelp-full")
    assert load_dataset("yelp-full").n_items == 3
    assert server.requests.count("/train.json") == 1
    assert not list((tmp_path / "home/downloads").iterdir())


def test_second_targets_are_downloaded_on_demand(mirror, monkeypatch):
    content = pickle.dumps({"1": [[1, 2]]})
    source = {"path": "sets.pkl", "blob": download.compute_blob_hash(content)}
    monkeypatch.setitem(download.SOURCES, "yelp-full-target-sets", {"sets": source})
    dataset = load_dataset("yelp-full")
    assert load_second_targets(dataset.without_test()) is None
    assert load_second_targets(load_dataset("demo")) is None
    (mirror / "sets.pkl").write_bytes(content)
    assert load_second_targets(dataset).tolist() == [2]
    (mirror / "sets.pkl").unlink()
    assert load_second_targets(dataset).tolist() == [2]


@pytest.mark.real_data
@pytest.mark.parametrize(("name", "single_count"), [("lastfm", 2812), ("book", 8207)])
def test_published_second_targets(name, single_count):
    dataset = load_dataset(name)
    second_targets = load_second_targets(dataset)
    users, items = dataset.splits["test"].T
    assert np.count_nonzero(second_targets == items) == single_count
    assert set(zip(users, second_targets, strict=True)) <= set(zip(users, items, strict=True))


@pytest.mark.real_data
def test_ml100k():
    dataset = load_dataset("ml-100k")
    names = dataset.names
    assert names.types == ["actor", "decade", "director", "genre"]
    assert len(set(names.items)) == dataset.n_items == 1679
    assert sum(map(len, dataset.splits.values())) == pytest.approx(55_300, abs=100)
    assert dataset.catalogue.matrix.sum(axis=0).min() == 5
    toy_story = {names.attributes[index] for index in dataset.catalogue.attributes_of(names.item_keys.index("1"))}
    assert {"actor: Tom Hanks", "decade: 1990s", "genre: Animation"} <= toy_story


def test_a_wrong_hash_and_a_missing_file_say_what_to_do(mirror, tmp_path):
    (mirror / "test.json").write_text("{}")
    with pytest.raises(MtamcrError, match=r"wrong hash.*MTAMCR_MIRROR"):
        load_dataset("yelp-full")
    (mirror / "test.json").unlink()
    with pytest.raises(MtamcrError, match=r"Could not fetch.*MTAMCR_MIRROR"):
        load_dataset("yelp-full")
    assert not (tmp_path / "home/datasets/yelp-full").exists()


def test_a_damaged_or_newer_cache_is_refused(mirror, tmp_path):
    load_dataset("yelp-full")
    directory = tmp_path / "home/datasets/yelp-full"
    (directory / "arrays.npz").write_bytes((directory / "arrays.npz").read_bytes()[:-40])
    with pytest.raises(MtamcrError, match="damaged"):
        open_dataset(directory)
    (directory / "dataset.json").write_text('{"format": 99}')
    with pytest.raises(MtamcrError, match="Upgrade"):
        open_dataset(directory)


def test_a_pickle_may_name_no_function():
    with pytest.raises(pickle.UnpicklingError):
        benchmarks.parse_source_file("file.pkl", pickle.dumps(len))


def test_two_processes_start_on_an_empty_cache(mirror):
    code = (
        "from mtamcr_env.data import download, loading;"
        f"download.SOURCES['yelp-full'] = {download.SOURCES['yelp-full']!r};"
        "print(loading.load_dataset('yelp-full').fingerprint)"
    )
    processes = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, env=os.environ) for _ in "ab"]
    assert {process.communicate()[0].decode().strip() for process in processes} == {
        load_dataset("yelp-full").fingerprint
    }


def test_the_data_commands(cli):
    assert "movielens" in cli("data", "list")[1]
    assert json.loads(cli("data", "show", "demo", "--json")[1])["items"] == 2000
    code, _, error = cli("data", "show", "LastFM")
    assert code == 1
    assert "Did you mean 'lastfm'" in error

import errno
import subprocess
import sys
from pathlib import Path

import pytest

from mtamcr_env import MtamcrError, storage


def write_directory(path, text, **options):
    with storage.create_atomic_directory(path, **options) as staging:
        (staging / "data.bin").write_text(text)
        (staging / "manifest.json").write_text(text)


def read_directory(path):
    return {entry.name: entry.read_text() for entry in path.iterdir()}


def test_an_existing_directory_is_never_renamed_or_removed(tmp_path):
    """A mount point allows neither, and its parent is on another file system."""
    directory = tmp_path / "mount"
    (directory / "lost+found").mkdir(parents=True)
    inode = directory.stat().st_ino
    with storage.create_atomic_directory(directory) as staging:
        assert list(tmp_path.iterdir()) == [directory]
        assert storage.list_entries(directory) == []
        (staging / "data.bin").write_text("new")
    assert directory.stat().st_ino == inode
    assert sorted(entry.name for entry in directory.iterdir()) == ["data.bin", "lost+found"]


def test_a_directory_with_content_is_replaced_only_on_request(tmp_path):
    write_directory(tmp_path / "out", "old")
    with pytest.raises(OSError, match="not empty"):
        write_directory(tmp_path / "out", "new")
    assert read_directory(tmp_path / "out") == {"data.bin": "old", "manifest.json": "old"}
    write_directory(tmp_path / "out", "new", replace=True)
    assert read_directory(tmp_path / "out") == {"data.bin": "new", "manifest.json": "new"}


@pytest.mark.parametrize("failing_call", range(4))
def test_a_failed_replacement_rolls_back(tmp_path, monkeypatch, failing_call):
    write_directory(tmp_path, "old")
    rename = Path.rename
    calls = iter(range(100))

    def rename_or_fail(source, destination):
        if next(calls) == failing_call:
            raise OSError(errno.EIO, "I/O error")
        return rename(source, destination)

    monkeypatch.setattr(Path, "rename", rename_or_fail)
    with pytest.raises(OSError, match="I/O error"):
        write_directory(tmp_path, "new", replace=True)
    assert read_directory(tmp_path) == {"data.bin": "old", "manifest.json": "old"}


def test_staging_paths_of_a_killed_process_are_removed(tmp_path):
    code = (
        "import os, pathlib; from mtamcr_env import storage\n"
        "with storage.create_atomic_directory(pathlib.Path({0!r})), storage.open_atomic(pathlib.Path({1!r})):\n"
        "    os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code.format(str(tmp_path / "out"), str(tmp_path / "file"))], check=True)
    assert len(list(tmp_path.glob(".*.partial"))) == 2
    write_directory(tmp_path / "out", "new")
    storage.write_document(tmp_path / "file", 1, {})
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["file", "out"]


def test_the_staging_path_of_a_running_writer_is_kept(tmp_path):
    with storage.open_atomic(tmp_path / "file") as file:
        file.write(b"last")
        storage.write_document(tmp_path / "file", 1, {})
    assert read_directory(tmp_path) == {"file": "last"}


@pytest.mark.parametrize(
    ("directory", "code", "message"),
    [
        ("home", errno.ENOSPC, r"write \S+home .*disk is full. Set MTAMCR_HOME"),
        ("run", errno.ENOSPC, r"write \S+run .*disk is full. Choose"),
        ("run", errno.EACCES, r"write \S+run \(.*\)\. Choose"),
    ],
)
def test_write_errors_name_the_failing_directory(tmp_path, monkeypatch, directory, code, message):
    monkeypatch.setenv("MTAMCR_HOME", str(tmp_path / "home"))
    with (
        pytest.raises(MtamcrError, match=message),
        storage.report_write_error(tmp_path / "run", "Choose another --out."),
        storage.open_atomic(tmp_path / directory / "file"),
    ):
        raise OSError(code, "failed")

"""Atomic writes of files and directories, and versioned formats that execute nothing when opened."""

import errno
import glob
import json
import os
import shutil
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import platformdirs
from filelock import FileLock

from mtamcr_env.errors import MtamcrError

type Arrays = dict[str, np.ndarray]

# What operating systems and this module leave in a directory that its owner regards as empty.
_IGNORED_ENTRIES = (".DS_Store", "._*", "Thumbs.db", "desktop.ini", "lost+found", ".*.partial", ".*.partial.lock")


def get_cache_home() -> Path:
    """The cache directory: `MTAMCR_HOME`, or the platform's default."""
    return Path(os.environ.get("MTAMCR_HOME") or platformdirs.user_cache_dir("mtamcr")).expanduser()


def list_entries(directory: Path) -> list[Path]:
    """The sorted entries of `directory`, without system metadata such as `.DS_Store` and unfinished writes."""
    return sorted(path for path in directory.iterdir() if not any(map(path.match, _IGNORED_ENTRIES)))


@contextmanager
def _lock_staging_path(staging: Path) -> Iterator[None]:
    """Hold the lock of `staging` and then delete it. Raises `filelock.Timeout` if another writer holds the lock."""
    lock_path = Path(f"{staging}.lock")
    lock = FileLock(lock_path, blocking=False)
    lock.acquire()
    try:
        yield
    finally:
        if staging.is_dir():
            shutil.rmtree(staging, ignore_errors=True)
        else:
            staging.unlink(missing_ok=True)
        lock.release()
        lock_path.unlink(missing_ok=True)


@contextmanager
def _reserve_staging_path(directory: Path, name: str) -> Iterator[Path]:
    """A temporary path in `directory`. Those that killed writers left for `name` are deleted: their locks are free."""
    directory.mkdir(parents=True, exist_ok=True)
    for stale in directory.glob(f".{glob.escape(name)}.{'?' * 32}.partial"):
        with suppress(OSError), _lock_staging_path(stale):
            pass
    staging = directory / f".{name}.{uuid.uuid4().hex}.partial"
    with _lock_staging_path(staging):
        yield staging


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a binary file that replaces `path` only once it is complete and flushed to disk."""
    try:
        with _reserve_staging_path(path.parent, path.name) as staging:
            with staging.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            staging.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write() names no file
            error.filename = str(path)
        raise


@contextmanager
def create_atomic_directory(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield a staging directory whose contents appear at `path` once the block succeeds.

    An absent `path` appears in one rename. An existing directory may be a mount point, a symlink's target or the
    working directory, so it stays and the entries are moved into it, JSON manifests last. It must be empty unless
    `replace` is true.
    """
    path = path.resolve()
    exists = path.exists()
    with _reserve_staging_path(path if exists else path.parent, path.name) as staging:
        staging.mkdir()
        yield staging
        if not exists and not path.exists():
            staging.rename(path)
        elif list_entries(path) and not replace:
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), str(path))
        else:
            _swap_entries(staging, path)


def _swap_entries(staging: Path, directory: Path) -> None:
    """Replace the entries of `directory` by those of `staging`, and roll back on any error."""
    old_entries = sorted(list_entries(directory), key=lambda entry: entry.suffix != ".json")
    new_entries = sorted(staging.iterdir(), key=lambda entry: entry.suffix == ".json")
    # Visible and never cleaned up automatically: after a kill between two renames it holds the only old copy.
    backup = Path(tempfile.mkdtemp(prefix="replaced.", dir=directory)) if old_entries else staging
    moves = [(entry, backup / entry.name) for entry in old_entries]
    moves += [(entry, directory / entry.name) for entry in new_entries]
    completed = []
    try:
        for source, destination in moves:
            source.rename(destination)
            completed.append((source, destination))
    except BaseException:
        for source, destination in reversed(completed):
            destination.rename(source)
        shutil.rmtree(backup, ignore_errors=True)
        raise
    shutil.rmtree(backup, ignore_errors=True)


@contextmanager
def report_write_error(path: Path, remedy: str) -> Iterator[None]:
    """Turn an `OSError` into an `MtamcrError` that names `path` and `remedy`, or the cache if it failed there."""
    try:
        yield
    except OSError as error:
        cache_home = get_cache_home().resolve()
        in_cache = isinstance(error.filename, str) and Path(error.filename).resolve().is_relative_to(cache_home)
        if in_cache and not Path(error.filename).resolve().is_relative_to(path.resolve()):
            path = cache_home
            remedy = "Set MTAMCR_HOME to another cache directory."
        hint = " The disk is full." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise MtamcrError(f"Could not write {path} ({error}).{hint} {remedy}") from error


@contextmanager
def report_corruption(path: Path, remedy: str) -> Iterator[None]:
    """Turn whatever the reader of a damaged file raises into an `MtamcrError` that names `path` and `remedy`."""
    try:
        yield
    except MtamcrError:
        raise
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise MtamcrError(f"{path} is damaged or unreadable ({error}). {remedy}") from error


def write_document(path: Path, version: int, content: Mapping[str, Any], indent: int | None = 1) -> None:
    """Atomically write `content` as JSON, with `version` under the key "format"."""
    with open_atomic(path) as file:
        file.write(json.dumps({"format": version, **content}, indent=indent).encode() + b"\n")


def read_document(path: Path, version: int, remedy: str) -> dict[str, Any]:
    """Read a file of `write_document`, and refuse a format newer than `version`."""
    with report_corruption(path, remedy):
        content = json.loads(path.read_bytes())
        if content["format"] > version:
            raise MtamcrError(
                f"{path} has format {content['format']}, and this release reads up to {version}. "
                "Upgrade mtamcr to open it."
            )
        return content


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Atomically write `arrays` as an `.npz` file, without pickle."""
    with open_atomic(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path, remedy: str) -> Arrays:
    """Read a file of `write_arrays`."""
    with report_corruption(path, remedy), path.open("rb") as file:
        return dict(np.load(file, allow_pickle=False))

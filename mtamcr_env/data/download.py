"""Download the benchmarks' files from their pinned sources, and verify each file's hash before use."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from mtamcr_env import storage
from mtamcr_env.errors import MtamcrError

HOST = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 30
RETRY_COUNT = 4
BACKOFF_SECONDS = 0.5
MAX_RETRY_AFTER_SECONDS = 60

# dataset -> role of the file -> {"path": "<repository>/<commit>/<path>", "blob": its git blob SHA-1}
SOURCES: dict[str, dict[str, dict[str, str]]] = json.loads((files(__package__) / "sources.json").read_bytes())


def compute_blob_hash(content: bytes) -> str:
    """The SHA-1 that git gives a file with this `content`."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _fetch_url(url: str) -> bytes:
    import requests
    from requests.adapters import HTTPAdapter
    from tqdm import tqdm
    from urllib3 import Retry

    retry = Retry(
        total=RETRY_COUNT,
        backoff_factor=BACKOFF_SECONDS,
        status_forcelist=(429, 500, 502, 503, 504),
        retry_after_max=MAX_RETRY_AFTER_SECONDS,
    )
    with requests.Session() as session:
        session.mount(url.partition("://")[0] + "://", HTTPAdapter(max_retries=retry))
        with session.get(url, timeout=TIMEOUT_SECONDS, stream=True) as response:
            response.raise_for_status()
            chunks = response.iter_content(1024)
            return b"".join(tqdm(chunks, desc=url.rpartition("/")[2], unit="kB", leave=False, disable=None))


def _download_file(path: str, blob: str, directory: Path) -> bytes:
    """The verified content of one source file, which is kept in `directory` for a later attempt."""
    saved = directory / blob
    if saved.exists() and compute_blob_hash(content := saved.read_bytes()) == blob:
        return content
    base = os.environ.get("MTAMCR_MIRROR") or HOST
    source: Path | str
    if base.startswith("file:"):
        source = Path.from_uri(base) / path
    else:
        source = f"{base.rstrip('/')}/{quote(path)}" if "://" in base else Path(base).expanduser() / path
    try:
        content = source.read_bytes() if isinstance(source, Path) else _fetch_url(source)
    except OSError as error:
        raise MtamcrError(
            f"Could not fetch {source} ({error}). Check the network and try again, or set MTAMCR_MIRROR to a "
            f"directory or URL that holds {path}. The demo dataset needs no download."
        ) from error
    if compute_blob_hash(content) != blob:
        raise MtamcrError(
            f"{source} has the wrong hash ({compute_blob_hash(content)}, expected {blob}), so it was not used. "
            "Try again, or set MTAMCR_MIRROR to a directory or URL with an intact copy."
        )
    with storage.open_atomic(saved) as file:
        file.write(content)
    return content


def _get_download_directory(name: str) -> Path:
    return storage.get_cache_home() / "downloads" / name


def download_sources(name: str) -> dict[str, bytes]:
    """The content of each file of `SOURCES[name]`, by role. Call it inside `lock_cache_entry`."""
    directory = _get_download_directory(name)
    return {role: _download_file(**source, directory=directory) for role, source in SOURCES[name].items()}


@contextmanager
def lock_cache_entry(name: str, path: Path) -> Iterator[None]:
    """Exclude other processes while `path` is built from `SOURCES[name]`. On success, delete the raw downloads."""
    with storage.report_write_error(path, "Set MTAMCR_HOME to another cache directory."):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            yield
            shutil.rmtree(_get_download_directory(name), ignore_errors=True)

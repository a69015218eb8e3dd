"""Store an import without losing what the output directory held."""

from pathlib import Path

from mtamcr_env import storage
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.data.directory import ARRAYS, FORMAT, MANIFEST, save_dataset
from mtamcr_env.errors import MtamcrError

SOURCE_PREFIX = "Imported from "  # how `Dataset.source` of an imported dataset begins
_REMEDY = "Choose another --out."


def check_output_directory(directory: Path, overwrite: bool) -> bool:
    """Refuse a `directory` that may not be written, and return whether it holds an import to replace."""
    with storage.report_write_error(directory, _REMEDY):
        names = {path.name for path in storage.list_entries(directory)} if directory.is_dir() else None
    if not directory.exists() or names == set():
        return False
    if names != {MANIFEST, ARRAYS}:
        raise MtamcrError(f"{directory} exists, and holds something other than an imported dataset. {_REMEDY}")
    if not overwrite:
        raise MtamcrError(f"{directory} already holds a dataset. Choose another --out, or replace it with --overwrite.")
    if not str(storage.read_document(directory / MANIFEST, FORMAT, _REMEDY).get("source")).startswith(SOURCE_PREFIX):
        raise MtamcrError(f"{directory} holds a dataset that no import made, so it is not replaced. {_REMEDY}")
    return True


def store_dataset(dataset: Dataset, directory: Path, overwrite: bool) -> None:
    with storage.report_write_error(directory, _REMEDY):
        save_dataset(dataset, directory, replace=check_output_directory(directory, overwrite))

"""Find a dataset by name or path, downloading and converting a benchmark on first use."""

from functools import cache
from pathlib import Path

from mtamcr_env.data.benchmarks import ORIGINS, build_benchmark
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.data.demo import build_demo
from mtamcr_env.data.directory import MANIFEST, open_dataset, save_dataset
from mtamcr_env.data.download import lock_cache_entry
from mtamcr_env.errors import MtamcrError, check_name
from mtamcr_env.storage import get_cache_home

BUILT_IN = (*ORIGINS, "demo")
DatasetLike = Dataset | str | Path

_load_demo = cache(build_demo)


def get_cache_directory(name: str) -> Path:
    return get_cache_home() / "datasets" / name


@cache
def _load_benchmark(name: str, directory: Path) -> Dataset:
    if not directory.exists():
        with lock_cache_entry(name, directory):
            if not directory.exists():
                save_dataset(build_benchmark(name), directory)
    return open_dataset(directory, f"Delete {directory} and it will be downloaded again.")


def load_dataset(dataset: DatasetLike) -> Dataset:
    """Load a dataset.

    Args:
        dataset: A name in `BUILT_IN`, the directory of an import, or a `Dataset`, which is returned as it is.
    """
    if isinstance(dataset, Dataset):
        return dataset
    if dataset not in BUILT_IN:
        directory = Path(dataset).expanduser()
        if (directory / MANIFEST).exists():
            return open_dataset(directory)
        if directory.exists():
            raise MtamcrError(f"{directory} is not a dataset: it has no {MANIFEST}. `mtamcr data import` makes one.")
        check_name("dataset", dataset, [*BUILT_IN, "the directory of an import"])
    return _load_demo() if dataset == "demo" else _load_benchmark(str(dataset), get_cache_directory(str(dataset)))

"""Turn the published files of the benchmarks into datasets with four disjoint splits."""

import io
import json
import pickle
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mtamcr_env.data.catalogue import Catalogue
from mtamcr_env.data.dataset import Dataset, Names
from mtamcr_env.data.download import SOURCES, download_sources

ORIGINS = {
    "lastfm": "Last.fm (HetRec 2011)",
    "yelp": "Yelp",
    "yelp-full": "Yelp",
    "book": "Amazon-Book",
    "movielens": "MovieLens",
    "ml-100k": "MovieLens-100K",
}


class _PlainDataUnpickler(pickle.Unpickler):
    """Allows only the three globals that the published pickles use, so that no other code runs."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("builtins", "set"): set,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "scalar"): lambda dtype, raw: np.frombuffer(raw, dtype)[0],
        }
        if (module, name) not in allowed:
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return allowed[module, name]


def parse_source_file(path: str, content: bytes) -> Any:
    return json.loads(content) if path.endswith(".json") else _PlainDataUnpickler(io.BytesIO(content)).load()


def _list_pairs(lists: Mapping[Any, Iterable[int]]) -> np.ndarray:
    rows = sorted({(int(key), int(value)) for key, values in lists.items() for value in values})
    return np.array(rows, np.int64).reshape(-1, 2)


def _hash_pairs(pairs: np.ndarray) -> np.ndarray:
    return (31 * pairs[:, 0] + pairs[:, 1]) % 20


def _build_splits(name: str, published: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], list[str]]:
    test = _list_pairs(published["test"])
    if name in ("lastfm", "yelp-full"):
        history = _list_pairs(published["train"])
        held_out = _list_pairs(published["valid"])
        train = held_out[_hash_pairs(held_out) >= 5]
        valid = held_out[_hash_pairs(held_out) < 5]
        return {"history": history, "train": train, "valid": valid, "test": test}, []
    if name == "yelp":
        known = _list_pairs(published["valid"])
        note = "The published train file is not used; yelp-full has it."
    else:
        known = _list_pairs(published["train"])
        leaked = np.isin(known @ [2**32, 1], test @ [2**32, 1])
        known = known[~leaked]
        note = f"{leaked.sum():,} of {len(test):,} test pairs are in the published train file; removed from it."
    bucket = _hash_pairs(known)
    history = known[bucket >= 3]
    train = known[(bucket == 1) | (bucket == 2)]
    valid = known[bucket == 0]
    return {"history": history, "train": train, "valid": valid, "test": test}, [note]


def _list_real_names(table: Mapping[str, Any]) -> list[str]:
    return [str(table[str(index)]["real_name"][0]) for index in range(len(table))]


def build_benchmark(name: str) -> Dataset:
    """Download and convert the benchmark `name`, a key of `ORIGINS`."""
    if name == "ml-100k":
        from mtamcr_env.data.ml100k import build_ml100k  # imports pandas

        return build_ml100k()
    contents = download_sources(name)
    published = {role: parse_source_file(file["path"], contents[role]) for role, file in SOURCES[name].items()}
    names = Names()
    if "taxonomy" in published:
        edges = _list_pairs(published["attribute_items"])[:, ::-1]
        types = _list_pairs(dict(enumerate(published["taxonomy"].values())))[:, ::-1]
        ids = published["attribute_ids"]
        names = Names(attributes=sorted(ids, key=ids.get), types=list(published["taxonomy"]))
    else:
        edges = _list_pairs(published["item_attributes"])
        types = _list_pairs(published["attribute_types"])
    if "item_names" in published:
        items, attributes = (_list_real_names(published[role]) for role in ("item_names", "attribute_names"))
        names = Names(items=items, attributes=attributes)
    splits, notes = _build_splits(name, published)
    repositories = sorted({"/".join(file["path"].split("/")[:2]) for file in SOURCES[name].values()})
    return Dataset(
        name=name,
        n_users=1 + max(int(pairs[:, 0].max(initial=0)) for pairs in splits.values()),
        catalogue=Catalogue(edges[:, 0].max() + 1, edges[:, 1].max() + 1, edges),
        splits=splits,
        attribute_types=types,
        friends=_list_pairs(published.get("friends", {})),
        names=names,
        source=f"{ORIGINS[name]}, as prepared by the authors of EAR, SCPR and MCMIPL; "
        f"files from the GitHub repositories {', '.join(repositories)}",
        notes=notes,
    )

"""A dataset on disk: the cache of a benchmark, or the result of an import.

Format 2 adds variants, attribute bounds and repeat purchases. A dataset with none of them is written as format 1.
"""

from pathlib import Path
from typing import Any

import numpy as np

from mtamcr_env import storage
from mtamcr_env.data.catalogue import Catalogue, build_incidence_matrix, get_edges
from mtamcr_env.data.dataset import SPLITS, Dataset, Names
from mtamcr_env.data.variants import NumericValues, Variants

FORMAT = 2
MANIFEST = "dataset.json"
ARRAYS = "arrays.npz"
_TEXT_FIELDS = ("keys", "images", "links")


def _encode_variants(variants: Variants, catalogue: Catalogue) -> tuple[dict[str, Any], storage.Arrays]:
    document = {
        "price_unit": variants.price_unit,
        "units": {type_id: numeric.unit for type_id, numeric in variants.numbers.items()},
        **{name: list(getattr(variants, name)) for name in _TEXT_FIELDS},
    }
    arrays = {"variant_items": variants.items, "prices": variants.prices, "available": variants.available}
    if variants.matrix is not catalogue.matrix:
        arrays["variant_edges"] = get_edges(variants.matrix)
    for type_id, numeric in variants.numbers.items():
        arrays |= {f"number_rows_{type_id}": numeric.rows, f"number_values_{type_id}": numeric.values}
    return document, arrays


def _decode_variants(document: dict[str, Any], arrays: storage.Arrays, catalogue: Catalogue) -> Variants:
    matrix = catalogue.matrix
    if "variant_edges" in arrays:
        matrix = build_incidence_matrix(arrays["variant_edges"], (len(arrays["variant_items"]), catalogue.n_attributes))
    numbers = {
        int(type_id): NumericValues(arrays[f"number_rows_{type_id}"], arrays[f"number_values_{type_id}"], tuple(unit))
        for type_id, unit in document["units"].items()
    }
    return Variants(
        items=arrays["variant_items"],
        matrix=matrix,
        prices=arrays["prices"],
        available=arrays["available"],
        price_unit=tuple(document["price_unit"]),
        numbers=numbers,
        **{name: document[name] for name in _TEXT_FIELDS},
    )


def save_dataset(dataset: Dataset, directory: Path, *, replace: bool = False) -> None:
    """Write `dataset` to `directory`, which must be absent or empty unless `replace` is true."""
    arrays = dataset.arrays()
    additions: dict[str, Any] = {}
    if dataset.imported_variants:
        additions["variants"], variant_arrays = _encode_variants(dataset.imported_variants, dataset.catalogue)
        arrays |= variant_arrays
    if additions or dataset.repeat_rate or len(dataset.repeat_counts) or not np.isnan(dataset.attribute_bounds).all():
        additions["repeat_rate"] = dataset.repeat_rate
        arrays |= {"attribute_bounds": dataset.attribute_bounds, "repeat_counts": dataset.repeat_counts}
    manifest = {
        "name": dataset.name,
        "fingerprint": dataset.fingerprint,
        "source": dataset.source,
        "notes": list(dataset.notes),
        "names": {kind: list(names) for kind, names in vars(dataset.names).items()},
        **additions,
    }
    with storage.create_atomic_directory(directory, replace=replace) as staging:
        storage.write_arrays(staging / ARRAYS, arrays)
        storage.write_document(staging / MANIFEST, FORMAT if additions else 1, manifest, indent=None)


def open_dataset(directory: Path, remedy: str = "Import the dataset again.") -> Dataset:
    """Read a directory of `save_dataset`. `remedy` ends the error message if it is damaged."""
    manifest = storage.read_document(directory / MANIFEST, FORMAT, remedy)
    arrays = storage.read_arrays(directory / ARRAYS, remedy)
    with storage.report_corruption(directory, remedy):
        n_users, n_items, n_attributes = arrays["sizes"].tolist()
        catalogue = Catalogue(n_items, n_attributes, arrays["edges"])
        additions: dict[str, Any] = {}
        if manifest["format"] >= 2:
            additions = {name: arrays[name] for name in ("attribute_bounds", "repeat_counts")}
            additions["repeat_rate"] = manifest["repeat_rate"]
        if "variants" in manifest:
            additions["imported_variants"] = _decode_variants(manifest["variants"], arrays, catalogue)
        dataset = Dataset(
            name=manifest["name"],
            n_users=n_users,
            catalogue=catalogue,
            splits={name: arrays[name] for name in SPLITS},
            attribute_types=arrays["attribute_types"],
            friends=arrays["friends"],
            names=Names(**manifest["names"]),
            source=manifest["source"],
            notes=manifest["notes"],
            **additions,
        )
        if dataset.fingerprint != manifest["fingerprint"]:
            raise ValueError(f"{ARRAYS} does not match the fingerprint in {MANIFEST}")
    return dataset

"""Number the attributes, apply the minimum counts, split the pairs, and build the `Dataset`."""

from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mtamcr_env.data.catalogue import Catalogue, build_incidence_matrix
from mtamcr_env.data.dataset import Dataset, Names
from mtamcr_env.data.variants import NumericValues, Variants
from mtamcr_env.errors import MtamcrError
from mtamcr_env.importing.attributes import AttributeType
from mtamcr_env.importing.cells import EncodedStrings, to_string_array
from mtamcr_env.importing.interactions import Log
from mtamcr_env.importing.items import Items
from mtamcr_env.importing.limits import check_limit
from mtamcr_env.importing.options import ImportOptions
from mtamcr_env.importing.report import Report, quote_text
from mtamcr_env.importing.splits import build_uniform_splits, split_pairs


class _Attributes(NamedTuple):
    names: pa.Array  # sorted
    variant_edges: np.ndarray  # (n, 2) rows of (variant, attribute)
    types: np.ndarray  # (n, 2) rows of (attribute, type)
    bounds: np.ndarray  # (len(names), 2)


class _Masks(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    attributes: np.ndarray


def _number_attributes(types: list[AttributeType]) -> _Attributes:
    sizes = [len(attribute_type.names.values) for attribute_type in types]
    all_names = pa.concat_arrays([attribute_type.names.values for attribute_type in types])
    ids, names = EncodedStrings.from_array(all_names).sort_values()
    bounds = np.full((len(names), 2), np.nan)
    edges = []
    for attribute_type, type_ids in zip(types, np.split(ids, np.cumsum(sizes)[:-1]), strict=True):
        edges.append(np.column_stack([attribute_type.variants, type_ids[attribute_type.names.codes]]).astype(np.int32))
        if attribute_type.bounds is not None:
            bounds[type_ids] = attribute_type.bounds
    type_rows = np.column_stack([ids, np.repeat(np.arange(len(types)), sizes)])
    return _Attributes(names, np.concatenate(edges), type_rows[np.argsort(ids, kind="stable")], bounds)


def _mark_used(ids: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(ids, minlength=count) > 0


def _compact_ids(mask: np.ndarray) -> np.ndarray:
    """The new id of each old id that `mask` keeps."""
    return np.cumsum(mask, dtype=np.int32) - 1


def _filter_pairs(pairs: np.ndarray, first_mask: np.ndarray, second_mask: np.ndarray) -> np.ndarray:
    """The pairs whose ids are both kept, with the new ids."""
    pairs = pairs[first_mask[pairs[:, 0]] & second_mask[pairs[:, 1]]]
    return np.column_stack([_compact_ids(first_mask)[pairs[:, 0]], _compact_ids(second_mask)[pairs[:, 1]]])


def _select_ids(
    items: Items, edges: np.ndarray, attribute_count: int, log: Log, options: ImportOptions, report: Report
) -> _Masks:
    pairs = log.pairs
    has_attribute = _mark_used(edges[:, 0], len(items.keys))
    example = quote_text(items.keys[int(has_attribute.argmin())])
    report.count_drop("items with no attribute", np.count_nonzero(~has_attribute), example)
    pair_mask = has_attribute[pairs[:, 1]]
    report.count_drop("interactions with an item that has no attribute", np.count_nonzero(~pair_mask))
    masks = _Masks(
        _mark_used(pairs[pair_mask, 0], len(log.users)), has_attribute, _mark_used(edges[:, 1], attribute_count)
    )
    if options.min_user <= 1 and not options.min_item and options.min_attribute <= 1:
        return masks
    from mtamcr_env.importing.k_core import compute_k_core_masks  # numba takes a second to load

    minimums = (max(options.min_user, 1), options.min_item, max(options.min_attribute, 1))
    core = _Masks(*compute_k_core_masks(pairs, edges, (len(log.users), len(items.keys), attribute_count), minimums))
    core_pair_mask = core.users[pairs[:, 0]] & core.items[pairs[:, 1]]
    reasons = (
        "users with too few interactions",
        "items with too few interactions or only rare attributes",
        "attributes on too few items",
        "interactions of those users and items",
    )
    for reason, before, after in zip(reasons, [*masks, pair_mask], [*core, core_pair_mask], strict=True):
        report.count_drop(reason, np.count_nonzero(before & ~after))
    if not core.items.any() or (len(pairs) and not core_pair_mask.any()):
        raise MtamcrError(
            f"No {'interactions' if core.items.any() else 'items'} remain after filtering with "
            f"min_user={options.min_user}, min_item={options.min_item}, min_attribute={options.min_attribute}."
        )
    return core


def _build_variants(
    items: Items, types: list[AttributeType], attributes: _Attributes, masks: _Masks, catalogue: Catalogue
) -> Variants:
    """`types` are the kept types, in the order of their ids."""
    is_kept = masks.items[items.variant_items]
    matrix = catalogue.matrix
    if is_kept.sum() > catalogue.n_items:
        edges = _filter_pairs(attributes.variant_edges, is_kept, masks.attributes)
        matrix = build_incidence_matrix(edges, (int(is_kept.sum()), catalogue.n_attributes))
    numbers = {}
    for type_id, attribute_type in enumerate(types):
        if attribute_type.numbers is not None:
            entries = np.argsort(attribute_type.variants, kind="stable")
            entries = entries[is_kept[attribute_type.variants[entries]]]
            rows = _compact_ids(is_kept)[attribute_type.variants[entries]]
            numbers[type_id] = NumericValues(rows, attribute_type.numbers[entries], attribute_type.unit)
    return Variants(
        items=_compact_ids(masks.items)[items.variant_items[is_kept]],
        matrix=matrix,
        prices=items.prices[is_kept],
        available=items.available[is_kept],
        price_unit=items.price_unit,
        numbers=numbers,
        **{name: list(compress(texts, is_kept)) for name, texts in items.texts.items()},
    )


def assemble_dataset(
    name: str, source: str, items: Items, log: Log | None, options: ImportOptions, report: Report
) -> Dataset:
    types = sorted(items.types, key=lambda attribute_type: attribute_type.name)
    if not types:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in report.types.items())
        raise MtamcrError(f"No item has an attribute. Add columns such as category, brand or price.{reasons}")
    attributes = _number_attributes(types)
    edges = np.column_stack([items.variant_items[attributes.variant_edges[:, 0]], attributes.variant_edges[:, 1]])
    edges = Catalogue(len(items.keys), len(attributes.names), edges).edges
    log = log or Log(to_string_array([]), np.zeros((0, 2), np.int32), np.zeros(0, np.int32), None)
    masks = _select_ids(items, edges, len(attributes.names), log, options, report)
    check_limit("attributes", masks.attributes.sum(), "The catalogue", "Drop the rare ones with --min-attribute.")
    catalogue = Catalogue(
        masks.items.sum(), masks.attributes.sum(), _filter_pairs(edges, masks.items, masks.attributes)
    )

    repeat_counts = np.zeros((0, 3), np.int32)
    repeat_rate = 0.0
    if len(log.pairs):
        user_names = log.users.filter(masks.users).to_pylist()
        pair_mask = masks.users[log.pairs[:, 0]] & masks.items[log.pairs[:, 1]]
        pairs = _filter_pairs(log.pairs, masks.users, masks.items)
        indices = split_pairs(len(pairs), None if log.times is None else log.times[pair_mask], options, report)
        splits = {split: pairs[split_indices] for split, split_indices in indices.items()}
        counts = log.counts[pair_mask]
        counts[indices["test"]] = 0
        repeat_counts = np.column_stack([pairs[counts > 1], counts[counts > 1]])
        repeat_rate = float(1 - np.count_nonzero(counts) / counts.sum())
    else:
        user_names, splits = build_uniform_splits(catalogue.n_items)
        report.warnings.append(
            "There are no interactions: the users are synthetic, and target every item equally often. "
            "Scores measure how well an agent asks, not how well it predicts demand."
        )
    type_mask = _mark_used(attributes.types[masks.attributes[attributes.types[:, 0]], 1], len(types))
    types = list(compress(types, type_mask))
    return Dataset(
        name=name,
        n_users=len(user_names),
        catalogue=catalogue,
        splits=splits,
        attribute_types=_filter_pairs(attributes.types, masks.attributes, type_mask),
        names=Names(
            users=user_names,
            item_keys=items.keys.filter(masks.items).to_pylist(),
            items=list(compress(items.names, masks.items)),
            attributes=attributes.names.filter(masks.attributes).to_pylist(),
            types=[attribute_type.name for attribute_type in types],
        ),
        source=source,
        notes=list(report.warnings),
        imported_variants=_build_variants(items, types, attributes, masks, catalogue),
        attribute_bounds=attributes.bounds[masks.attributes],
        repeat_counts=repeat_counts,
        repeat_rate=repeat_rate,
    )

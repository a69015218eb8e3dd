"""Which items match what a person has written or answered, without weighing anything."""

from collections.abc import Iterable, Sequence

import numpy as np

from mtamcr_env.data.dataset import Dataset
from mtamcr_env.rules.settings import ACCEPTED, REJECTED
from mtamcr_env.text.request import Request


def match_request(dataset: Dataset, opening: Iterable[int], requests: Sequence[Request]) -> np.ndarray:
    """A mask of the items with one available variant that has all of `opening` and fits all of `requests`."""
    variants = dataset.variants

    def has_any(attributes: Sequence[int]) -> np.ndarray:
        indicator = np.zeros(dataset.n_attributes, np.float32)
        indicator[list(attributes)] = 1
        return variants.matrix @ indicator > 0

    fits = variants.available.copy()
    for group in (
        *([attribute] for attribute in opening),
        *(group for request in requests for group in request.groups),
    ):
        fits &= has_any(group)
    for request in requests:
        fits &= ~has_any(request.rejected) & ~np.isin(variants.items, request.rejected_items)
        for bounds in request.ranges:
            if numbers := variants.numbers.get(bounds.type):
                fits &= np.bincount(numbers.rows[bounds.contains(numbers.values)], minlength=len(fits)) > 0
            else:
                fits &= has_any(bounds.attributes)
    return variants.reduce_to_items(fits)


def count_contradictions(
    dataset: Dataset, turns: Iterable[tuple[Sequence[int], Sequence[int]]], count_rejected: bool
) -> np.ndarray:
    """For each item, how many of the answers of `turns`, (attributes, answers) pairs, it contradicts.

    Several values of one type that are accepted in one turn, and that no item has together, count as one: either.
    """
    counts = np.zeros(dataset.n_items, np.int16)
    for attributes, answers in turns:
        holders_by_type: dict[int, list[np.ndarray]] = {}
        for attribute, answer in zip(attributes, answers, strict=True):
            holders = dataset.catalogue.items_with(attribute)
            if answer == REJECTED:
                counts[holders] += count_rejected
            elif answer == ACCEPTED:
                counts[holders] -= 1
                holders_by_type.setdefault(dataset.attribute_type_ids[attribute], []).append(holders)
        for type_id, group in holders_by_type.items():
            is_either = type_id >= 0 and len(group) > 1 and np.bincount(np.concatenate(group)).max(initial=0) == 1
            counts += 1 if is_either else len(group)
    return counts

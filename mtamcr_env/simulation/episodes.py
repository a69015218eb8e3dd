"""Which conversation each environment of a batch plays next."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mtamcr_env.compiled import hash_integers, int64, noalloc_kernel
from mtamcr_env.data.catalogue import CatalogueIndex, build_incidence_matrix, validate_pairs
from mtamcr_env.data.dataset import SPLITS, Dataset
from mtamcr_env.data.target_sets import load_second_targets
from mtamcr_env.errors import MtamcrError, check_name, check_range
from mtamcr_env.rules.candidates import has_attribute

FIXED_LISTS = ("valid", "test")

# The columns of an episode spec. KEY determines the opening and the simulated user's random draws.
USER, TARGET, SECOND_TARGET, OPENING, POSITION, KEY = range(6)
OPENING_STREAM = -1
SECOND_TARGET_STREAM = -2
GOLDEN_FRACTION = 0x9E3779B97F4A7C15  # of 2**64; its consecutive multiples are evenly spread


@noalloc_kernel
def _hash_pairs(pairs: np.ndarray, keys: np.ndarray) -> None:
    for position in range(len(pairs)):
        keys[position] = hash_integers(int64(pairs[position, 0]), int64(pairs[position, 1]))


@noalloc_kernel
def draw_opening(index: CatalogueIndex, item: int, key: int) -> int:
    """One of the attributes of `item`, drawn uniformly by `key`."""
    start = int64(index.item_starts[item])
    degree = int64(index.item_starts[item + 1]) - start
    return index.item_attributes[start + hash_integers(key, OPENING_STREAM) % degree]


@noalloc_kernel
def _sample_specs(
    index: CatalogueIndex, pairs: np.ndarray, stride: int, cursors: np.ndarray, mask: np.ndarray, specs: np.ndarray
) -> None:
    """A cursor is a position in the list, or with `stride` 0 the state of a random stream."""
    for env_index in range(len(mask)):
        if mask[env_index]:
            cursor = cursors[env_index] if stride else hash_integers(cursors[env_index], 1)
            cursors[env_index] = cursor + stride
            spec = specs[env_index]
            spec[POSITION] = cursor % len(pairs)
            spec[USER] = pairs[spec[POSITION], 0]
            spec[TARGET] = pairs[spec[POSITION], 1]
            spec[SECOND_TARGET] = spec[TARGET]
            spec[KEY] = hash_integers(spec[USER], spec[TARGET]) if stride else cursor
            spec[OPENING] = draw_opening(index, spec[TARGET], spec[KEY])


@noalloc_kernel
def _draw_shared_attribute(index: CatalogueIndex, item: int, other: int, key: int) -> int:
    """An attribute of both items, drawn uniformly by reservoir sampling, or -1."""
    drawn = -1
    count = 0
    for edge in range(index.item_starts[item], index.item_starts[item + 1]):
        attribute = int64(index.item_attributes[edge])
        if has_attribute(index, other, attribute):
            count += 1
            if hash_integers(key, count) % count == 0:
                drawn = attribute
    return drawn


@noalloc_kernel
def _sample_second_targets(
    index: CatalogueIndex,
    user_starts: np.ndarray,
    user_items: np.ndarray,
    published: np.ndarray,
    mask: np.ndarray,
    specs: np.ndarray,
) -> None:
    """Take the `published` second target, or draw one of the user's items; then draw an opening that both have."""
    for env_index in range(len(mask)):
        spec = specs[env_index]
        if not mask[env_index] or spec[USER] < 0:
            continue
        if len(published) and spec[POSITION] >= 0:
            spec[SECOND_TARGET] = published[spec[POSITION]]
        else:
            key = hash_integers(spec[KEY], SECOND_TARGET_STREAM)
            count = 0
            for edge in range(user_starts[spec[USER]], user_starts[spec[USER] + 1]):
                other = int64(user_items[edge])
                if other != spec[TARGET] and _draw_shared_attribute(index, spec[TARGET], other, 0) >= 0:
                    count += 1
                    if hash_integers(key, count) % count == 0:
                        spec[SECOND_TARGET] = other
        key = hash_integers(spec[KEY], OPENING_STREAM)
        opening = _draw_shared_attribute(index, spec[TARGET], spec[SECOND_TARGET], key)
        if opening >= 0:
            spec[OPENING] = opening
        else:
            spec[SECOND_TARGET] = spec[TARGET]


class EpisodeSampler:
    """Environment `i` of `n` gets positions `i`, `i + n`, ... of a fixed list, or its own random draws from a split.

    Args:
        shard: (index, count) to play a part of a fixed list. With None, the seed picks the starting position.
        pairs: The (user, target) rows to play, in place of the split's.
        two_targets: Whether to draw a second target, from the user's items in the whole split.

    Attributes:
        pairs: The (user, target) rows that `POSITION` indexes.
        episode_specs: The current episode of each environment, int64 of shape (env_count, 6).
    """

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        env_count: int,
        shard: tuple[int, int] | None = None,
        pairs: Any = None,
        two_targets: bool = False,
    ) -> None:
        check_name("split", split, SPLITS)
        if shard is not None and np.shape(shard) != (2,):
            raise MtamcrError(f"shard must be a pair (index, count), not {shard!r}.")
        shard_index, shard_count = (0, 1) if shard is None else shard
        check_range("The number of shards", shard_count, 1, 2**20, whole=True)
        check_range("The shard", shard_index, 0, shard_count - 1, whole=True)
        self.dataset = dataset
        shape = (dataset.n_users, dataset.n_items)
        self.pairs = dataset.splits[split]
        if pairs is not None:
            self.pairs = validate_pairs(pairs, shape, "pairs").copy()
            if not len(self.pairs) or not np.diff(dataset.catalogue.matrix.indptr)[self.pairs[:, 1]].all():
                raise MtamcrError("pairs must hold at least one row, and only targets that have an attribute.")
        elif not len(self.pairs):
            raise MtamcrError(f"The {split} split of {dataset.name} is empty. Choose another split.")
        self._user_items = build_incidence_matrix(dataset.splits[split], shape) if two_targets else None
        published = load_second_targets(dataset) if two_targets and split == "test" and pairs is None else None
        self._published = np.zeros(0, np.int32)
        self._stride = int(env_count * shard_count) if split in FIXED_LISTS else 0
        if self._stride:
            keys = np.empty(len(self.pairs), np.int64)
            _hash_pairs(self.pairs, keys)
            order = np.argsort(keys, kind="stable")
            self.pairs = self.pairs[order]
            if published is not None:
                self._published = published[order]
        self._is_sharded = shard is not None
        self._offsets = shard_index * env_count + np.arange(env_count)
        self._cursors = self._offsets.copy()
        self.episode_specs = np.zeros((env_count, KEY + 1), np.int64)

    def reset_seed(self, seed: int, mask: np.ndarray) -> None:
        """Restart the environments in `mask`. On a random split, environment `i` draws as one does with `seed + i`."""
        if not self._stride:
            start = seed % 2**62
        else:
            start = 0 if self._is_sharded else (seed * GOLDEN_FRACTION % 2**64 * len(self.pairs)) >> 64
        self._cursors[mask] = self._offsets[mask] + start

    def sample_episodes(self, mask: np.ndarray, options: Mapping[str, int] | None = None) -> None:
        """Give the environments in `mask` their next episode, or the one that the reset `options` describe."""
        index = self.dataset.catalogue.index
        specs = self.episode_specs
        if options:
            self._validate_options(options)
        _sample_specs(index, self.pairs, self._stride, self._cursors, mask, specs)
        if options:
            for env_index in np.flatnonzero(mask):
                spec = specs[env_index]
                spec[USER] = options.get("user", spec[USER])
                spec[[TARGET, SECOND_TARGET]] = options.get("target", spec[TARGET])
                spec[OPENING] = options.get("opening", draw_opening(index, spec[TARGET], spec[KEY]))
                spec[POSITION] = -1
        if self._user_items is not None and not (options and "opening" in options):
            user_items = self._user_items
            _sample_second_targets(index, user_items.indptr, user_items.indices, self._published, mask, specs)

    def _validate_options(self, options: Mapping[str, int]) -> None:
        dataset = self.dataset
        sizes = {"user": dataset.n_users, "target": dataset.n_items, "opening": dataset.n_attributes}
        for name, value in options.items():
            check_name("reset option", name, sizes)
            check_range(name, value, -1 if name == "user" else 0, sizes[name] - 1, whole=True)
        if "target" in options:
            attributes = dataset.catalogue.attributes_of(options["target"]).tolist()
            if not attributes or options.get("opening", attributes[0]) not in attributes:
                raise MtamcrError(f"The opening must be one of the target's attributes, which are {attributes}.")
        elif "opening" in options:
            raise MtamcrError("The reset option 'opening' needs a 'target' that has that attribute.")

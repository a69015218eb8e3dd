"""The factorisation machine of EAR and SCPR (Lei et al., 2020).

An item scores `u.v + sum of v.p` over the accepted attributes, and an attribute `u.p + sum of p'.p`.
"""

import numpy as np
from tqdm import trange

from cochpl_agent.priors.embeddings import Vectors
from cochpl_agent.priors.settings import PriorSettings
from mtamcr_env.compiled import float32, float_kernel, hash_integers, hash_uniform, int64, kernel
from mtamcr_env.data.catalogue import CatalogueIndex
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.rules.candidates import has_attribute

MAX_ACCEPTED = 3  # attributes that a training pair treats as accepted
MAX_ATTEMPTS = 20  # to draw a negative that qualifies


@float_kernel
def compute_bpr_gradient(query: np.ndarray, vectors: np.ndarray, positive: int, negative: int) -> float:
    """The derivative of BPR's log-likelihood with respect to the difference of the two rows' scores."""
    difference = float32(0)
    for d in range(len(query)):
        difference += query[d] * (vectors[positive, d] - vectors[negative, d])
    return 1 / (1 + np.exp(min(difference, 30)))


@float_kernel
def _apply_bpr_step(
    query: np.ndarray,
    vectors: np.ndarray,
    positive: int,
    negative: int,
    rate: float,
    decay: float,
    query_step: np.ndarray,
) -> None:
    """Move two rows of `vectors` apart along `query`, and add the query's own step to `query_step`."""
    step = float32(rate * compute_bpr_gradient(query, vectors, positive, negative))
    retention = float32(1 - rate * decay)
    for d in range(len(query)):
        query_step[d] += step * (vectors[positive, d] - vectors[negative, d])
    for d in range(len(query)):
        vectors[positive, d] = retention * vectors[positive, d] + step * query[d]
    for d in range(len(query)):
        vectors[negative, d] = retention * vectors[negative, d] - step * query[d]


@kernel
def _has_attribute_bit(index: CatalogueIndex, item: int, attribute: int) -> bool:
    """`has_attribute` through the bitset if there is one, which stays in the processor's cache."""
    bitset = index.bitset_rows[attribute]
    if bitset < 0:
        return has_attribute(index, item, attribute)
    return (index.bitsets[bitset, item >> 6] >> np.uint64(item & 63)) & np.uint64(1) != 0


@kernel
def draw_negative(index: CatalogueIndex, history: np.ndarray, accepted: np.ndarray, key: int) -> int:
    """A random item outside `history` that has all the attributes `accepted`, or -1."""
    start = 0
    count = index.n_items
    rarest = -1
    for attribute in accepted:
        holder_count = int64(index.attribute_starts[attribute + 1]) - int64(index.attribute_starts[attribute])
        if holder_count <= count:
            start = int64(index.attribute_starts[attribute])
            count = holder_count
            rarest = attribute
    for attempt in range(MAX_ATTEMPTS):
        item = hash_integers(key, attempt) % count
        if len(accepted):
            item = int64(index.attribute_items[start + item])
        qualifies = True
        for attribute in accepted:
            qualifies = qualifies and (attribute == rarest or _has_attribute_bit(index, item, attribute))
        if qualifies:
            for position in range(len(history)):
                qualifies &= history[position] != item
            if qualifies:
                return item
    return -1


@float_kernel
def _run_epoch(
    index: CatalogueIndex,
    vectors: Vectors,
    pairs: np.ndarray,
    history_starts: np.ndarray,
    history_items: np.ndarray,
    full: bool,
    rate: float,
    decay: float,
    seed: int,
) -> None:
    users, items, attributes = vectors
    width = items.shape[1]
    query = np.empty(width, np.float32)
    query_step = np.empty(width, np.float32)
    held = np.empty(index.n_attributes, np.int64)
    retention = float32(1 - rate * decay)
    for number in range(len(pairs)):
        user = pairs[number, 0]
        item = int64(pairs[number, 1])
        key = hash_integers(seed, number)
        history = history_items[history_starts[user] : history_starts[user + 1]]
        held_count = int64(index.item_starts[item + 1]) - int64(index.item_starts[item])
        for position in range(held_count):
            held[position] = index.item_attributes[int64(index.item_starts[item]) + position]
        accepted_count = 1 + hash_integers(key, int64(-1)) % min(held_count, MAX_ACCEPTED)
        for position in range(min(accepted_count + 1, held_count)):
            drawn = position + int(hash_uniform(key, -2 - position) * (held_count - position))
            held[position], held[drawn] = held[drawn], held[position]
        accepted = held[:accepted_count]
        for d in range(width):
            query[d] = users[user, d]
            query_step[d] = 0
        for attribute in accepted:
            for d in range(width):
                query[d] += attributes[attribute, d]

        for kind in range(1 + full):
            negative = draw_negative(index, history, accepted[: kind * accepted_count], key + kind)
            if negative >= 0:
                _apply_bpr_step(query, items, item, negative, rate, decay, query_step)
        lacking = hash_integers(key, int64(-100)) % index.n_attributes
        if full and accepted_count < held_count and not has_attribute(index, item, lacking):
            _apply_bpr_step(query, attributes, held[accepted_count], lacking, rate, decay, query_step)

        for d in range(width):
            users[user, d] = retention * users[user, d] + query_step[d]
        for attribute in accepted:
            for d in range(width):
                attributes[attribute, d] = retention * attributes[attribute, d] + query_step[d]


def train_fm(dataset: Dataset, settings: PriorSettings, seed: int, progress: bool = False) -> Vectors:
    """BPR on the history. The full variant adds a negative with all the accepted attributes, and ranks attributes."""
    random = np.random.default_rng(seed)
    history = dataset.history
    counts = (dataset.n_users, dataset.n_items, dataset.n_attributes)
    vectors = Vectors(*(0.02 * random.standard_normal((count, settings.dimensions), np.float32) for count in counts))
    pairs = random.permutation(dataset.splits["history"])
    full = settings.fm_variant == "full"
    for epoch in trange(settings.fm_epochs, desc="FM", leave=False, disable=None if progress else True):
        rate = settings.fm_rate * (1 - epoch / settings.fm_epochs)
        step = (rate, float(settings.fm_decay), hash_integers(seed, epoch))
        _run_epoch(dataset.catalogue.index, vectors, pairs, history.indptr, history.indices, full, *step)
    return vectors

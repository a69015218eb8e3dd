"""TransE (Bordes et al., 2013) on the history, the catalogue and friendships."""

import numpy as np
from tqdm import trange

from cochpl_agent.priors.embeddings import Vectors, compute_dot_product
from cochpl_agent.priors.settings import PriorSettings
from mtamcr_env.compiled import float32, float_kernel, hash_integers, uint64
from mtamcr_env.data.dataset import Dataset

INTERACTS, HAS, BEFRIENDS = range(3)
RELATION_STEP = 0.01  # every triple moves a relation, so it takes smaller steps than an entity
FREE_INITIAL_NORM = 0.1


@float_kernel
def _compute_inverse_norm(table: np.ndarray, row: int) -> float:
    total = np.float32(1e-12)
    for dimension in range(table.shape[1]):
        total += table[row, dimension] * table[row, dimension]
    return float32(1) / np.sqrt(total)


@float_kernel
def _normalize_row(entities: np.ndarray, entity: int) -> None:
    scale = _compute_inverse_norm(entities, entity)
    for dimension in range(entities.shape[1]):
        entities[entity, dimension] *= scale


@float_kernel
def _draw_replacement(ranges: np.ndarray, relation: int, key: int, number: int) -> tuple[int, int]:
    """The side of a triple to replace, 1 for the tail, and the entity that replaces it.

    `ranges[relation, side]` holds the first id and the count of the entities to draw from.
    """
    draw = hash_integers(key, number)
    side = draw & 1
    return side, uint64(ranges[relation, side, 0] + (draw >> 1) % ranges[relation, side, 1])


@float_kernel
def _run_unit_epoch(
    entities: np.ndarray,
    relations: np.ndarray,
    triples: np.ndarray,
    ranges: np.ndarray,
    margin: float,
    rate: float,
    key: int,
) -> None:
    """SGD on `max(0, margin + |h + r - t|^2 - |h' + r - t'|^2)`, with entities kept at norm 1."""
    width = entities.shape[1]
    positive = np.empty(width, np.float32)
    negative = np.empty(width, np.float32)
    step = float32(rate)
    for number in range(len(triples)):
        head = uint64(triples[number, 0])
        relation = uint64(triples[number, 1])
        tail = uint64(triples[number, 2])
        side, other = _draw_replacement(ranges, relation, key, number)
        negative_head = head if side else other
        negative_tail = other if side else tail
        loss = np.float32(margin)
        for d in range(width):
            positive[d] = entities[head, d] + relations[relation, d] - entities[tail, d]
            negative[d] = entities[negative_head, d] + relations[relation, d] - entities[negative_tail, d]
            loss += positive[d] * positive[d] - negative[d] * negative[d]
        if loss <= 0:
            continue
        # One loop for each row, since rows that may alias are not vectorised together.
        for d in range(width):
            relations[relation, d] -= np.float32(RELATION_STEP) * step * (positive[d] - negative[d])
        for d in range(width):
            entities[head, d] -= step * positive[d]
        for d in range(width):
            entities[tail, d] += step * positive[d]
        for d in range(width):
            entities[negative_head, d] += step * negative[d]
        for d in range(width):
            entities[negative_tail, d] -= step * negative[d]
        _normalize_row(entities, head)
        _normalize_row(entities, tail)
        _normalize_row(entities, other)


@float_kernel
def _descend_direction(table: np.ndarray, row: int, gradient: np.ndarray, step: float) -> None:
    """One step on a row that is read normalised. `gradient` is with respect to that unit vector."""
    scale = _compute_inverse_norm(table, row)
    radial = compute_dot_product(table, row, gradient) * scale * scale
    for d in range(len(gradient)):
        table[row, d] -= step * scale * (gradient[d] - radial * table[row, d])


@float_kernel
def _run_free_epoch(
    entities: np.ndarray,
    relations: np.ndarray,
    triples: np.ndarray,
    ranges: np.ndarray,
    margin: float,
    rate: float,
    key: int,
) -> None:
    """SGD on the margin loss of L1 distances between normalised vectors, which are stored unnormalised.

    Each step is orthogonal to its vector and so lengthens it: a frequent entity ends with a larger norm.
    """
    width = entities.shape[1]
    positive = np.empty(width, np.float32)
    negative = np.empty(width, np.float32)
    difference = np.empty(width, np.float32)
    step = float32(rate)
    for number in range(len(triples)):
        relation = uint64(triples[number, 1])
        side, other = _draw_replacement(ranges, relation, key, number)
        kept = uint64(triples[number, 0 if side else 2])
        replaced = uint64(triples[number, 2 if side else 0])
        direction = float32(1 if side else -1)  # |h + r - t| is |t - r - h|
        kept_scale = _compute_inverse_norm(entities, kept)
        relation_scale = direction * _compute_inverse_norm(relations, relation)
        replaced_scale = _compute_inverse_norm(entities, replaced)
        other_scale = _compute_inverse_norm(entities, other)
        loss = np.float32(margin)
        for d in range(width):
            translated = entities[kept, d] * kept_scale + relations[relation, d] * relation_scale
            positive[d] = translated - entities[replaced, d] * replaced_scale
            negative[d] = translated - entities[other, d] * other_scale
            loss += abs(positive[d]) - abs(negative[d])
        if loss <= 0:
            continue
        for d in range(width):
            positive[d] = np.copysign(np.float32(1), positive[d])
            negative[d] = np.copysign(np.float32(1), negative[d])
            difference[d] = positive[d] - negative[d]
        _descend_direction(entities, kept, difference, step)
        _descend_direction(relations, relation, difference, direction * step)
        _descend_direction(entities, replaced, positive, -step)
        _descend_direction(entities, other, negative, step)


def train_transe(dataset: Dataset, settings: PriorSettings, seed: int, progress: bool = False) -> Vectors:
    """The vectors of users, items and attributes.

    With `transe_norms="unit"`, a user's vector includes its relation to items, which keeps popularity, and an
    attribute's includes `transe_relation_weight` times the relation to attributes, which favours the widely held
    ones. With `"free"` they are the entities' own, and their norms do both.
    """
    users = (0, dataset.n_users)
    items = (dataset.n_users, dataset.n_items)
    attributes = (sum(items), dataset.n_attributes)
    ranges = np.array([(users, items), (items, attributes), (users, users)])
    edges = (dataset.splits["history"], dataset.catalogue.edges, dataset.friends)
    triples = np.vstack([np.insert(pairs + ranges[kind, :, 0], 1, kind, axis=1) for kind, pairs in enumerate(edges)])
    random = np.random.default_rng(seed)
    triples = triples[random.permutation(len(triples))]
    entities = random.standard_normal((sum(attributes), settings.dimensions), np.float32)
    entities /= np.linalg.norm(entities, axis=1, keepdims=True)
    relations = np.zeros((3, settings.dimensions), np.float32)
    if is_free := settings.transe_norms == "free":
        entities *= FREE_INITIAL_NORM
        relations += random.standard_normal(relations.shape, np.float32)
        ranges[:] = 0, len(entities)  # as in OpenKE, an entity of any kind is a negative
    for epoch in trange(settings.transe_epochs, desc="TransE", leave=False, disable=None if progress else True):
        # Growing norms anneal the steps of free vectors.
        rate = settings.transe_rate * (1 if is_free else 1 - epoch / settings.transe_epochs)
        (_run_free_epoch if is_free else _run_unit_epoch)(
            entities, relations, triples, ranges, float(settings.transe_margin), float(rate), hash_integers(seed, epoch)
        )
    user_vectors, item_vectors, attribute_vectors = np.split(entities, [items[0], attributes[0]])
    if is_free:
        return Vectors(user_vectors, item_vectors, attribute_vectors)
    attribute_vectors = attribute_vectors + settings.transe_relation_weight * relations[HAS]
    return Vectors(user_vectors + relations[INTERACTS], item_vectors.copy(), attribute_vectors)

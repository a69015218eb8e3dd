"""The shortlists and features of `actions="choice"`, as compiled functions of a posterior and the chain so far.

Each turn ranks a reserve of attributes and items once. After every link, the shortlists are picked from it again.
"""

from typing import NamedTuple

import numpy as np

from mtamcr_env.compiled import insert_top_k, noalloc_kernel
from mtamcr_env.data.catalogue import Catalogue
from mtamcr_env.inference import summary
from mtamcr_env.inference.simd import BLOCK_SIZE, GROUP_COUNT, MASK_WIDTH
from mtamcr_env.inference.summary import SAMPLE_SIZE
from mtamcr_env.rules import candidates, state
from mtamcr_env.rules.blocks import LANE_COUNT, AttributeBlocks
from mtamcr_env.rules.settings import ASK, MISSED, NONE_ACCEPTED, RECOMMEND, SOME_ACCEPTED, Rules, StateLayout

SHORTLIST = 10  # entries of each kind
SEND = 2 * SHORTLIST
N_ACTIONS = SEND + 1
NO_OPTION = -1

# The columns of `TurnBuilderState.features`.
TURNS_PLAYED, CHAIN_LENGTH, CHAIN_VALUE, LAST_ACCEPTED, LAST_REFUSED, LAST_MISSED = range(6)
COUNT, EFFECTIVE_COUNT, LIST_PROBABILITY, LIST_ODDS, OPTION = range(6, 11)
SHARE, GAIN, PROBABILITY, LOG_PROBABILITY, N_FEATURES = range(OPTION + 2, OPTION + 3 + 4 * SHORTLIST, SHORTLIST)
FIELDS = {
    "progress": slice(TURNS_PLAYED, COUNT),
    "candidates": slice(COUNT, OPTION),
    "option": slice(OPTION, SHARE),
    "attribute_share": slice(SHARE, GAIN),
    "attribute_gain": slice(GAIN, PROBABILITY),
    "item_chance": slice(PROBABILITY, LOG_PROBABILITY),
    "item_log_chance": slice(LOG_PROBABILITY, N_FEATURES),
}

# The columns of `TurnBuilderState.counters`.
STATUS, CHAIN_OPTION, LINK_COUNT, LAST_POSITION, SAMPLE_COUNT, CACHE_SIZE = range(6)
# A status: the features are current; an attribute was appended; a new turn is due.
READY, LINKED, ANSWERED = range(3)
NOT_CACHED = -1


class TurnBuilderState(NamedTuple):
    """The turn being built in each conversation. Every array has one row for each."""

    counters: np.ndarray
    chain: np.ndarray
    reserve: np.ndarray  # (option, position): ids, best first; a taken attribute becomes -1, a taken item is removed
    values: np.ndarray  # (option, position): an attribute's share, an item's probability
    offered: np.ndarray  # (shortlist_index): the reserve position of a shortlisted attribute, or -1
    features: np.ndarray
    mask: np.ndarray


class Samples(NamedTuple):
    """The sampled candidates of each conversation's turn. Every array has one row for each."""

    items: np.ndarray
    masses: np.ndarray
    holder_masks: np.ndarray  # (reserve position // MASK_WIDTH, particle); written at the first link
    groups: np.ndarray  # particles that would answer the chain alike share a number


class Scratch(NamedTuple):
    """One thread's working space. `marginals` and `attribute_bits` keep their initial values between turns."""

    marginals: np.ndarray
    attribute_bits: np.ndarray
    touched: np.ndarray
    cumulative: np.ndarray
    scores: np.ndarray
    masses: np.ndarray
    gains: np.ndarray
    group_numbers: np.ndarray
    group_sums: np.ndarray


def allocate_state(rules: Rules, count: int) -> tuple[TurnBuilderState, Samples]:
    depth = 2 * SHORTLIST + rules.width
    builder = TurnBuilderState(
        counters=np.zeros((count, CACHE_SIZE + 1), np.int64),
        chain=np.full((count, rules.width), -1, np.int64),
        reserve=np.full((count, 2, depth), -1, np.int64),
        values=np.zeros((count, 2, depth)),
        offered=np.full((count, SHORTLIST), -1, np.int64),
        features=np.zeros((count, N_FEATURES), np.float32),
        mask=np.zeros((count, N_ACTIONS), np.int8),
    )
    mask_count = -(-(2 * SHORTLIST + rules.max_attributes) // MASK_WIDTH)
    return builder, Samples(
        items=np.zeros((count, SAMPLE_SIZE), np.uint32),
        masses=np.zeros((count, SAMPLE_SIZE), np.float32),
        holder_masks=np.zeros((count, mask_count, SAMPLE_SIZE), np.uint32),
        groups=np.zeros((count, SAMPLE_SIZE), np.uint8),
    )


def allocate_scratch(catalogue: Catalogue, rules: Rules) -> Scratch:
    return Scratch(
        marginals=np.append(np.zeros(catalogue.n_attributes), np.ones(LANE_COUNT)),
        attribute_bits=np.zeros(catalogue.n_attributes + LANE_COUNT, np.uint32),
        touched=np.empty(max(catalogue.n_attributes, SAMPLE_SIZE) + 1, np.uint32),
        cumulative=np.empty(catalogue.n_items // BLOCK_SIZE + 1),
        scores=np.empty(catalogue.n_attributes + GROUP_COUNT, np.float32),
        masses=np.empty(SAMPLE_SIZE),
        gains=np.empty(2 * SHORTLIST + rules.max_attributes),
        group_numbers=np.empty(2 * SAMPLE_SIZE, np.int16),
        group_sums=np.empty(SAMPLE_SIZE * (MASK_WIDTH + 1), np.float32),
    )


@noalloc_kernel
def _scale_log(value: float, span: float) -> float:
    """Map 1 to `span` logarithmically onto 0 to 1, and clip."""
    return 0.0 if value <= 1 else 1.0 if value >= span else np.log(value) / np.log(span)


@noalloc_kernel
def clear_turn(layout: StateLayout, row: np.ndarray, builder: TurnBuilderState, env_index: int) -> None:
    """An empty chain and empty shortlists, which is also the observation of a finished conversation."""
    builder.counters[env_index, CHAIN_OPTION] = NO_OPTION
    builder.counters[env_index, LINK_COUNT] = 0
    for position in range(builder.chain.shape[1]):
        builder.chain[env_index, position] = -1
    for action in range(N_ACTIONS):
        builder.mask[env_index, action] = action == SEND
    features = builder.features[env_index]
    features[:] = 0
    turn = row[state.TURN]
    features[TURNS_PLAYED] = turn / layout.max_turns
    if turn:
        outcome = row[len(row) - layout.max_turns + turn - 1]
        features[LAST_ACCEPTED] = outcome == SOME_ACCEPTED
        features[LAST_REFUSED] = outcome == NONE_ACCEPTED
        features[LAST_MISSED] = outcome == MISSED


@noalloc_kernel
def _offer_item(features: np.ndarray, mask: np.ndarray, rank: int, item: int, probability: float) -> None:
    mask[SHORTLIST + rank] = item >= 0
    features[PROBABILITY + rank] = probability if item >= 0 else 0.0
    features[LOG_PROBABILITY + rank] = _scale_log(1e6 * probability, 1e6) if item >= 0 else 0.0


@noalloc_kernel
def offer_attributes(builder: TurnBuilderState, env_index: int, gains: np.ndarray, best_gains: np.ndarray) -> None:
    """Shortlist the reserve attributes with the largest `gains`. `best_gains` is `SHORTLIST` floats to overwrite."""
    offered = builder.offered[env_index]
    offered[:] = -1
    best_gains[:] = -1
    for position in range(len(gains)):
        if builder.reserve[env_index, ASK, position] >= 0 and gains[position] > best_gains[SHORTLIST - 1]:
            insert_top_k(offered, best_gains, position, gains[position])
    features = builder.features[env_index]
    for rank in range(SHORTLIST):
        is_offered = offered[rank] >= 0
        builder.mask[env_index, rank] = is_offered
        features[SHARE + rank] = builder.values[env_index, ASK, offered[rank]] if is_offered else 0.0
        features[GAIN + rank] = 0.0 if not is_offered else best_gains[rank] if best_gains[rank] < 1 else 1.0


@noalloc_kernel
def rank_candidates(
    blocks: AttributeBlocks,
    layout: StateLayout,
    row: np.ndarray,
    builder: TurnBuilderState,
    samples: Samples,
    scratch: Scratch,
    env_index: int,
    items: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Fill a cleared turn's reserve and item shortlist, and write `scratch.gains` for `offer_attributes`.

    `items` are the candidates, at least one, and `weights` their unnormalised posterior: uint32 and float32.
    """
    features = builder.features[env_index]
    top_items = builder.reserve[env_index, RECOMMEND]
    top_items[:] = -1
    depth = SHORTLIST + layout.max_items - 1
    probabilities = builder.values[env_index, RECOMMEND][:depth]
    total, squares = summary.rank_items(
        items, weights, top_items[:depth], probabilities, scratch.cumulative, scratch.scores[:GROUP_COUNT]
    )
    listed = 0.0
    for rank in range(depth):
        probabilities[rank] /= total
        if rank < layout.max_items and rank < len(items):
            listed += probabilities[rank]
        if rank < SHORTLIST:
            _offer_item(features, builder.mask[env_index], rank, top_items[rank], probabilities[rank])
    builder.mask[env_index, SEND] = 0
    features[COUNT] = _scale_log(np.float64(len(items)), 1e6)
    features[EFFECTIVE_COUNT] = _scale_log(total * total / squares, 1e6)
    features[LIST_PROBABILITY] = listed if listed < 1 else 1.0
    features[LIST_ODDS] = _scale_log(1e2 * listed / (1 - listed if 1 - listed > 1e-9 else 1e-9), 1e4)

    sample = samples.items[env_index]
    size = summary.sample_evenly(items, weights, total, scratch.cumulative, sample, scratch.masses, scratch.touched)
    builder.counters[env_index, SAMPLE_COUNT] = size
    touched_count, total = summary.accumulate_marginals(
        blocks, sample[:size], scratch.masses, scratch.marginals, scratch.touched
    )
    for particle in range(size):
        samples.masses[env_index, particle] = scratch.masses[particle] / total
    candidates.clear_answered(layout, row, scratch.marginals)
    top_attributes = builder.reserve[env_index, ASK][: len(scratch.gains)]
    top_attributes[:] = -1
    shares = builder.values[env_index, ASK][: len(scratch.gains)]
    summary.rank_attributes(
        scratch.marginals, scratch.touched[:touched_count], total, top_attributes, shares, scratch.scores
    )
    for position in range(len(shares)):
        scratch.gains[position] = summary.compute_weighted_entropy(shares[position], 1.0)


@noalloc_kernel
def update_gains(
    blocks: AttributeBlocks, builder: TurnBuilderState, samples: Samples, scratch: Scratch, env_index: int
) -> None:
    """Take the attribute that was last appended out of the reserve, and write `scratch.gains` given the new chain."""
    size = builder.counters[env_index, SAMPLE_COUNT]
    position = builder.counters[env_index, LAST_POSITION]
    attributes = builder.reserve[env_index, ASK][: len(scratch.gains)]
    groups = samples.groups[env_index][:size]
    masks = samples.holder_masks[env_index]
    if builder.counters[env_index, LINK_COUNT] == 1:
        groups[:] = 0
        for part in range(len(masks)):
            masked = attributes[part * MASK_WIDTH : (part + 1) * MASK_WIDTH]
            summary.write_holder_masks(
                blocks, samples.items[env_index][:size], masked, masks[part], scratch.attribute_bits
            )
    attributes[position] = -1
    group_count = summary.split_groups(
        groups, masks[position // MASK_WIDTH], position % MASK_WIDTH, scratch.group_numbers
    )
    for part in range(len(masks)):
        gains = scratch.gains[part * MASK_WIDTH : (part + 1) * MASK_WIDTH]
        summary.write_chain_gains(
            groups, group_count, samples.masses[env_index], masks[part], gains, scratch.group_sums
        )


@noalloc_kernel
def append_choices(
    layout: StateLayout,
    builder: TurnBuilderState,
    active: np.ndarray,
    actions: np.ndarray,
    sending: np.ndarray,
    masked: np.ndarray,
) -> tuple[int, int]:
    """Take one of the int64 `actions` in each `active` conversation, whose status must be `READY`.

    Args:
        sending, masked: Outputs, bool of shape (n,): which chains are to be sent, and which actions were masked.

    Returns:
        The number of chains to send, or -1 if an action is out of range and nothing was changed; and the number of
        conversations that became `LINKED`.
    """
    for env_index in range(len(actions)):
        if not 0 <= actions[env_index] < N_ACTIONS:
            return -1, 0
    sending_count = 0
    linked_count = 0
    for env_index in range(len(actions)):
        action = actions[env_index]
        counters = builder.counters[env_index]
        mask = builder.mask[env_index]
        masked[env_index] = active[env_index] and mask[action] == 0
        sending[env_index] = active[env_index] and (action == SEND or mask[action] == 0)
        if sending[env_index] or not active[env_index]:
            sending_count += sending[env_index]
            continue
        option = ASK if action < SHORTLIST else RECOMMEND
        rank = action - option * SHORTLIST
        position = builder.offered[env_index, rank] if option == ASK else rank
        reserve = builder.reserve[env_index, option]
        builder.chain[env_index, counters[LINK_COUNT]] = reserve[position]
        counters[CHAIN_OPTION] = option
        counters[LINK_COUNT] += 1
        limit = layout.max_attributes if option == ASK else layout.max_items
        mask[SEND] = 1
        if counters[LINK_COUNT] == limit:
            mask[:SEND] = 0  # should sending raise, nothing may be added to a full chain
            sending[env_index] = True
            sending_count += 1
            continue
        features = builder.features[env_index]
        value = features[CHAIN_VALUE] + (
            features[GAIN + rank] / limit if option == ASK else features[PROBABILITY + rank]
        )
        features[CHAIN_VALUE] = value if value < 1 else 1.0
        features[CHAIN_LENGTH] = counters[LINK_COUNT] / limit
        features[OPTION + option] = 1
        for closed in range(SHORTLIST):
            mask[closed + (SHORTLIST if option == ASK else 0)] = 0
            features[closed + (PROBABILITY if option == ASK else SHARE)] = 0
            features[closed + (LOG_PROBABILITY if option == ASK else GAIN)] = 0
        if option == ASK:
            counters[LAST_POSITION] = position
            counters[STATUS] = LINKED
            linked_count += 1
            continue
        values = builder.values[env_index, RECOMMEND]
        for moved in range(rank, len(reserve) - 1):
            reserve[moved] = reserve[moved + 1]
            values[moved] = values[moved + 1]
            if moved < SHORTLIST - 1:
                mask[SHORTLIST + moved] = mask[SHORTLIST + moved + 1]
                features[PROBABILITY + moved] = features[PROBABILITY + moved + 1]
                features[LOG_PROBABILITY + moved] = features[LOG_PROBABILITY + moved + 1]
        _offer_item(features, mask, SHORTLIST - 1, reserve[SHORTLIST - 1], values[SHORTLIST - 1])
    return sending_count, linked_count


@noalloc_kernel
def write_shortlist_ids(reserve: np.ndarray, offered: np.ndarray, mask: np.ndarray, ids: np.ndarray) -> None:
    """Write the catalogue id behind each open action, else -1, to the int64 `ids` of shape (n, SEND)."""
    for env_index in range(len(ids)):
        for rank in range(SHORTLIST):
            attribute = reserve[env_index, ASK, offered[env_index, rank]]
            ids[env_index, rank] = attribute if mask[env_index, rank] else -1
            item = reserve[env_index, RECOMMEND, rank]
            ids[env_index, SHORTLIST + rank] = item if mask[env_index, SHORTLIST + rank] else -1

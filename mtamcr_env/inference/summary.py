"""The statistics of a posterior that the `"choice"` shortlists show: top items, marginals and information gains.

The `-v0` environments rank by these values, and rounding breaks their ties. So the order of every sum over a
sample is fixed, and these kernels cannot be replaced by the approximations of `particles` and `questions`.
"""

import numpy as np

from mtamcr_env.compiled import float32, insert_top_k, int64, noalloc_kernel, uint64
from mtamcr_env.float_vector import compute_maximum, fill_vector, load_vector, store_vector
from mtamcr_env.inference.simd import (
    BLOCK_SIZE,
    GROUP_COUNT,
    MASK_WIDTH,
    add_masked,
    count_at_least,
    reduce_block,
    search_block,
)
from mtamcr_env.rules.blocks import LANE_COUNT, AttributeBlocks

SAMPLE_SIZE = 256  # attributes are ranked on at most this many candidates, sampled by weight


@noalloc_kernel
def _estimate_threshold(scores: np.ndarray, count: int, maxima: np.ndarray) -> float:
    """A value that at least `count` of the non-negative float32 `scores` exceed, and few more; or -1.

    It lies just below the `count`th largest maximum of `GROUP_COUNT` interleaved groups, which vector instructions
    find. It spares a top-k selection most of its insertions. `maxima` is float32 scratch space of that size.
    """
    if len(scores) < GROUP_COUNT or count > GROUP_COUNT:
        return -1.0
    running = fill_vector(float32(0), GROUP_COUNT)
    for row in range(len(scores) // GROUP_COUNT):
        running = compute_maximum(load_vector(scores, row * GROUP_COUNT, GROUP_COUNT), running)
    store_vector(maxima, 0, running)
    threshold = float32(0)
    for group in range(GROUP_COUNT):
        candidate = maxima[group]
        rank = count_at_least(maxima, candidate)
        threshold = candidate if (rank >= count) & (candidate > threshold) else threshold
    return threshold * (1 - 1e-6) - 1e-44


@noalloc_kernel
def rank_items(
    items: np.ndarray,
    weights: np.ndarray,
    top_items: np.ndarray,
    top_weights: np.ndarray,
    cumulative: np.ndarray,
    maxima: np.ndarray,
) -> tuple[float, float]:
    """Write the heaviest items, best first, and return the sum of all weights and of their squares.

    Args:
        items, weights: uint32 and float32 of shape (n,).
        top_items, top_weights: The outputs, int64 and float64 of shape (k,). Entries past n get the weight -1.
        cumulative: If n exceeds `SAMPLE_SIZE`, gets the weight before each block, for `sample_evenly`.
        maxima: Scratch space, float32 of shape (GROUP_COUNT,).
    """
    threshold = _estimate_threshold(weights, len(top_items), maxima)
    top_weights[:] = threshold
    total = 0.0
    squares = 0.0
    block_count = len(items) // BLOCK_SIZE if len(items) > SAMPLE_SIZE else 0
    for block in range(block_count + 1):
        cumulative[block] = total
        start = block * BLOCK_SIZE
        stop = start + BLOCK_SIZE
        if block < block_count:
            block_sum, block_squares, maximum = reduce_block(weights, start)
            total += block_sum
            squares += block_squares
            if maximum <= threshold:
                continue
        else:
            stop = len(items)
            for entry in range(uint64(start), uint64(stop)):
                total += weights[entry]
                squares += np.float64(weights[entry]) * np.float64(weights[entry])
        for entry in range(uint64(start), uint64(stop)):
            if weights[entry] > threshold:
                insert_top_k(top_items, top_weights, int64(items[entry]), np.float64(weights[entry]))
                threshold = top_weights[len(top_weights) - 1]
    return total, squares


@noalloc_kernel
def sample_evenly(
    items: np.ndarray,
    weights: np.ndarray,
    total: float,
    cumulative: np.ndarray,
    sample: np.ndarray,
    masses: np.ndarray,
    step_blocks: np.ndarray,
) -> int:
    """Write all `items` if they are few, else those at `SAMPLE_SIZE` even steps of their cumulative weight.

    Args:
        weights: Its buffer must extend `BLOCK_SIZE` entries past its end. Their values have no effect.
        total, cumulative: From `rank_items`.
        sample, masses: The outputs, uint32 items and their float64 probabilities, of shape (SAMPLE_SIZE,).
        step_blocks: Scratch space, uint32 of shape (SAMPLE_SIZE + 1,) or more.

    Returns:
        The number of items written.
    """
    if len(items) <= SAMPLE_SIZE:
        for position in range(len(items)):
            sample[position] = items[position]
            mass = weights[position] / total
            masses[position] = mass if mass > 1e-30 else 1e-30
        return len(items)
    # Step k lies at the cumulative weight (k + 0.5) * stride. No branch below depends on a weight.
    stride = total / SAMPLE_SIZE
    step_blocks[:SAMPLE_SIZE] = 0
    for block in range((len(items) + BLOCK_SIZE - 1) // BLOCK_SIZE):
        step_blocks[uint64(int64(np.ceil(cumulative[block] / stride - 0.5)))] = block
    size = 0
    hits = 0
    block = 0
    previous = -1
    for step in range(SAMPLE_SIZE):
        block = step_blocks[step] if step_blocks[step] > block else block
        distance = (step + 0.5) * stride - cumulative[uint64(block)]
        position = block * BLOCK_SIZE + search_block(weights, block * BLOCK_SIZE, distance)
        position = position if position < len(items) else len(items) - 1
        hits = 1 + hits * (position == previous)
        size += position != previous
        previous = position
        sample[uint64(size - 1)] = items[uint64(position)]
        masses[uint64(size - 1)] = hits / SAMPLE_SIZE
    return size


@noalloc_kernel
def accumulate_marginals(
    blocks: AttributeBlocks, sample: np.ndarray, masses: np.ndarray, marginals: np.ndarray, touched: np.ndarray
) -> tuple[int, float]:
    """Add each sampled item's mass to its attributes in `marginals`: float64 zeros, but positive for padding lanes.

    Returns:
        The number of attributes reached, which are listed in the uint32 `touched`, and the total mass.
    """
    total = 0.0
    touched_count = 0
    for particle in range(len(sample)):
        mass = masses[particle]
        total += mass
        item = uint64(sample[particle])
        for block in range(uint64(blocks.starts[item]), uint64(blocks.starts[item + uint64(1)])):
            for lane in range(LANE_COUNT):
                attribute = blocks.attributes[block, lane]
                marginal = marginals[attribute]
                marginals[attribute] = marginal + mass
                touched[uint64(touched_count)] = attribute
                touched_count += marginal <= 0
    return touched_count, total


@noalloc_kernel
def rank_attributes(
    marginals: np.ndarray,
    touched: np.ndarray,
    total: float,
    top_attributes: np.ndarray,
    top_shares: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write the `touched` attributes that split the sample most evenly, with their shares, and zero `marginals`.

    Args:
        top_attributes, top_shares: The outputs: int64, filled with -1, and float64.
        scores: Scratch space, float32 of shape (n_attributes + GROUP_COUNT,).
    """
    # An attribute of every sampled item has the very sum `total`, so its evenness is exactly 0.
    for position in range(len(touched)):
        marginal = marginals[touched[position]]
        scores[position] = marginal if marginal < total - marginal else total - marginal
    threshold = _estimate_threshold(scores[: len(touched)], len(top_shares), scores[len(scores) - GROUP_COUNT :])
    threshold = threshold if threshold > 0 else 0.0
    top_shares[:] = threshold
    lowest_score = float32(threshold)
    for position in range(len(touched)):
        if scores[position] < lowest_score:
            continue
        marginal = marginals[touched[position]]
        evenness = marginal if marginal < total - marginal else total - marginal
        if evenness > threshold:
            insert_top_k(top_attributes, top_shares, int64(touched[position]), evenness)
            threshold = top_shares[len(top_shares) - 1]
    for rank in range(len(top_attributes)):
        top_shares[rank] = marginals[top_attributes[rank]] / total if top_attributes[rank] >= 0 else 0.0
    for position in range(len(touched)):
        marginals[touched[position]] = 0


@noalloc_kernel
def write_holder_masks(
    blocks: AttributeBlocks, sample: np.ndarray, attributes: np.ndarray, masks: np.ndarray, attribute_bits: np.ndarray
) -> None:
    """Set bit `i` of each sampled item's uint32 mask if it has `attributes[i]`, for up to `MASK_WIDTH` attributes.

    `attribute_bits` is uint32 zeros, one for each attribute and padding lane, and is left so.
    """
    for bit in range(len(attributes)):
        if attributes[bit] >= 0:
            attribute_bits[attributes[bit]] = 1 << bit
    for particle in range(len(sample)):
        item = uint64(sample[particle])
        mask = np.uint32(0)
        block = uint64(blocks.starts[item])
        while block < blocks.starts[item + uint64(1)]:
            for lane in range(LANE_COUNT):
                mask = np.uint32(mask | attribute_bits[blocks.attributes[block, lane]])
            block += uint64(1)
        masks[particle] = mask
    for bit in range(len(attributes)):
        if attributes[bit] >= 0:
            attribute_bits[attributes[bit]] = 0


@noalloc_kernel
def split_groups(groups: np.ndarray, masks: np.ndarray, bit: int, numbers: np.ndarray) -> int:
    """Split the uint8 `groups` of the sampled items by `bit` of their `masks`, and return the number of groups.

    `numbers` is scratch space: int16 of shape (2 * SAMPLE_SIZE,).
    """
    numbers[:] = -1
    group_count = 0
    for particle in range(len(groups)):
        half = uint64(2 * int64(groups[particle]) + (int64(masks[particle]) >> bit & 1))
        if numbers[half] < 0:
            numbers[half] = group_count
            group_count += 1
        groups[particle] = numbers[half]
    return group_count


@noalloc_kernel
def compute_weighted_entropy(yes: float, total: float) -> float:
    """`total` times the entropy, in bits, of an answer that is yes with probability `yes / total`."""
    if not 0 < yes < total:
        return 0.0
    return -yes * np.log2(yes / total) - (total - yes) * np.log2(1 - yes / total)


@noalloc_kernel
def write_chain_gains(
    groups: np.ndarray, group_count: int, masses: np.ndarray, masks: np.ndarray, gains: np.ndarray, sums: np.ndarray
) -> None:
    """Write to `gains[i]` the entropy of the answer about bit `i` of `masks`, given the group.

    Args:
        groups, masses, masks: uint8, float32 and uint32, for each sampled item.
        sums: Scratch space, float32 of shape (SAMPLE_SIZE * (MASK_WIDTH + 1),).
    """
    totals = sums[group_count * MASK_WIDTH :]
    sums[: group_count * (MASK_WIDTH + 1)] = 0
    for particle in range(len(groups)):
        totals[groups[particle]] += masses[particle]
        add_masked(sums, int64(groups[particle]) * MASK_WIDTH, masks[particle], masses[particle])
    for bit in range(len(gains)):
        gain = 0.0
        for group in range(group_count):
            gain += compute_weighted_entropy(np.float64(sums[group * MASK_WIDTH + bit]), np.float64(totals[group]))
        gains[bit] = gain

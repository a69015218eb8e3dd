"""Each item's attributes in blocks of one length, for the hottest loops.

A loop over an item's attributes mispredicts its exit about once for each item, which costs more than its work.
A loop over a block is unrolled, and most items have one block.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from mtamcr_env.data.catalogue import Catalogue

LANE_COUNT = 8


class AttributeBlocks(NamedTuple):
    """Item `i` has rows `starts[i]:starts[i + 1]` of `attributes`, whose shape is (blocks, LANE_COUNT).

    An unused lane holds `n_attributes + lane`, so an array that `attributes` indexes needs `LANE_COUNT` more entries.
    """

    starts: np.ndarray
    attributes: np.ndarray


_BLOCKS: WeakKeyDictionary[Catalogue, AttributeBlocks] = WeakKeyDictionary()


def get_attribute_blocks(catalogue: Catalogue) -> AttributeBlocks:
    """The blocks of `catalogue`, built on first use."""
    if catalogue not in _BLOCKS:
        edge_starts = catalogue.matrix.indptr
        degrees = np.diff(edge_starts)
        starts = np.append(0, np.cumsum(-(-degrees // LANE_COUNT)))
        dtype = np.uint16 if catalogue.n_attributes + LANE_COUNT <= 2**16 else np.uint32
        attributes = np.tile(np.arange(LANE_COUNT, dtype=dtype) + catalogue.n_attributes, (starts[-1], 1))
        offsets = np.repeat(LANE_COUNT * starts[:-1] - edge_starts[:-1], degrees)
        attributes.reshape(-1)[offsets + np.arange(len(offsets))] = catalogue.matrix.indices
        _BLOCKS[catalogue] = AttributeBlocks(starts.astype(np.uint32), attributes)
    return _BLOCKS[catalogue]

"""The dialogue so far as a short vector: each turn's outcome, and how many candidates are left."""

import numpy as np

from mtamcr_env.conversations import Conversations
from mtamcr_env.rules.settings import MISSED, NONE_ACCEPTED, SOME_ACCEPTED, Rules

COUNT_BINS = np.array([10, 50, 100, 200, 300, 500, 1000])
OUTCOMES = np.array([SOME_ACCEPTED, NONE_ACCEPTED, MISSED])


def get_dialogue_size(rules: Rules) -> int:
    return rules.max_turns * len(OUTCOMES) + len(COUNT_BINS)


def encode_dialogue(conversations: Conversations, item_counts: np.ndarray, training_rules: Rules) -> np.ndarray:
    """Each turn's outcome, one-hot, then the bins that `item_counts` exceed. Shape (n, dialogue size), float32."""
    outcomes = np.zeros((len(conversations), training_rules.max_turns), np.int32)
    played = conversations.field("outcomes")[:, : training_rules.max_turns]
    outcomes[:, : played.shape[1]] = played
    one_hot = (outcomes[:, :, None] == OUTCOMES).reshape(len(outcomes), -1)
    return np.hstack([one_hot, item_counts[:, None] > COUNT_BINS]).astype(np.float32)

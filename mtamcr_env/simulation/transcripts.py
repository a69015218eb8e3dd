"""A simulated conversation as lines of text, for rendering and for `Results.replay`."""

from collections.abc import Sequence

import numpy as np

from mtamcr_env.data.dataset import Names
from mtamcr_env.text.formatting import Exchange, format_dialogue, format_outcome
from mtamcr_env.text.terminal import sanitize_text


def build_exchange(option: int, choices: np.ndarray, answers: np.ndarray) -> Exchange:
    """One turn without its padding, from arrays of shape (width,) as in `info`."""
    sent = choices >= 0
    return int(option), choices[sent].tolist(), answers[sent].tolist()


def format_transcript(
    names: Names, user: int, target: int, opening: int, exchanges: Sequence[Exchange], *, done: bool, abandoned: bool
) -> list[str]:
    """The sanitized lines of a conversation. They name `target` only if it is `done`."""
    lines = [sanitize_text(f"Conversation with {names.user(user)}"), *format_dialogue(names, [opening], exchanges)]
    if abandoned:
        lines.append(sanitize_text(f"The user left. The target was {names.item(target)}."))
    elif done:
        lines.append(format_outcome(names, exchanges, target))
    return lines

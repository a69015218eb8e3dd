"""The agent interface, and the checks that the evaluator and a chat apply to an agent and its turns."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from mtamcr_env.conversations import Conversations
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.errors import MtamcrError
from mtamcr_env.rules.settings import ASK, RECOMMEND


class Turns(NamedTuple):
    """One turn for each of `n` conversations.

    Attributes:
        option: `ASK` or `RECOMMEND`, int64 of shape (n,).
        choices: Attribute or item ids, padded with -1, int64 of shape (n, rules.width).
    """

    option: np.ndarray
    choices: np.ndarray

    @classmethod
    def empty(cls, conversations: Conversations) -> Turns:
        """An `ASK` turn with no choices for each of `conversations`."""
        count = len(conversations)
        return cls(np.zeros(count, np.int64), np.full((count, conversations.rules.width), -1, np.int64))


@runtime_checkable
class Agent(Protocol):
    def act(self, conversations: Conversations) -> Turns:
        """The next turn of each conversation. A batch holds any conversations, in any order."""
        ...


def validate_turns(turns: Any, conversations: Conversations) -> Turns:
    """What an agent's `act(conversations)` returned, as int64 `Turns`. Raises `MtamcrError` if it is malformed."""
    count = len(conversations)
    width = conversations.rules.width
    expected = (
        f"act must return one option and {width} choices, integers padded with -1, for each of {count} conversations"
    )
    try:
        option, choices = (np.asarray(part) for part in turns)
    except (TypeError, ValueError) as error:
        raise MtamcrError(f"{expected}; got {turns!r:.100}.") from error
    if option.shape != (count,) or choices.shape != (count, width):
        raise MtamcrError(f"{expected}; got shapes {option.shape} and {choices.shape}.")
    if option.dtype.kind not in "iub" or choices.dtype.kind not in "iu":
        raise MtamcrError(f"{expected}; got dtypes {option.dtype} and {choices.dtype}.")
    if (invalid := (option != ASK) & (option != RECOMMEND)).any():
        raise MtamcrError(f"act returned option {option[invalid][0]}; expected ASK (0) or RECOMMEND (1).")
    id_count = max(conversations.catalogue.n_items, conversations.catalogue.n_attributes)
    if (invalid := (choices < -1) | (choices >= id_count)).any():
        raise MtamcrError(f"act returned choice {choices[invalid][0]}; expected -1 or an id below {id_count:,}.")
    return Turns(option.astype(np.int64), choices.astype(np.int64))


def check_agent_dataset(agent: Any, dataset: Dataset) -> None:
    """Raise `MtamcrError` if `agent.dataset` differs from `dataset` in anything but the test split."""
    own = getattr(agent, "dataset", None)
    if not isinstance(own, Dataset) or own is dataset or own.training_fingerprint == dataset.training_fingerprint:
        return
    raise MtamcrError(
        f"The agent was built for dataset {own.name!r} (fingerprint {own.training_fingerprint}), not for "
        f"{dataset.name!r} (fingerprint {dataset.training_fingerprint}). Both fingerprints exclude the test split."
    )

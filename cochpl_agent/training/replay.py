"""Experience replay, prioritised (Schaul et al., 2016) or with `alpha=0` uniform."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, get_type_hints

import numpy as np

from cochpl_agent.arrays import add_key_prefix, pad_last_axis, select_key_prefix
from mtamcr_env.storage import Arrays

MIN_ERROR = 0.01

_get_field_types = cache(get_type_hints)


def _flatten(transitions: Any, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in zip(transitions._fields, transitions, strict=True):
        if isinstance(value, np.ndarray):
            yield prefix + name, value
        else:
            yield from _flatten(value, f"{prefix}{name}.")


def _take(transition_type: Any, fields: Arrays, indices: np.ndarray, prefix: str = "") -> Any:
    return transition_type._make(
        fields[prefix + name].take(indices, axis=0)
        if field_type is np.ndarray
        else _take(field_type, fields, indices, f"{prefix}{name}.")
        for name, field_type in _get_field_types(transition_type).items()
    )


class Sample[Transitions](NamedTuple):
    """Drawn transitions, their indices in the buffer, and their importance weights, which are at most 1."""

    indices: np.ndarray
    transitions: Transitions
    weights: np.ndarray


class ReplayBuffer[Transitions]:
    """A ring of transitions. Its arrays grow with what it holds, not with `capacity`.

    Args:
        transition_type: A `NamedTuple` whose fields are arrays with one row for each transition, or such tuples.
            A field's last axis may vary between calls of `add` if it is padded with -1.
        capacity: The most transitions that it holds.
        alpha: The exponent of the priorities.
    """

    def __init__(self, transition_type: type[Transitions], capacity: int, alpha: float) -> None:
        self.transition_type = transition_type
        self.capacity = capacity
        self.alpha = alpha
        self.fields: Arrays = {}
        self.priorities = np.zeros(capacity)
        self.added_count = 0

    def __len__(self) -> int:
        return min(self.added_count, self.capacity)

    def add(self, transitions: Transitions) -> None:
        """Store `transitions` with the highest priority so far."""
        fields = dict(_flatten(transitions))
        count = len(next(iter(fields.values())))
        indices = (self.added_count + np.arange(count)) % self.capacity
        priority = self.priorities[: len(self)].max(initial=0) or 1.0
        self.added_count += count
        for name, values in fields.items():
            stored = self.fields.get(name, values[:0])
            if values.ndim > 1:
                width = max(stored.shape[-1], values.shape[-1])
                stored = pad_last_axis(stored, width)
                values = pad_last_axis(values, width)
            if len(stored) < len(self):
                added_rows = min(2 * len(self), self.capacity) - len(stored)
                stored = np.concatenate([stored, np.zeros((added_rows, *stored.shape[1:]), stored.dtype)])
            stored[indices] = values
            self.fields[name] = stored
        self.priorities[indices] = priority

    def take(self, indices: np.ndarray) -> Transitions:
        return _take(self.transition_type, self.fields, indices)

    def sample(self, count: int, beta: float, random: np.random.Generator) -> Sample[Transitions]:
        """One draw from each of `count` equal parts of the total priority. `beta` is the exponent of the weights."""
        bounds = np.cumsum(self.priorities[: len(self)])
        points = (np.arange(count) + random.random(count)) * (bounds[-1] / count)
        indices = np.minimum(np.searchsorted(bounds, points), len(self) - 1)
        weights = self.priorities[indices] ** -beta
        return Sample(indices, self.take(indices), (weights / weights.max()).astype(np.float32))

    def update_priorities(self, indices: np.ndarray, errors: np.ndarray) -> None:
        self.priorities[indices] = (np.abs(errors) + MIN_ERROR) ** self.alpha

    def get_state(self) -> Arrays:
        fields = add_key_prefix("field", {name: values[: len(self)] for name, values in self.fields.items()})
        return {"added": np.array(self.added_count), "priorities": self.priorities, **fields}

    def restore_state(self, state: Arrays) -> None:
        self.fields = select_key_prefix("field", state)
        self.added_count = int(state["added"])
        self.priorities = state["priorities"]

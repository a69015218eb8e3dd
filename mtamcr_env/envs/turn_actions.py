"""`actions="turn"`: one step is a whole turn, and the observation is the public state."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mtamcr_env.compiled import are_in_range
from mtamcr_env.errors import MtamcrError
from mtamcr_env.rules import state
from mtamcr_env.rules.counting import CandidateCounter
from mtamcr_env.rules.settings import ASK, N_OUTCOMES, RECOMMEND
from mtamcr_env.simulation.simulator import Simulator, TurnResult


class TurnActions:
    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        dataset = simulator.dataset
        rules = simulator.rules
        self._counter = CandidateCounter(simulator.conversations, simulator.candidate_sets)
        self._columns = state.columns(rules.layout)
        self._id_count = max(dataset.n_items, dataset.n_attributes)
        choices = spaces.MultiDiscrete(np.full(rules.width, self._id_count + 1), start=np.full(rules.width, -1))
        self.action_space: spaces.Space[Any] = spaces.Dict({"option": spaces.Discrete(2), "choices": choices})

        fields: dict[str, spaces.Space[Any]] = {
            "user": spaces.Discrete(dataset.n_users + 1, start=-1),
            "turn": spaces.Discrete(rules.max_turns + 1),
            "n_items": spaces.Discrete(dataset.n_items + 1),
            "n_attributes": spaces.Discrete(dataset.n_attributes + 1),
        }
        highest = {"rejected_items": dataset.n_items - 1, "outcomes": N_OUTCOMES - 1}
        for name, columns in self._columns.items():
            high = rules.max_turns if name.endswith("_turn") else highest.get(name, dataset.n_attributes - 1)
            fields[name] = spaces.Box(0 if name == "outcomes" else -1, high, (columns.stop - columns.start,), np.int32)
        self.observation_space = spaces.Dict(fields)

    def begin(self, mask: np.ndarray) -> None:
        self._counter.update(mask)

    def batch_action(self, action: Any) -> Any:
        if not isinstance(action, Mapping):
            return action
        return {name: np.asarray(value)[None] for name, value in action.items()}

    def step(self, mask: np.ndarray, actions: Any) -> TurnResult:
        if not isinstance(actions, Mapping) or actions.keys() != {"option", "choices"}:
            raise MtamcrError("With actions='turn', an action is a dict with the keys 'option' and 'choices'.")
        options = np.asarray(actions["option"])
        choices = np.asarray(actions["choices"])
        if options.dtype.kind not in "iu" or choices.dtype.kind not in "iu":
            raise MtamcrError("An action's option and choices must be integers.")
        width = self.simulator.rules.width
        if options.shape != mask.shape or choices.shape != (len(mask), width):
            raise MtamcrError(f"Each action needs one option and {width} choices, padded with -1.")
        options = options.astype(np.int64)
        choices = choices.astype(np.int64, order="C")
        if not are_in_range(options, ASK, RECOMMEND) or not are_in_range(choices.ravel(), -1, self._id_count - 1):
            raise MtamcrError(f"An option is 0 or 1, and a choice is -1 or an id below {self._id_count:,}.")
        result = self.simulator.play(mask, options, choices)
        self._counter.update(mask)
        return result

    def observe(self, rows: Any) -> dict[str, Any]:
        states = self.simulator.conversations.rows[rows].copy()
        user, turn = states[..., state.USER : state.TURN + 1].T.astype(np.int64, order="C")
        item_count, attribute_count = self._counter.counts[:, rows].copy()
        observation = {"user": user, "turn": turn, "n_items": item_count, "n_attributes": attribute_count}
        return observation | {name: states[..., columns] for name, columns in self._columns.items()}

    observe_ended = observe

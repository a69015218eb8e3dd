"""`actions="choice"`: one step adds a shortlisted attribute or item to the turn, or sends it."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mtamcr_env.envs.shortlists import FIELDS, N_ACTIONS
from mtamcr_env.envs.turn_builder import TurnBuilder, validate_actions
from mtamcr_env.errors import MtamcrError
from mtamcr_env.inference.history_prior import Scorer, resolve_scorer
from mtamcr_env.inference.priors import ItemPrior, get_fitted_splits
from mtamcr_env.simulation.episodes import FIXED_LISTS
from mtamcr_env.simulation.simulator import Simulator, TurnResult


class ChoiceActions:
    def __init__(self, simulator: Simulator, scorer: Scorer | ItemPrior | None = None) -> None:
        self.simulator = simulator
        scorer = resolve_scorer(scorer, simulator.dataset)
        if simulator.split in FIXED_LISTS and simulator.split in get_fitted_splits(scorer):
            raise MtamcrError(f"The scorer was fitted on the {simulator.split} split. Play another, or fit it without.")
        self.builder = TurnBuilder(simulator.conversations, scorer, simulator.candidate_sets)
        self.action_space: spaces.Space[Any] = spaces.Discrete(N_ACTIONS)
        fields: dict[str, spaces.Space[Any]] = {
            name: spaces.Box(0, 1, (columns.stop - columns.start,), np.float32) for name, columns in FIELDS.items()
        }
        self.observation_space = spaces.Dict(fields | {"action_mask": spaces.MultiBinary(N_ACTIONS)})

    def begin(self, mask: np.ndarray) -> None:
        self.builder.begin(mask)

    def batch_action(self, action: Any) -> Any:
        return np.asarray(action).reshape(-1)

    def step(self, mask: np.ndarray, actions: Any) -> TurnResult | None:
        if self.simulator.strict:
            self._refuse_masked_actions(mask, actions)
        sending_count, sending, masked = self.builder.append_choices(mask, actions)
        if not sending_count:
            return None
        result = self.simulator.play(sending, *self.builder.get_turns())
        np.add(result.illegal, masked, out=result.illegal)
        self.builder.end_turns(sending, result.done)
        return result

    def _refuse_masked_actions(self, mask: np.ndarray, actions: Any) -> None:
        actions = validate_actions(actions, len(mask))
        is_open = self.builder.get_action_masks()
        refused = mask & ((actions[:, None] == np.arange(N_ACTIONS)) & ~is_open).any(axis=1)
        if refused.any():
            env_index = refused.argmax()
            open_actions = np.flatnonzero(is_open[env_index]).tolist()
            raise MtamcrError(f"Action {actions[env_index]} is masked. Choose from {open_actions}.")

    def observe(self, rows: Any) -> dict[str, Any]:
        self.builder.update()
        return self.builder.observe(rows)

    def observe_ended(self, env_index: int) -> dict[str, Any]:
        return self.builder.observe(env_index)

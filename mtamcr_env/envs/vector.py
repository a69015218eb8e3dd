"""The native vector environment: many conversations in each compiled call."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from mtamcr_env.conversations import Conversations
from mtamcr_env.envs.interface import (
    build_final_info,
    build_reset_info,
    build_step_info,
    get_turn_builder,
    make_interface,
)
from mtamcr_env.envs.rendering import METADATA, Dialogues
from mtamcr_env.errors import MtamcrError
from mtamcr_env.simulation.simulator import TurnResult


def _add_masks(info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Add the masks by which Gymnasium says which environments have each key."""
    return info | {f"_{name}": mask.copy() for name in info}


class ConversationVectorEnv(VectorEnv):
    """`num_envs` copies of `ConversationEnv`, with its settings.

    Environment `i` of `n` plays what a single one plays on `train` with `seed + i`. On a fixed list, with seed 0, it
    plays what a single one plays with `shard=(i, n)`.
    """

    metadata = METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __new__(cls, num_envs: int = 1, actions: str = "choice", *args: Any, **settings: Any) -> Any:
        if actions != "text":
            return super().__new__(cls)
        from mtamcr_env.envs.text import make_text_vector_env

        return make_text_vector_env(num_envs, *args, **settings)

    def __init__(
        self,
        num_envs: int = 1,
        actions: str = "choice",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        try:
            self.autoreset_mode = AutoresetMode(autoreset_mode)
        except ValueError:
            modes = [mode.value for mode in AutoresetMode]
            raise MtamcrError(f"autoreset_mode must be one of {modes}, not {autoreset_mode!r}.") from None
        self.metadata = METADATA | {"autoreset_mode": self.autoreset_mode}
        self._interface = make_interface(num_envs, actions, **settings)
        self._simulator = self._interface.simulator
        self.dataset = self._simulator.dataset
        self.rules = self._simulator.rules
        self.rewards = self._simulator.rewards
        self.num_envs = num_envs
        self.render_mode = render_mode
        self.single_observation_space = self._interface.observation_space
        self.single_action_space = self._interface.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._dialogues = None if render_mode is None else Dialogues(self._simulator, render_mode)
        self._all = np.ones(num_envs, bool)
        self._ended = np.zeros(num_envs, bool)
        self._is_started = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Start new conversations in all environments, or in those of the bool array `options["reset_mask"]`."""
        if isinstance(seed, list | tuple):
            raise MtamcrError("Pass one integer seed. Environment i then draws as a single one does with seed + i.")
        options = dict(options or {})
        mask = np.array(options.pop("reset_mask", self._all))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise MtamcrError(f"reset_mask must be a bool array of shape ({self.num_envs},) with at least one True.")
        if not self._is_started and not mask.all():
            raise gymnasium.error.ResetNeeded("Reset all environments once before passing a reset_mask.")
        super().reset(seed=seed)
        if seed is not None or not self._is_started:
            self._simulator.sampler.reset_seed(int(self.np_random.integers(2**62)) if seed is None else seed, mask)
        self._begin(mask, options)
        self._is_started = True
        return self._interface.observe(slice(None)), _add_masks(build_reset_info(self._simulator), mask)

    def step(self, actions: Any) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._is_started:
            raise gymnasium.error.ResetNeeded("No conversation is under way. Call reset() first.")
        if self.autoreset_mode != AutoresetMode.NEXT_STEP and self._ended.any():
            ended = np.flatnonzero(self._ended).tolist()
            raise gymnasium.error.ResetNeeded(f"Environments {ended} have ended. Reset them with a reset_mask.")
        playing = ~self._ended
        result = self._interface.step(playing, actions)
        if result is None:
            result = TurnResult.allocate(np.zeros(self.num_envs, np.int64), self.rules.width)
        elif self._dialogues:
            self._dialogues.note(result)
        info = build_step_info(self._simulator, result)
        ending = build_final_info(self._simulator, result) if np.count_nonzero(result.done) else {}
        if self.autoreset_mode == AutoresetMode.SAME_STEP:
            restarting = result.done
            final_info = {name: value.copy() for name, value in info.items()} | ending if ending else {}
            info = _add_masks(info, ~result.done)
            if ending:
                finals = {
                    "final_obs": self._observe_ended(result.done),
                    "final_info": _add_masks(final_info, result.done),
                }
                info |= _add_masks(finals, result.done)
        else:
            restarting = self._ended
            info = _add_masks(info, playing) | _add_masks(ending, result.done)
        self._ended = self._ended | result.done
        if np.count_nonzero(restarting):
            self._begin(restarting)
            info |= _add_masks(build_reset_info(self._simulator), self._all)
        return self._interface.observe(slice(None)), result.reward, result.done, np.zeros(self.num_envs, bool), info

    def _begin(self, mask: np.ndarray, options: dict[str, Any] | None = None) -> None:
        try:
            self._simulator.begin(mask, options)
        except BaseException:
            self._is_started = False  # the simulator may be ahead of the interface
            raise
        self._interface.begin(mask)
        self._ended = self._ended & ~mask
        if self._dialogues:
            self._dialogues.begin(mask)

    def _observe_ended(self, mask: np.ndarray) -> np.ndarray:
        observations = np.full(self.num_envs, None, object)
        for env_index in np.flatnonzero(mask).tolist():
            observations[env_index] = self._interface.observe_ended(env_index)
        return observations

    def render(self) -> Any:
        """One frame or text for each environment."""
        return tuple(map(self._dialogues.render, range(self.num_envs))) if self._dialogues else None

    def action_masks(self) -> np.ndarray:
        """Which actions are open, as bool of shape (num_envs, 21)."""
        return get_turn_builder(self._interface).get_action_masks()

    def shortlist_ids(self) -> np.ndarray:
        """The attribute behind each of actions 0 to 9 and the item behind 10 to 19, or -1; shape (num_envs, 20)."""
        return get_turn_builder(self._interface).get_shortlist_ids()

    def get_conversations(self) -> Conversations:
        """A copy of the public states, as an `Agent` takes them."""
        return self._simulator.conversations[:]

    def get_pairs(self) -> np.ndarray:
        """The (user, target) rows that `info["place"]` indexes. They are for analysis, never for an agent."""
        return self._simulator.sampler.pairs

    def compute_item_masks(self) -> np.ndarray:
        """Which items may be recommended, as bool of shape (num_envs, n_items)."""
        return self._simulator.conversations.compute_item_masks()

    def compute_attribute_masks(self) -> np.ndarray:
        """Which attributes may be asked, as bool of shape (num_envs, n_attributes)."""
        return self._simulator.conversations.compute_attribute_masks()

    def candidate_items(self, env_index: int) -> np.ndarray:
        """The ids of the candidate items of environment `env_index`, in increasing order."""
        return self._simulator.conversations.candidate_items(env_index)

    def candidate_attributes(self, env_index: int) -> np.ndarray:
        """The ids of the candidate attributes of environment `env_index`, in increasing order."""
        return self._simulator.conversations.candidate_attributes(env_index)

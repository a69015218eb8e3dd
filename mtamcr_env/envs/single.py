"""The Gymnasium environment for one conversation at a time."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mtamcr_env.envs.interface import (
    build_final_info,
    build_reset_info,
    build_step_info,
    get_env_info,
    get_turn_builder,
    make_interface,
)
from mtamcr_env.envs.single_base import SingleEnv
from mtamcr_env.simulation.simulator import TurnResult


class ConversationEnv(SingleEnv[dict[str, Any], Any]):
    """Find the item that a simulated user has in mind, by asking about attributes and showing lists.

    The user opens with one attribute of the target. Each turn asks about up to `max_attributes` attributes
    or lists up to `max_items` items, and is answered as a whole. The episode terminates when a list holds
    the target, or after `max_turns` turns.

    With `actions="choice"`, actions 0 to 9 add a shortlisted attribute to the turn, 10 to 19 add a
    shortlisted item, and 20 sends it. With `actions="turn"`, an action is a whole turn in catalogue ids.
    With `actions="text"`, the constructor returns a `TextEnv`.
    docs/environments.md specifies the observations, rewards, settings and `info`.
    """

    def __new__(cls, actions: str = "choice", *args: Any, **settings: Any) -> Any:
        if actions != "text":
            return super().__new__(cls)
        from mtamcr_env.envs.text import TextEnv

        return TextEnv(*args, **settings)

    def __init__(
        self, actions: str = "choice", render_mode: str | None = None, fixed_info_keys: bool = False, **settings: Any
    ) -> None:
        self._interface = make_interface(1, actions, **settings)
        super().__init__(self._interface.simulator, render_mode)
        self.observation_space = self._interface.observation_space
        self.action_space = self._interface.action_space
        self.option_space: spaces.Space[Any] = spaces.Discrete(2)
        self._fixed_info_keys = fixed_info_keys
        no_turn = TurnResult.allocate(np.zeros(1, np.int64), self.rules.width)
        self._final_placeholders = (
            get_env_info(build_final_info(self._simulator, no_turn), 0) if fixed_info_keys else {}
        )
        self._no_turn_info = get_env_info(build_step_info(self._simulator, no_turn), 0) | self._final_placeholders

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        self._begin_conversation(seed, options)
        self._interface.begin(self._mask)
        observation = self._interface.observe(0)
        if self._dialogues:
            self._dialogues.begin(self._mask)
        self._is_running = True
        info = get_env_info(build_reset_info(self._simulator), 0)
        self._no_turn_info |= info
        return observation, self._copy_no_turn_info() if self._fixed_info_keys else info

    def step(self, action: Any) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        if not self._is_running:
            raise gymnasium.error.ResetNeeded("No conversation is under way. Call reset() first.")
        result = self._interface.step(self._mask, self._interface.batch_action(action))
        if result is None:
            return self._interface.observe(0), 0.0, False, False, self._copy_no_turn_info()
        if self._dialogues:
            self._dialogues.note(result)
        info = get_env_info(build_step_info(self._simulator, result), 0)
        done = result.done.item()
        self._is_running = not done
        info |= get_env_info(build_final_info(self._simulator, result), 0) if done else self._final_placeholders
        return self._interface.observe(0), result.reward.item(), done, False, info

    def _copy_no_turn_info(self) -> dict[str, Any]:
        info = self._no_turn_info.copy()
        for name in ("choices", "answers", "reward_parts"):
            info[name] = info[name].copy()
        return info

    def action_masks(self) -> np.ndarray:
        """Which actions are open, as booleans. The observation's `action_mask` holds the same as int8."""
        return get_turn_builder(self._interface).get_action_masks()[0]

    def shortlist_ids(self) -> np.ndarray:
        """The attribute behind each of actions 0 to 9 and the item behind 10 to 19, or -1."""
        return get_turn_builder(self._interface).get_shortlist_ids()[0]

"""What the environments of one conversation share, whatever their observations and actions."""

from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np

from mtamcr_env.conversations import Conversations
from mtamcr_env.envs.rendering import METADATA, Dialogues
from mtamcr_env.simulation.simulator import Simulator


class SingleEnv[Observation, Action](gymnasium.Env[Observation, Action]):
    """Seeding, rendering and the public state, over a `simulator` with one conversation."""

    metadata = METADATA

    def __init__(self, simulator: Simulator, render_mode: str | None) -> None:
        self._simulator = simulator
        self.dataset = simulator.dataset
        self.rules = simulator.rules
        self.rewards = simulator.rewards
        self.render_mode = render_mode
        self.metadata = deepcopy(METADATA)  # Gymnasium's vector environments write to it
        self._dialogues = None if render_mode is None else Dialogues(simulator, render_mode)
        self._mask = np.ones(1, bool)
        self._is_seeded = False
        self._is_running = False

    def _begin_conversation(self, seed: int | None, options: dict[str, Any] | None) -> None:
        """The first part of `reset`. The caller sets `_is_running` once it has an observation."""
        super().reset(seed=seed)
        if seed is not None or not self._is_seeded:
            sampler_seed = int(self.np_random.integers(2**62)) if seed is None else seed
            self._simulator.sampler.reset_seed(sampler_seed, self._mask)
            self._is_seeded = True
        self._is_running = False  # until the simulated user and the scorer, which may raise, have returned
        self._simulator.begin(self._mask, options)

    def render(self) -> Any:
        return self._dialogues.render(0) if self._dialogues else None

    def get_conversations(self) -> Conversations:
        """A copy of the public state, which any `Agent` can act on."""
        return self._simulator.conversations[:]

    def candidate_items(self) -> np.ndarray:
        """The ids of the items that may be recommended, in increasing order."""
        return self._simulator.conversations.candidate_items()

    def candidate_attributes(self) -> np.ndarray:
        """The ids of the attributes that may be asked, in increasing order."""
        return self._simulator.conversations.candidate_attributes()

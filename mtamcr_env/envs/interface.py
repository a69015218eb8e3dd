"""What the single and the vector environment share: a kind of action over a simulator, and `info`."""

from collections.abc import Iterable
from inspect import signature
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from gymnasium import spaces

from mtamcr_env.envs.choice_actions import ChoiceActions
from mtamcr_env.envs.turn_actions import TurnActions
from mtamcr_env.errors import MtamcrError, check_name
from mtamcr_env.metrics import hdcg
from mtamcr_env.rules.settings import MAX_CHOICES, MAX_TURNS
from mtamcr_env.simulation import episodes
from mtamcr_env.simulation.simulator import Simulator, TurnResult

if TYPE_CHECKING:
    from mtamcr_env.envs.turn_builder import TurnBuilder

SETTINGS = ("actions", "render_mode", "scorer", *list(signature(Simulator).parameters)[1:])
_HDCG_TABLE = hdcg(*np.ogrid[: MAX_TURNS + 1, : MAX_CHOICES + 1])


class Interface(Protocol):
    """A kind of action. A `mask`, bool of shape (env_count,), selects the environments that take part."""

    simulator: Simulator
    observation_space: spaces.Dict
    action_space: spaces.Space[Any]

    def begin(self, mask: np.ndarray) -> None:
        """Called once the simulator has started new conversations."""

    def batch_action(self, action: Any) -> Any:
        """A single environment's `action` as a batch of one."""

    def step(self, mask: np.ndarray, actions: Any) -> TurnResult | None:
        """Take the batched `actions`. None if no turn was sent."""

    def observe(self, rows: Any) -> dict[str, Any]:
        """The observation of the environments that `rows`, an index or a slice, selects; in new arrays."""

    def observe_ended(self, env_index: int) -> dict[str, Any]:
        """`observe` for a conversation that has ended, without the work that the others may need."""


class UnknownSettingError(MtamcrError, TypeError):
    """Libraries such as TorchRL try keywords of their own, and retry on a `TypeError` in Python's words."""


def _check_settings(names: Iterable[str]) -> None:
    for name in names:
        try:
            check_name("setting", name, SETTINGS)
        except MtamcrError as error:
            raise UnknownSettingError(f"The environment got an unexpected keyword argument {name!r}. {error}") from None


def make_interface(env_count: int, actions: str, scorer: Any = None, **settings: Any) -> Interface:
    check_name("kind of action", actions, ["choice", "turn", "text"])
    _check_settings(settings)
    if actions == "choice":
        return ChoiceActions(Simulator(env_count, **settings), scorer)
    if scorer is not None:
        raise MtamcrError("A scorer ranks the shortlists of actions='choice'; actions='turn' has none.")
    return TurnActions(Simulator(env_count, **settings))


def get_turn_builder(interface: Interface) -> TurnBuilder:
    if not isinstance(interface, ChoiceActions):
        raise MtamcrError(
            "Only actions='choice' has action masks and shortlists. With actions='turn', the legal choices are "
            "candidate_items() and candidate_attributes()."
        )
    return interface.builder


def build_reset_info(simulator: Simulator) -> dict[str, np.ndarray]:
    return {"place": simulator.sampler.episode_specs[:, episodes.POSITION].copy()}


def build_step_info(simulator: Simulator, result: TurnResult) -> dict[str, np.ndarray]:
    return build_reset_info(simulator) | {
        "illegal": result.illegal,
        "choices": result.choices,
        "answers": result.answers,
        "reward_parts": result.reward_parts,
    }


def build_final_info(simulator: Simulator, result: TurnResult) -> dict[str, np.ndarray]:
    """Meaningful where `result.done`. Elsewhere the target is -1."""
    turns = np.where(result.abandoned, simulator.rules.max_turns, simulator.conversations.turn).astype(np.int64)
    return {
        "is_success": result.rank > 0,
        "turns": turns,
        "rank": result.rank,
        "hdcg": _HDCG_TABLE[turns, result.rank],
        "target": np.where(result.done, simulator.sampler.episode_specs[:, episodes.TARGET], -1),
        "abandoned": result.abandoned,
    }


def get_env_info(info: dict[str, np.ndarray], env_index: int) -> dict[str, Any]:
    """One environment's entries of a batched `info`, with scalars as Python numbers."""
    return {name: value.item(env_index) if value.ndim == 1 else value[env_index] for name, value in info.items()}

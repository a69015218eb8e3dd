"""Stable-Baselines3 on the native vector environment, and its models as agents."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from mtamcr_env.data.loading import DatasetLike
from mtamcr_env.envs.interface import get_env_info
from mtamcr_env.errors import MtamcrError, check_name
from mtamcr_env.extras import report_missing_extra
from mtamcr_env.inference.history_prior import Scorer
from mtamcr_env.policy_agent import PolicyAgent
from mtamcr_env.rules.settings import Rules

with report_missing_extra():
    from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

ENV_METHODS = ("action_masks", "shortlist_ids", "render", "candidate_items", "candidate_attributes")


class NativeVecEnv(VecEnv):
    """`gym.make_vec(env_id, n_envs, **settings)` as a `VecEnv`: all conversations step in one process and call.

    An `info` is empty until its conversation ends. It then holds the final `info` and `terminal_observation`.
    """

    def __init__(self, env_id: str, n_envs: int, **settings: Any) -> None:
        if settings.get("actions", "choice") != "choice":
            raise MtamcrError("Stable-Baselines3 takes no Dict actions. Use actions='choice', the default.")
        self.env: Any = gymnasium.make_vec(env_id, n_envs, autoreset_mode=AutoresetMode.SAME_STEP, **settings)
        super().__init__(n_envs, self.env.single_observation_space, self.env.single_action_space)
        self.metadata["render_fps"] = self.env.metadata["render_fps"]

    def reset(self) -> dict[str, np.ndarray]:
        if any(options != self._options[0] for options in self._options):
            raise MtamcrError("The native vector environment takes one dict of reset options for all environments.")
        observation, info = self.env.reset(seed=self._seeds[0], options=self._options[0])
        self.reset_infos = [{"place": position} for position in info["place"].tolist()]
        self._reset_seeds()
        self._reset_options()
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observation, reward, done, _, info = self.env.step(self._actions)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        final = {name: value for name, value in info.get("final_info", {}).items() if not name.startswith("_")}
        for env_index in np.flatnonzero(done).tolist():
            infos[env_index] = get_env_info(final, env_index)
            infos[env_index] |= {"terminal_observation": info["final_obs"][env_index], "TimeLimit.truncated": False}
            self.reset_infos[env_index] = {"place": int(info["place"][env_index])}
        return observation, reward.astype(np.float32), done, infos

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise MtamcrError("The environments of NativeVecEnv share their attributes. Omit indices.")
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        check_name("method for env_method", method_name, ENV_METHODS)
        method = getattr(self.env, method_name)
        env_indices = self._get_indices(indices)
        if method_name in ("candidate_items", "candidate_attributes"):
            return [method(env_index) for env_index in env_indices]
        results = method(*args, **kwargs)
        return [None if results is None else results[env_index] for env_index in env_indices]

    def env_is_wrapped(self, wrapper_class: type[gymnasium.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def get_images(self) -> list[Any]:
        return self.env_method("render")

    def close(self) -> None:
        self.env.close()


def as_agent(
    model: BaseAlgorithm, dataset: DatasetLike, rules: Rules | None = None, scorer: Scorer | None = None
) -> PolicyAgent:
    """A model's most likely actions as an `Agent`. Give the `rules` and the `scorer` that it was trained with."""

    def policy(observation: dict[str, np.ndarray]) -> np.ndarray:
        maskable = isinstance(model.policy, MaskableActorCriticPolicy)
        masks: dict[str, Any] = {"action_masks": observation["action_mask"].astype(bool)} if maskable else {}
        return model.predict(observation, deterministic=True, **masks)[0]

    return PolicyAgent(policy, dataset, rules, scorer)

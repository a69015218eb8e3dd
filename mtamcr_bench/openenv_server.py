"""Serves the text environment through OpenEnv: `python -m mtamcr_bench.openenv_server --dataset lastfm`."""

import argparse
import json
import sys
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from mtamcr_env.data.loading import DatasetLike, load_dataset
from mtamcr_env.envs.text import TextEnv
from mtamcr_env.errors import MtamcrError, check_range
from mtamcr_env.extras import report_missing_extra

with report_missing_extra():
    import uvicorn
    from fastapi import FastAPI
    from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class TextAction(Action):
    """A reply that ends with `ask: NAME; NAME` or `recommend: NAME; NAME`."""

    message: str


class TextObservation(Observation):
    """The prompt. `metadata` holds the Gymnasium `info`."""

    prompt: str


def _create_observation(prompt: str, info: dict[str, Any], **fields: Any) -> TextObservation:
    metadata = {name: np.asarray(value).tolist() for name, value in info.items()}
    return TextObservation(prompt=prompt, metadata=metadata, **fields)


class OpenEnvAdapter(Environment[TextAction, TextObservation, State]):
    """One session's `TextEnv`, built with `settings`."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._env = TextEnv(**settings)
        self._state = State()

    def reset(self, seed: int | None = None, episode_id: str | None = None, **options: Any) -> TextObservation:
        """Start a conversation. `options` are those of `TextEnv.reset`."""
        observation = _create_observation(*self._env.reset(seed=seed, options=options))
        self._state = State(episode_id=episode_id or str(uuid4()))
        return observation

    def step(self, action: TextAction, timeout_s: float | None = None, **options: Any) -> TextObservation:
        prompt, reward, terminated, _, info = self._env.step(action.message)
        self._state.step_count += 1
        return _create_observation(prompt, info, reward=reward, done=terminated)

    @property
    def state(self) -> State:
        return self._state


def create_app(dataset: DatasetLike, max_sessions: int = 64, **settings: Any) -> FastAPI:
    """An OpenEnv application with at most `max_sessions` WebSocket sessions. `settings` go to each `TextEnv`."""
    check_range("max_sessions", max_sessions, 1, 2**16, whole=True)
    create_adapter = partial(OpenEnvAdapter, dataset=load_dataset(dataset), **settings)
    # Refuse invalid settings and compile the kernels before a client connects.
    adapter = create_adapter()
    adapter.reset(seed=0)
    adapter.step(TextAction(message=adapter._env.sample_random_action()))
    return create_fastapi_app(create_adapter, TextAction, TextObservation, max_concurrent_envs=max_sessions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="demo", help="a built-in name, or the directory of an import")
    parser.add_argument("--settings", type=json.loads, default={}, help="environment settings, as a JSON object")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max-sessions", type=int, default=64)
    args = parser.parse_args()
    if not isinstance(args.settings, dict):
        parser.error('--settings must be a JSON object, such as {"max_turns": 10}')
    try:
        app = create_app(**{"dataset": args.dataset, "max_sessions": args.max_sessions} | args.settings)
    except MtamcrError as error:
        sys.exit(f"error: {error}")
    uvicorn.run(app, host=args.host, port=args.port)


if __name__ == "__main__":
    main()

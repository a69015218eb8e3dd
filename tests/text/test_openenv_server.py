import socket
from threading import Thread

import pytest
import uvicorn
from openenv.core import GenericEnvClient

from mtamcr_bench.openenv_server import TextAction, create_app
from mtamcr_env import MtamcrError
from mtamcr_env.envs.text import TextEnv


@pytest.fixture(scope="module")
def base_url():
    server = uvicorn.Server(uvicorn.Config(create_app("demo", max_turns=3), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def test_sessions_match_local_envs(base_url):
    with GenericEnvClient(base_url=base_url).sync() as first, GenericEnvClient(base_url=base_url).sync() as second:
        sessions = [(client, TextEnv(dataset="demo", max_turns=3)) for client in (first, second)]
        for seed, (client, env) in enumerate(sessions):
            assert client.reset(seed=seed).observation["prompt"] == env.reset(seed=seed)[0]
        for _ in range(3):
            for client, env in sessions:
                action = env.sample_random_action()
                result = client.step({"message": action})
                prompt, reward, terminated, _, info = env.step(action)
                assert (result.observation["prompt"], result.reward, result.done) == (prompt, reward, terminated)
        assert result.observation["metadata"]["target"] == info["target"]
        assert second.state()["step_count"] == 3
        with pytest.raises(RuntimeError, match="reset"):
            second.step({"message": "ask: noir"})


def test_action_has_one_required_field():
    assert TextAction.model_json_schema()["required"] == ["message"]  # verifiers then sends a plain reply


def test_invalid_setting_fails_at_start():
    with pytest.raises(MtamcrError, match="max_turns"):
        create_app("demo", max_turns=0)

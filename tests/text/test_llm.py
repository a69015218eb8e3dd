import json
import os
import pickle
import re
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Barrier, Event, Thread

import gymnasium as gym
import pytest

from mtamcr_bench.llm import ChatClient, LanguageModelAgent, LanguageModelUser, Usage
from mtamcr_env import MtamcrError, evaluate
from mtamcr_env.envs.text import TextEnv

KEY = "secret-test-key"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, body))
        reply = self.server.respond(body["messages"][-1]["content"])
        if reply is None:
            return
        if isinstance(reply, str):
            usage = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
            reply = (200, {"choices": [{"message": {"role": "assistant", "content": reply}}], "usage": usage})
        payload = json.dumps(reply[1]).encode()
        self.send_response(reply[0])
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.send_header("Retry-After-Ms", "1")
        self.send_header("Location", "/redirected")
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *args):
        pass


@pytest.fixture
def endpoint(monkeypatch, tmp_path):
    """A loopback endpoint. `respond` maps the last message to a reply, to (status, body), or to None to hang up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.respond = str.upper
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        monkeypatch.setenv("MTAMCR_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("MTAMCR_LLM_BASE_URL", server.url)
        monkeypatch.setenv("MTAMCR_LLM_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/default")  # so that a fallback would stay on loopback
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def send(client, *texts):
    return client.complete_chats([[{"role": "user", "content": text}] for text in texts])


def recommend_shortlist(prompt):
    return "recommend: " + re.search("Likely items: (.*)", prompt)[1]


def test_concurrent_requests_keep_their_order(endpoint):
    barrier = Barrier(3, timeout=20)
    endpoint.respond = lambda text: text.upper() if barrier.wait() >= 0 else None
    assert send(ChatClient("model", concurrency=3), "a", "b", "c") == ["A", "B", "C"]


def test_cache_and_usage(endpoint):
    client = ChatClient("model")
    assert send(client, "a", "b", "a") == ["A", "B", "A"]
    assert client.usage == Usage(requests=2, cached_replies=1, prompt_tokens=14, completion_tokens=4)
    assert send(ChatClient("model"), "a") == ["A"]
    assert len(endpoint.requests) == 2
    for other in (ChatClient("other"), ChatClient("model", seed=1), ChatClient("model", cache=False)):
        send(other, "a")
    assert len(endpoint.requests) == 5


def test_retries(endpoint):
    endpoint.respond = lambda text: (429, {}) if len(endpoint.requests) < 3 else "ok"
    assert send(ChatClient("model", max_retries=2), "a") == ["ok"]
    assert len(endpoint.requests) == 3


def test_failure_stops_the_batch_and_keeps_earlier_replies(endpoint):
    endpoint.respond = lambda text: (500, {}) if text == "b" else "ok"
    client = ChatClient("model", concurrency=1, max_retries=0)
    with pytest.raises(MtamcrError, match="500"):
        send(client, "a", "b", "c")
    assert send(client, "a") == ["ok"]
    assert len(endpoint.requests) == 2


def test_timeout(endpoint):
    release = Event()
    endpoint.respond = lambda text: release.wait(20) and None
    with pytest.raises(MtamcrError, match="timed out"):
        send(ChatClient("model", timeout=0.05, max_retries=0), "a")
    release.set()


@pytest.mark.parametrize("response", [(200, {"status": "ok"}), (200, "text"), (307, {})])
def test_response_that_is_not_a_completion(endpoint, response):
    endpoint.respond = lambda text: response
    with pytest.raises(MtamcrError, match=re.escape(endpoint.url)):
        send(ChatClient("model"), "a")
    assert len(endpoint.requests) == 1  # a redirect is not followed


def test_endpoint_must_be_named(endpoint, monkeypatch):
    monkeypatch.delenv("MTAMCR_LLM_BASE_URL")
    with pytest.raises(MtamcrError, match="No endpoint is named"):
        ChatClient("model")
    for url in (endpoint.url.replace("//", f"//user:{KEY}@"), f"{endpoint.url}?key={KEY}", "127.0.0.1/v1"):
        with pytest.raises(MtamcrError, match="base_url must be") as error:
            ChatClient("model", url)
        assert KEY not in str(error.value)


def test_keys_go_only_to_their_endpoint(endpoint, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: ambient\nauthorization: Bearer ambient")
    send(ChatClient("model"), "a")
    send(ChatClient("model", f"{endpoint.url}/other"), "a")
    (_, paired, _), (_, other, _) = endpoint.requests
    assert paired["Authorization"] == f"Bearer {KEY}"
    assert KEY not in str(other)
    assert "ambient" not in f"{paired}{other}"


def test_key_is_not_in_errors_or_pickles(endpoint):
    endpoint.respond = lambda text: (401, {"error": {"message": f"Incorrect key {KEY}"}})
    client = ChatClient("model")
    with pytest.raises(MtamcrError, match="401") as error:
        send(client, "a")
    assert KEY not in "".join(traceback.format_exception(error.value))
    assert KEY.encode() not in pickle.dumps(client)


def test_agent_scores_as_in_the_text_env(endpoint):
    endpoint.respond = recommend_shortlist
    agent = LanguageModelAgent("demo", model="model")
    agent.fit()
    results = evaluate(agent, "demo", split="valid", episodes=4)
    env = TextEnv(dataset="demo", split="valid", shard=(0, 1), scorer=agent.prior)
    prompts = []
    for turn_count in results.turns:
        prompt, _ = env.reset()
        terminated = False
        while not terminated:
            prompts.append(prompt)
            prompt, _, terminated, _, info = env.step(recommend_shortlist(prompt))
        assert info["turns"] == turn_count
    assert {body["messages"][0]["content"] for *_, body in endpoint.requests} == set(prompts)
    assert agent.get_usage()["prompt_tokens"] == 7 * len(set(prompts))


def test_agent_repairs_a_reply(endpoint, demo):
    endpoint.respond = lambda text: "ask: noir" if "No attribute is named 'nore'" in text else "ask: nore"
    for repair_attempts, expected in ((1, [demo.names.attributes.index("noir")]), (0, [])):
        agent = LanguageModelAgent("demo", model="model", repair_attempts=repair_attempts)
        agent.fit()
        assert agent.start(opening=["cosy"]).propose().choices == expected
        assert agent.get_usage()["unusable_replies"] == 1


def test_chat_message_narrows_the_shortlist(endpoint, demo):
    endpoint.respond = recommend_shortlist
    agent = LanguageModelAgent("demo", model="model")
    agent.fit()
    items = agent.start(text="cosy, but not English or French or Japanese").propose().choices
    assert len(items) == 10
    excluded = [demo.names.attributes.index(name) for name in ("English", "French", "Japanese")]
    assert demo.catalogue.matrix[items][:, excluded].sum() == 0


def test_run_stores_neither_key_nor_endpoint(endpoint, cli, tmp_path, monkeypatch):
    endpoint.respond = recommend_shortlist
    run = tmp_path / "run"
    assert cli("train", "llm", "--dataset", "demo", "--set", "model=m", "--out", run)[0] == 0
    assert cli("evaluate", run, "--episodes", 2)[0] == 0
    files = [path for path in (*run.rglob("*"), *Path(os.environ["MTAMCR_HOME"]).rglob("*")) if path.is_file()]
    stored = b"".join(path.read_bytes() for path in files)
    assert b"recommend: The" in stored
    assert KEY.encode() not in stored
    assert endpoint.url.encode() not in stored
    monkeypatch.delenv("MTAMCR_LLM_BASE_URL")
    code, _, stderr = cli("evaluate", run)
    assert code != 0
    assert "No endpoint is named" in stderr


def test_user(endpoint, demo, monkeypatch):
    replies = {"noir": "<think>no...</think> Yes, it does.", "war": "NO", "cosy": "I'm not sure.", "city": "Nobody"}
    endpoint.respond = lambda text: replies[re.search('Does "(.*)" fit', text)[1]]
    monkeypatch.setenv("MTAMCR_LLM_USER_MODEL", "model")
    env = gym.make(
        "MTAMCR-Demo-v0", actions="text", max_attributes=4, simulated_user="mtamcr_bench.llm:LanguageModelUser"
    )
    env.reset(seed=0, options={"target": 5, "opening": int(demo.catalogue.attributes_of(5)[-1])})
    assert "User: Yes: noir. No: war. Don't know: cosy, city." in env.step("ask: noir; war; cosy; city")[0]
    assert all(demo.names.item(5) in body["messages"][-1]["content"] for *_, body in endpoint.requests)


def test_user_needs_a_model(endpoint, monkeypatch):
    monkeypatch.delenv("MTAMCR_LLM_USER_MODEL", raising=False)
    with pytest.raises(MtamcrError, match="MTAMCR_LLM_USER_MODEL"):
        LanguageModelUser()

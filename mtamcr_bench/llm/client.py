"""Batches of chat completions, with a persistent cache of replies and token counts."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Lock
from typing import Any, Self
from urllib.parse import urlsplit

import openai
from openai.types.chat import ChatCompletionMessageParam

from mtamcr_env.errors import MtamcrError, check_range
from mtamcr_env.storage import get_cache_home

BASE_URL_VARIABLE = "MTAMCR_LLM_BASE_URL"
API_KEY_VARIABLE = "MTAMCR_LLM_API_KEY"
_PLACEHOLDER_KEY = "unset"  # the openai client would otherwise read OPENAI_API_KEY

type Messages = list[ChatCompletionMessageParam]

_usage_lock = Lock()


@dataclass
class Usage:
    """Totals since the client was built. Token counts are the endpoint's own, and exclude cached replies."""

    requests: int = 0
    cached_replies: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


class ReplyCache:
    """Replies by request hash, in an SQLite file that threads and processes may share."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=60, autocommit=True)) as connection:
                connection.execute("PRAGMA synchronous = NORMAL")
                connection.execute("CREATE TABLE IF NOT EXISTS replies (request_hash TEXT PRIMARY KEY, reply TEXT)")
                yield connection
        except (OSError, sqlite3.Error) as error:
            raise MtamcrError(
                f"Cannot use the reply cache {self._path} ({error}). Delete it, or set cache=False."
            ) from error

    def read_replies(self, request_hashes: Sequence[str]) -> dict[str, str]:
        query = "SELECT request_hash, reply FROM replies WHERE request_hash IN (SELECT value FROM json_each(?))"
        with self._connect() as connection:
            return dict(connection.execute(query, [json.dumps(request_hashes)]))

    def write_reply(self, request_hash: str, reply: str) -> None:
        with self._connect() as connection:
            connection.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", [request_hash, reply])


def _validate_base_url(base_url: str | None) -> str:
    if not base_url:
        raise MtamcrError(
            f"No endpoint is named. Set {BASE_URL_VARIABLE}, or pass base_url=, as in http://127.0.0.1:8080/v1."
        )
    parts = urlsplit(base_url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
        # The URL is not quoted, since it may hold a key.
        raise MtamcrError(
            f"base_url must be an http(s) URL with no credentials and no query. Pass a key as {API_KEY_VARIABLE}."
        )
    return base_url.rstrip("/")


def _get_environment_key(base_url: str) -> str | None:
    """The key in the environment, only if it was set together with this endpoint."""
    is_paired = base_url == os.environ.get(BASE_URL_VARIABLE, "").rstrip("/")
    return os.environ.get(API_KEY_VARIABLE) if is_paired else None


class ChatClient:
    """One model on an OpenAI-compatible endpoint. It uses no `OPENAI_*` variable, and never stores its key.

    Args:
        model: The model's name at the endpoint.
        base_url: The endpoint, such as `http://127.0.0.1:8080/v1`. Defaults to `MTAMCR_LLM_BASE_URL`.
        api_key: Defaults to `MTAMCR_LLM_API_KEY` if the endpoint is the one in `MTAMCR_LLM_BASE_URL`.
        temperature: None omits the parameter, for models that refuse it.
        max_tokens: The limit on each reply, reasoning included.
        seed: Sent with each request, and part of its cache key.
        concurrency: The most requests in flight.
        timeout: Seconds to wait for each attempt.
        max_retries: Further attempts after a timeout, a connection error or status 408, 409, 429 or 5xx.
        cache: Reuse the replies in `MTAMCR_HOME/llm-replies.sqlite`.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        temperature: float | None = 0.0,
        max_tokens: int = 512,
        seed: int = 0,
        concurrency: int = 8,
        timeout: float = 120.0,
        max_retries: int = 3,
        cache: bool = True,
    ) -> None:
        self.base_url = _validate_base_url(os.environ.get(BASE_URL_VARIABLE) if base_url is None else base_url)
        if not model:
            raise MtamcrError("model must be the name of a model at the endpoint.")
        check_range("concurrency", concurrency, 1, 1024, whole=True)
        check_range("max_retries", max_retries, 0, 100, whole=True)
        check_range("max_tokens", max_tokens, 1, 10**6, whole=True)
        check_range("timeout", timeout, 0.001, 86_400)
        self.usage = Usage()
        self._api_key = api_key or _get_environment_key(self.base_url)
        self._parameters: dict[str, Any] = {"model": model, "max_completion_tokens": max_tokens, "seed": seed}
        if temperature is not None:
            self._parameters["temperature"] = temperature
        self._concurrency = concurrency
        self._timeout = timeout
        self._max_retries = max_retries
        self._cache = ReplyCache(get_cache_home() / "llm-replies.sqlite") if cache else None
        self._client: openai.OpenAI | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_api_key": None, "_client": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _api_key=_get_environment_key(state["base_url"]))

    def _create_client(self) -> openai.OpenAI:
        api_key = (self._api_key or _PLACEHOLDER_KEY).strip()
        if not (api_key.isascii() and api_key.isprintable()):  # the HTTP library's error would quote the header
            raise MtamcrError("api_key must consist of printable ASCII characters.")
        # The library adds these headers from OPENAI_* variables, which are meant for another endpoint.
        custom_names = [
            line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
        ]
        headers: dict[str, Any] = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom_names], openai.omit)
        headers = {name: value for name, value in headers.items() if name.lower() not in ("", "authorization")}
        return openai.OpenAI(
            base_url=self.base_url,
            api_key=api_key,
            timeout=self._timeout,
            max_retries=self._max_retries,
            default_headers=headers | {"Authorization": f"Bearer {api_key}"},
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def complete_chats(self, chats: Sequence[Messages]) -> list[str]:
        """The reply to each of `chats`. Identical chats share one request.

        Raises:
            MtamcrError: If a request still fails after its retries. The replies received until then stay cached.
        """
        hashes = [
            hashlib.sha256(json.dumps([self.base_url, self._parameters, messages]).encode()).hexdigest()
            for messages in chats
        ]
        replies = self._cache.read_replies(hashes) if self._cache else {}
        pending = {key: messages for key, messages in zip(hashes, chats, strict=True) if key not in replies}
        with _usage_lock:
            self.usage.cached_replies += len(chats) - len(pending)
            client = self._client = self._client or self._create_client()
        failed = Event()

        def fetch_reply(request_hash: str) -> None:
            if failed.is_set():
                return
            try:
                replies[request_hash] = self._request_reply(client, pending[request_hash])
            except MtamcrError:
                failed.set()
                raise
            if self._cache:
                self._cache.write_reply(request_hash, replies[request_hash])

        with ThreadPoolExecutor(self._concurrency) as executor:
            list(executor.map(fetch_reply, pending))
        return [replies[request_hash] for request_hash in hashes]

    def _request_reply(self, client: openai.OpenAI, messages: Messages) -> str:
        try:
            completion = client.chat.completions.create(messages=messages, **self._parameters)
        except (openai.OpenAIError, json.JSONDecodeError) as error:
            # An error body may quote the key, so neither it nor the original exception is passed on.
            detail = str(error).replace(client.api_key, "[key]") if self._api_key else str(error)
            raise MtamcrError(f"The request to {self.base_url} failed: {detail[:500]}") from None
        try:
            reply = completion.choices[0].message.content or ""
        except AttributeError, IndexError, TypeError:
            raise MtamcrError(f"{self.base_url} did not return a chat completion. Does the URL end in /v1?") from None
        with _usage_lock:
            self.usage.requests += 1
            if completion.usage:
                self.usage.prompt_tokens += completion.usage.prompt_tokens or 0
                self.usage.completion_tokens += completion.usage.completion_tokens or 0
        return reply

import threading
import time
from contextlib import ExitStack

import httpx
import pandas as pd
import pytest

from mtamcr_bench.chat.api import create_app
from mtamcr_bench.chat.server import format_url, make_server, open_listener
from mtamcr_bench.chat.views import Host
from mtamcr_env import ASK, RECOMMEND, Rules, Turns
from mtamcr_env.chat import Explanation
from mtamcr_env.importing import import_dataset


class SequentialAgent:
    """Asks about the first candidate attributes until three items are left. It fails on overlapping calls."""

    def __init__(self):
        self.lock = threading.Lock()

    def act(self, conversations):
        assert self.lock.acquire(blocking=False), "two calls at once"
        time.sleep(0.001)
        turns = Turns.empty(conversations)
        items = conversations.candidate_items()
        is_asking = len(items) > 3 and len(conversations.candidate_attributes())
        choices = conversations.candidate_attributes()[:3] if is_asking else items[: conversations.rules.max_items]
        turns.option[0] = ASK if is_asking else RECOMMEND
        turns.choices[0, : len(choices)] = choices
        self.lock.release()
        return turns

    def explain(self, conversation, turn):
        items = conversation.candidate_items().tolist()
        return Explanation([0.5] * len(turn.choices), [(item, 1 / len(items)) for item in items])


class ApiClient(httpx.Client):
    def __init__(self, url, api_key=None):
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        super().__init__(base_url=url + "api/", headers=headers, trust_env=False, timeout=120)

    def start(self, *opening, **body):
        return self.post("conversations", json={"opening": opening, **body})

    def post_step(self, view, action="answer", **body):
        return self.post(f"conversations/{view['id']}/{action}", json={"turn": view["turn"], **body})

    def fetch(self, view):
        return self.get(f"conversations/{view['id']}")


@pytest.fixture(scope="session")
def make_host():
    def make(items, max_items=10, **options):
        dataset = import_dataset(items=pd.DataFrame(items)).dataset
        return Host(SequentialAgent(), dataset, Rules(max_items=max_items), **options)

    return make


@pytest.fixture(scope="session")
def mugs():
    """Every combination of 3 colours, 2 rims and 3 sizes. Attributes are numbered in alphabetical order."""
    items = pd.MultiIndex.from_product(
        [["blue", "crème", "red"], ["gold", "red"], ["large", "medium", "small"]], names=["colour", "rim", "size"]
    ).to_frame(index=False)
    return items.assign(id=[f"{number:03}" for number in range(18)], name=items.agg(" ".join, axis=1))


@pytest.fixture
def shop(make_host, mugs):
    return make_host(mugs, by_type=False)


@pytest.fixture(scope="session")
def gear():
    """72 products: 6 of each category and colour. Every tent costs 120 or more, and all else under 100."""
    items = pd.MultiIndex.from_product(
        [["bottle", "jacket", "stove", "tent"], ["blue", "green", "red"], ["cotton", "nylon", "steel"], [0, 1]],
        names=["category", "colour", "material", "copy"],
    ).to_frame(index=False)
    return items.drop(columns="copy").assign(
        id=[f"p{number}" for number in range(72)],
        name=[f"{'Fen' if number == 54 else f'Model{number}'} {items.category[number]}" for number in range(72)],
        price=[120 + 10 * (number - 54) if number >= 54 else 10.5 + number for number in range(72)],
    )


@pytest.fixture
def outfitter(make_host, gear):
    return make_host(gear, max_items=5)


@pytest.fixture
def markup_shop(make_host):
    """Names that would act if a page, a terminal or a spreadsheet took them for anything but text."""
    names = ["<img src=x onerror=alert(1)>", "\x1b[2J\x1b]0x\x07\u202e", "=SUM(A1:A2)", "</bdi><script>x</script>" * 2]
    return make_host({"id": names, "name": names[::-1], "<b>kind": "<i>all", "tag": names}, by_type=False)


@pytest.fixture
def serve():
    """Start a real server on a free loopback port, and return its URL. `serve.services` maps that to the `Service`."""
    with ExitStack() as stack:

        def start(host, **options):
            listener = stack.enter_context(open_listener("127.0.0.1", 0))
            url = format_url(listener)
            app = create_app(host, **options)
            start.services[url] = app.state.service
            stack.callback(app.state.service.store.close)
            server = make_server(app)
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return url

        start.services = {}
        yield start


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda url, api_key=None: stack.enter_context(ApiClient(url, api_key))


@pytest.fixture(scope="session")
def wait_until():
    def wait(predicate, timeout=120):
        deadline = time.monotonic() + timeout
        while not predicate():
            assert time.monotonic() < deadline, f"The condition was not met within {timeout} s."
            time.sleep(0.1)

    return wait

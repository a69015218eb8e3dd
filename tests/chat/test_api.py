import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mtamcr_bench.chat.api import create_app
from mtamcr_bench.chat.middleware import MAX_BODY_BYTES
from mtamcr_bench.chat.server import make_server, open_listener
from mtamcr_bench.chat.views import Host
from mtamcr_bench.cli import build_parser
from mtamcr_env import MtamcrError, Rules


@pytest.fixture
def client(shop, serve, connect):
    return connect(serve(shop, max_conversations=2, hosts=["shop.test"]))


def list_keys(view):
    return [item["key"] for item in view["items"]]


def test_yes_no_conversation(client):
    (blue,) = client.get("attributes", params={"q": "bleu"}).json()
    assert blue == {"id": 0, "name": "colour: blue", "type": "colour", "value": "blue", "items": 6}
    first = client.start("blue").json()
    assert (first["state"], first["candidates"], len(first["leaders"]), first["opening"]) == ("ask", 6, 5, [blue])
    gold, red, large = (question["id"] for question in first["questions"])
    second = client.post_step(first, accepted=[gold], skipped=[red]).json()
    assert second["history"] == [
        {"kind": "ask", "accepted": ["rim: gold"], "rejected": ["size: large"], "skipped": ["rim: red"]}
    ]
    assert list_keys(second) == ["001", "002"]
    assert client.post_step(first, accepted=[large]).status_code == 409
    last = client.post_step(second, accepted=[2]).json()
    assert (last["state"], last["found"]["name"]) == ("found", "blue gold small")
    assert client.post_step(last).status_code == 422
    assert client.post_step(last, "undo").json() == second | {"revision": 3} == client.fetch(first).json()
    assert client.delete(f"conversations/{first['id']}").status_code == 204
    assert client.fetch(first).status_code == 404


def test_conversation_by_type(outfitter, serve, connect):
    client = connect(serve(outfitter))
    first = client.start(text="a jacket or a stove").json()
    assert (first["by_type"], first["candidates"]) == (True, 36)
    assert len({question["type"] for question in first["questions"]}) == 1
    second = client.post_step(first, text="not red, zorbing").json()
    assert (second["turn"], second["candidates"]) == (0, 24)
    assert [chip["label"] for chip in second["constraints"]] == ["category: jacket or stove", "colour: not red"]
    assert second["notes"] == [{"kind": "unmatched", "text": "zorbing", "attributes": []}]
    assert client.post_step(first, "remove", constraint=0, revision=first["revision"]).status_code == 409
    third = client.post_step(second, "remove", constraint=0, revision=second["revision"]).json()
    assert third["candidates"] == 48
    found = client.post_step(third, "choose", key="p1").json()["found"]
    assert (found["name"], found["price"]) == ("Model1 bottle", "11.50")


def test_text_in_yes_no_conversation(make_host, gear, serve, connect):
    client = connect(serve(make_host(gear)))
    view = client.post_step(client.start("stove").json(), text="not red, under 55").json()
    assert (view["by_type"], view["candidates"]) == (False, 9)
    while view["state"] == "ask":
        assert "colour: red" not in [question["name"] for question in view["questions"]]
        view = client.post_step(view, skipped=[question["id"] for question in view["questions"]]).json()
    assert set(list_keys(view)) == {f"p{number}" for number in range(36, 45)}


@pytest.mark.parametrize("by_type", [False, True])
def test_free_text_opening(make_host, serve, connect, by_type):
    names = ["Fen tent", "Bog tent", "Moor tent", "Gust stove", "Peat stove", "Rush lamp", "Reed lamp", "Tor tent"]
    items = {
        "sku": range(8),
        "name": names,
        "category": [name.split()[1] for name in names],
        "colour": ["blue", "red", "blue", "red", "blue", "red", "blue", "red"],
        "price": [80, 150, 45, 20, 55, 12, 25, 220],
    }
    client = connect(serve(make_host(items)))
    for text, expected in {"blue tent": 2, "under 100": 6, "Fen tent": 1, "tents": 4}.items():
        assert client.start(text, by_type=by_type).json()["candidates"] == expected


@pytest.mark.parametrize("by_type", [False, True])
def test_two_ticks_mean_either(make_host, serve, connect, by_type):
    client = connect(serve(make_host({"id": range(120), "colour": ["red", "blue", "green", "white"] * 30})))
    view = client.start(by_type=by_type).json()
    ticked = [question["id"] for question in view["questions"] if question["value"] in ("red", "blue")]
    view = client.post_step(view, accepted=ticked).json()
    assert (view["candidates"], view["contradicted"]) == (60, False)


def test_invalid_requests_change_nothing(client):
    for opening, message in [
        (["zorbing"], "'zorbing'"),
        ([10**30], "0 to 7"),
        ([True], "opening"),
        ([0] * 9, "most 8"),
    ]:
        response = client.start(*opening)
        assert (response.status_code, message in response.json()["detail"]) == (422, True)
    for content in (b"{", b'{"opening": ["\\ud800"]}', b'{"text": "\\ud800"}', b'{"\\ud800": 1}', b"[" * 9000):
        response = client.post("conversations", content=content, headers={"Content-Type": "application/json"})
        assert response.status_code in (400, 422)
        assert isinstance(response.json()["detail"], str)
    view = client.start("blue").json()
    for body in ({"accepted": [99]}, {"accepted": [3], "skipped": [3]}, {"acepted": [3]}, {"text": "x" * 1001}):
        assert client.post_step(view, **body).status_code == 422
    for action, body in {"undo": {}, "remove": {"constraint": 9}, "choose": {"key": "unknown"}}.items():
        assert client.post_step(view, action, **body).status_code == 422
    assert client.fetch(view).json() == view


def test_request_validation(client):
    def get_status(**request):
        return client.post("conversations", **request).status_code

    assert build_parser().parse_args(["chat", "run", "--web"]).host == "127.0.0.1"
    for host, expected in {"other.test": 400, "localhost.other.test": 400, "shop.test:80": 200, "[::1]:8": 200}.items():
        assert client.get("about", headers={"Host": host}).status_code == expected
    headers = {"Content-Type": "application/json"}
    assert get_status(content=b"{}".ljust(MAX_BODY_BYTES), headers=headers) == 201
    assert get_status(content=b"{}".ljust(MAX_BODY_BYTES + 1), headers=headers) == 413
    assert get_status(content=iter([b"{}"]), headers=headers) == 411
    assert get_status(content=b"{}", headers={"Content-Type": "text/plain"}) == 415
    assert "frame-ancestors 'none'" in client.get("../").headers["Content-Security-Policy"]
    assert client.get("../docs").status_code == 404


def test_openapi_schema(client):
    schema = client.get("../openapi.json").json()
    assert "/api/conversations/{key}/answer" in schema["paths"]
    assert "HTTPValidationError" not in schema["components"]["schemas"]
    assert schema["components"]["schemas"]["Error"]["properties"]["detail"]["type"] == "string"


@pytest.mark.parametrize("origin", ["shop.test", "https://shop.test/page", "https://shop.test; img-src *", "*"])
def test_invalid_origin(shop, origin):
    with pytest.raises(MtamcrError, match="origin"):
        create_app(shop, origins=[origin])


def test_full_server_keeps_open_conversations(client):
    first, second = (client.start("blue", "gold").json() for _ in range(2))
    assert client.start().status_code == 503
    client.post_step(second, accepted=[0])
    assert client.start().status_code == 201
    assert client.fetch(first).json() == first
    assert client.start().status_code == 503
    client.post_step(first, "close")
    assert client.start().status_code == 201


def test_conversation_without_find_frees_capacity(client):
    for _ in range(3):
        view = client.start("blue", "gold").raise_for_status().json()
        assert client.post_step(view).json()["state"] == "out_of_items"


def test_user_requires_api_key(shop, serve, connect):
    url = serve(shop, api_key="secret")
    public = connect(url)
    trusted = connect(url, "secret")
    for user in (shop.dataset.names.users[0], "unknown"):
        assert public.start(user=user).status_code == 403
        assert connect(url, "wrong").start(user=user).status_code == 403
        view = trusted.start(user=user).raise_for_status().json()
        assert view["leaders"]
        assert public.fetch(view).json() == view | {"leaders": []}
    assert public.start().json()["leaders"]


def test_default_user_hides_leaders(shop, serve, connect):
    url = serve(shop, user=shop.dataset.names.users[0])
    assert connect(url).start().json()["leaders"] == []
    assert connect(url, "None").start(user="unknown").status_code == 403


@pytest.mark.parametrize("by_type", [False, True])
def test_availability(shop, serve, connect, by_type):
    url = serve(shop, api_key="secret")
    public = connect(url)
    trusted = connect(url, "secret")
    view = public.start("blue", "gold", by_type=by_type).json()
    assert list_keys(view) == ["000", "001", "002"]
    for method in ("GET", "PUT", "PATCH"):
        assert public.request(method, "availability", json={}).status_code == 403
    assert trusted.patch("availability", json={"unavailable": ["000", "new"]}).json()["unknown"] == ["new"]
    assert public.post_step(view, accepted=[0]).status_code == 422
    trusted.patch("availability", json={"unavailable": ["001"]})
    assert list_keys(public.fetch(view).json()) == ["002"]
    assert list_keys(public.start("blue", "gold", by_type=by_type).json()) == ["002"]
    trusted.put("availability", json={"unavailable": ["002", *map(str, range(1000, 9000))]}).raise_for_status()
    assert list_keys(public.fetch(view).json()) == ["000", "001"]
    assert trusted.put("availability", json={"available": ["1"], "unavailable": ["1"]}).status_code == 422


def test_health_metrics_and_request_log(shop, serve, connect, capsys):
    client = connect(serve(shop, log_requests=True))
    view = client.start("blue", "gold").json()
    client.start()
    client.post_step(view, accepted=[0])
    assert client.get("../health", headers={"Host": "probe.test"}).json() == {"status": "ok", "version": shop.version}
    text = client.get("../metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["mtamcr_request_duration_seconds_count", "POST", "/api/conversations", "201"] == 2
    assert samples["mtamcr_endings_total", "found"] == 1
    assert samples["mtamcr_open_conversations",] == 1
    assert samples["mtamcr_model_info", "SequentialAgent", shop.version] == 1
    log = capsys.readouterr().err
    assert json.loads(log.splitlines()[2])["route"] == "/api/conversations/{key}/answer"
    assert view["id"] not in log + text


def test_port_in_use():
    with open_listener("127.0.0.1", 0) as listener, pytest.raises(MtamcrError, match="--port"):
        open_listener("127.0.0.1", listener.getsockname()[1])


def test_shutdown_with_stalled_request(shop):
    server = make_server(create_app(shop))
    with open_listener("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()) as stalled:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        stalled.sendall(
            b"POST /api/conversations HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            b"Expect: 100-continue\r\nContent-Length: 9\r\n\r\n{"
        )
        assert b"100 Continue" in stalled.recv(100)
        server.should_exit = True
        thread.join(30)
        assert not thread.is_alive()


def test_concurrent_conversations(demo, shop, serve, connect):
    host = Host(shop.agent, demo, Rules(max_turns=40))
    client = connect(serve(host))
    targets = range(0, 2000, 100)
    barrier = threading.Barrier(len(targets), timeout=120)

    def converse(target):
        attributes = set(demo.catalogue.attributes_of(target).tolist())
        views = [client.start(min(attributes)).raise_for_status().json()]
        barrier.wait()
        while (view := views[-1])["state"] in ("ask", "recommend"):
            accepted = [question["id"] for question in view["questions"] if question["id"] in attributes]
            accepted += [item["id"] for item in view["items"] if item["id"] == target]
            views.append(client.post_step(view, accepted=accepted).raise_for_status().json())
        return views

    with ThreadPoolExecutor(len(targets)) as pool:
        conversations = list(pool.map(converse, targets))
    # Each reply is the one that the same answers get from a `Chat` with no other traffic.
    for target, views in zip(targets, conversations, strict=True):
        assert views[-1]["found"]["id"] == target
        attributes = demo.catalogue.attributes_of(target).tolist()
        chat = host.finder.open_chat(-1, attributes[:1])
        for view in views[:-1]:
            choices = [choice["id"] for choice in view["questions"] + view["items"]]
            assert (choices, view["candidates"]) == (chat.propose().choices, chat.n_candidates)
            chat.answer(set(choices) & set(attributes if view["questions"] else [target]))

"""The page, in headless Chromium. Requests to any other address than the test's own servers are blocked."""

import shutil
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from mtamcr_bench.chat.store import IDLE_TIMEOUT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PHONE = {"viewport": {"width": 390, "height": 720}, "has_touch": True}
IMAGE = '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="40"/>'
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def allowed_urls():
    return []


@pytest.fixture
def open_page(browser, serve, allowed_urls):
    """Open a URL. Afterwards, check that no page raised an error or requested another address."""
    errors = []

    def is_foreign(url):
        return not url.startswith((*serve.services, *allowed_urls))

    def open_url(url, **device):
        context = browser.new_context(**device)
        context.route(is_foreign, lambda route: errors.append(route.request.url) or route.abort())
        context.on("weberror", lambda error: errors.append(error.error))
        page = context.new_page()
        page.goto(url)
        return page

    yield open_url
    for context in browser.contexts:
        context.close()
    assert not errors


@pytest.fixture
def serve_files(tmp_path, allowed_urls):
    """Serve `tmp_path` on a new loopback origin, and return its URL."""
    servers = []

    def start():
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        servers.append(server)
        allowed_urls.append(f"http://127.0.0.1:{server.server_port}/")
        return allowed_urls[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def page(outfitter, serve, open_page):
    return open_page(serve(outfitter), **PHONE)


def send_text(page, text):
    page.locator("#search").fill(text)
    page.locator("#search").press("Enter")
    expect(page.locator("#search")).to_have_value("")


def expect_chips(page, *labels):
    expect(page.locator("#constraints .chip")).to_have_text(list(labels))


def expect_step(page, number):
    expect(page.locator("#turn")).to_have_text(f"Step {number}")
    page.wait_for_timeout(50)  # for the history traversal that follows a step


def test_negation_and_removable_chips(page):
    send_text(page, "not red")
    expect_chips(page, "colour: not red")
    expect(page.locator("#candidates")).to_have_text("48 matches")
    send_text(page, "blue jacket")
    expect(page.locator("#candidates")).to_have_text("6 matches")
    page.get_by_role("button", name="Remove category: jacket").tap()
    expect_chips(page, "colour: not red", "colour: blue")
    expect(page.locator("#candidates")).to_have_text("24 matches")


def test_exact_price_and_nearest_products(page):
    send_text(page, "tent under 100")
    expect(page.locator("#candidates")).to_have_text("No exact match")
    expect(page.locator("#choices .name")).to_have_text(
        [f"{name} tent" for name in ["Fen", *map("Model{}".format, range(55, 59))]]
    )
    expect(page.locator(".difference").first).to_have_text("price: 120 (you asked for under 100)")
    send_text(page, "under 145")
    expect(page.locator("#choices .price")).to_have_text(["120", "130", "140"])


def test_unclear_words_are_shown(page):
    send_text(page, "shoes")
    expect(page.locator("#notes")).to_contain_text("“shoes” was not understood")
    expect_chips(page)
    send_text(page, "jaket")
    expect(page.locator("#notes")).to_have_text("“jaket” was read as category: jacket.")
    send_text(page, "coat")
    expect(page.locator("#notes")).to_contain_text("“coat”")
    expect_chips(page, "category: jacket")


def test_product_name_year_and_cheap(make_host, gear, serve, open_page):
    page = open_page(serve(make_host(gear.assign(year=[2010 + number % 12 for number in range(72)]))))
    for text, expected in {"Fen tent": "1 match", "2016": "6 matches", "cheap": "24 matches"}.items():
        send_text(page, text)
        expect(page.locator("#candidates")).to_have_text(expected)
        page.get_by_role("button", name="Start over").click()
        expect(page.locator("#welcome")).to_be_visible()


def test_either_and_no_preference(make_host, gear, serve, open_page):
    page = open_page(serve(make_host(gear.drop(columns="price"))), **PHONE)
    send_text(page, "jacket or tent or stove or bottle")
    expect(page.locator("#prompt")).to_have_text("Which colour?")
    expect(page.locator(".choice .name")).to_have_text(["blue", "green", "red", "another"])
    page.get_by_role("checkbox", name="red").tap()
    page.get_by_role("checkbox", name="blue").tap()
    page.get_by_role("button", name="Continue").tap()
    expect(page.locator("#prompt")).to_have_text("Which material?")
    expect(page.locator("#candidates")).to_have_text("48 matches")
    page.get_by_role("button", name="No preference").tap()
    expect_step(page, 3)
    expect(page.locator("#candidates")).to_have_text("48 matches")


def test_skips_lead_to_list_and_rejected_item_returns(make_host, gear, serve, open_page):
    page = open_page(serve(make_host(gear)), **PHONE)
    page.locator("#begin").tap()
    for step in (1, 2):
        expect_step(page, step)
        page.get_by_role("button", name="No preference").tap()
    expect(page.locator("#prompt")).to_have_text("Is it one of these 10?")
    expect(page.get_by_role("button", name="None of these 10")).to_be_in_viewport(ratio=1)
    expect(page.locator("#choices .price").first).to_be_in_viewport(ratio=1)
    name = page.locator("#choices .name").last.text_content()
    page.get_by_role("button", name="None of these 10").tap()
    page.get_by_text("10 products you passed over").tap()
    page.get_by_role("button", name=name, exact=True).tap()
    expect(page.locator(".found .name")).to_have_text(name)


def test_reload_after_failure_and_restart(outfitter, serve, open_page, tmp_path):
    database = f"sqlite:///{tmp_path}/test.sqlite"
    page = open_page(serve(outfitter, database=database))
    send_text(page, "tent")
    page.locator("#choices input").first.check()
    page.locator("#search").fill("unsent")
    page.route("**/api/conversations/*", lambda route: route.abort(), times=1)
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("not responding")
    # A server that never saw this conversation answers from here on.
    first_url = page.url
    second_url = serve(outfitter, database=database)
    page.route("**/api/**", lambda route: route.continue_(url=route.request.url.replace(first_url, second_url)))
    page.reload()
    expect_chips(page, "category: tent")
    expect(page.locator("#choices input").first).to_be_checked()
    expect(page.locator("#search")).to_have_value("unsent")


def test_double_click_is_one_action(page):
    send_text(page, "tent")
    page.locator("#skip").click()
    expect_step(page, 2)
    page.locator("#undo").dispatch_event("click", {"detail": 2})
    page.locator("#skip").dispatch_event("click", {"detail": 2})
    page.locator("#undo").dblclick(delay=100)
    expect_step(page, 1)
    expect_chips(page, "category: tent")
    expect(page.locator("#undo")).to_be_disabled()


def test_keyboard_enter_never_rejects_or_restarts(outfitter, serve, open_page):
    page = open_page(serve(outfitter))
    expect(page.locator("#search")).to_be_focused()
    send_text(page, "tent")
    page.keyboard.press("Enter")
    page.keyboard.type("12")
    page.keyboard.press("Enter")
    expect(page.locator("#prompt")).to_contain_text("Is it one of these")
    page.keyboard.press("Enter")
    page.keyboard.press("n")
    expect_step(page, 3)
    page.keyboard.press("u")
    expect_step(page, 2)
    page.keyboard.type("/Fen tent\n")
    expect(page.locator("#prompt")).to_have_text("Is it this one?")
    page.keyboard.press("1")
    expect(page.locator(".found .name")).to_have_text("Fen tent")
    page.keyboard.press("Enter")
    page.reload()
    expect(page.locator(".found .name")).to_have_text("Fen tent")


def test_enter_after_not_sure_sends_the_mark(shop, serve, open_page):
    page = open_page(serve(shop))
    send_text(page, "blue")
    page.get_by_role("button", name="Not sure about rim: gold").click()
    page.keyboard.press("Enter")
    expect_chips(page, "colour: blue", "rim: not red", "size: not large")


def test_unreachable_and_hanging_server(page, serve):
    send_text(page, "blue bottle under 15")
    page.set_viewport_size({"width": 390, "height": 400})
    page.route("**/answer", lambda route: route.abort(), times=1)
    page.locator("#choices .item").last.tap()
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    page.clock.install()
    service = serve.services[page.url]
    with service.store.engine.connect():  # the pool's only connection, so that the next request hangs
        with page.expect_request("**/answer"):
            page.get_by_role("button", name="Retry").tap()
        expect(page.get_by_role("alert")).to_be_hidden()
        page.clock.fast_forward(11_000)
        expect(page.get_by_role("alert")).to_contain_text("not responding")
    # The request that timed out is applied after all, and the retry does not apply it twice.
    page.get_by_role("button", name="Retry").click()  # a second tap this soon would be ignored as a double tap
    expect(page.locator(".found .name")).to_have_text("Model4 bottle")
    assert [len(logged.transcript.steps) for logged in service.store.iterate_conversations()] == [2]


def test_back_undoes_one_step(page):
    page.locator("#begin").tap()
    for step in (1, 2):
        expect_step(page, step)
        page.locator("#skip").tap()
    expect_step(page, 3)
    page.reload()
    expect_step(page, 3)
    page.go_back()
    expect_step(page, 2)
    page.locator("#undo").tap()
    expect_step(page, 1)
    page.go_back()
    expect(page.locator("#welcome")).to_be_visible()


def test_duplicated_tab(page):
    send_text(page, "tent")
    with page.expect_popup() as popup:
        page.evaluate("window.open(location.href)")  # copies sessionStorage, as duplicating a tab does
    duplicate = popup.value
    expect_chips(duplicate, "category: tent")
    send_text(page, "not red")
    duplicate.locator("#skip").click()
    expect(duplicate.get_by_role("alert")).to_contain_text("moved on")
    expect_chips(duplicate, "category: tent", "colour: not red")


def test_full_server_and_expiry(outfitter, serve, open_page):
    url = serve(outfitter, max_conversations=1)
    first = open_page(url)
    send_text(first, "tent")
    second = open_page(url)
    second.locator("#search").fill("stove")
    second.keyboard.press("Enter")
    expect(second.get_by_role("alert")).to_contain_text("busy")
    serve.services[url].store.clock = lambda: time.time() + IDLE_TIMEOUT + 1
    second.get_by_role("button", name="Retry").click()
    expect_chips(second, "category: stove")
    first.locator("#skip").click()
    expect(first.get_by_role("alert")).to_contain_text("expired")
    expect(first.locator("#welcome")).to_be_visible()


def test_images_and_links_are_http_only(make_host, serve, open_page, serve_files, tmp_path):
    (tmp_path / "mug.svg").write_text(IMAGE)
    origin = serve_files()
    addresses = [f"{origin}mug.svg", "javascript:alert(1)", "data:image/png,x", "/relative.png"]
    items = {"id": range(4), "name": list("ABCD"), "colour": ["red", "blue"] * 2, "image": addresses, "link": addresses}
    url = serve(make_host(items))
    page = open_page(url)
    page.locator("#begin").click()
    expect(page.locator("#choices .product")).to_have_count(4)
    expect(page.locator("img")).to_have_js_property("naturalWidth", 40)
    expect(page.get_by_role("link")).to_have_attribute("href", addresses[0])
    assert f"img-src data: {origin[:-1]};" in page.request.get(url).headers["content-security-policy"]


def test_embedding_by_listed_origin_only(outfitter, serve, open_page, serve_files, connect, tmp_path):
    listed = serve_files()
    url = serve(outfitter, origins=[listed])
    view = connect(url).start(text="tent").json()
    source = f"{url}#conversation={view['id']}"
    (tmp_path / "index.html").write_text(f'<iframe src="{source}" style="width: 100%; height: 44rem"></iframe>')
    frame = open_page(listed).frame_locator("iframe")
    send_text(frame, "blue")
    expect_chips(frame, "category: tent", "colour: blue")
    assert open_page(serve_files()).frames[1].locator("#search").count() == 0


def test_names_stay_text_and_fit_a_phone(markup_shop, serve, open_page):
    page = open_page(serve(markup_shop), viewport={"width": 320, "height": 640}, has_touch=True)

    def check_page(*texts):
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        assert page.locator("body :is(img, script, b, i)").count() == 0
        assert page.locator("html").evaluate("root => root.scrollWidth") == 320

    check_page("<img src=x onerror=alert(1)>")
    page.locator("#begin").tap()
    check_page("Which of these", "</bdi><script>x</script>")
    page.get_by_role("checkbox", name="</bdi>").tap()
    page.get_by_role("button", name="Continue").tap()
    check_page("Is it this one?")
    page.locator("#choices .item").tap()
    check_page("Found it", "<img src=x onerror=alert(1)>")

"""The page never looks healthy when its node, a peer or the connection is not."""

import contextlib
import signal

import pytest
from playwright.sync_api import expect

from tests import released
from tests.e2e.dashboard.pages import NODE_IS_DOWN, form_of, link_to, sign_in
from tests.e2e.nodes import Nodes, until

SHOP = """
import trio
import nara

class Sold(nara.Event, kind="shop:sold", key="{key}"):
    item: str
    till: str

class Rang(nara.Event, kind="shop:rang_{key}"):
    pass

class Shop(nara.Service):
    name = "shop"

    def init(self) -> None:
        self.opened, self.waiting = trio.Event(), 0

    @nara.on(Sold)
    def sold(self, msg: nara.Message[Sold]) -> None:
        pass

    @nara.on(Rang)
    def rang(self, msg: nara.Message[Rang]) -> None:
        raise ValueError("no bell")

    @nara.command
    def ring(self) -> None:
        self.rt.emit(Rang())

    @nara.command
    async def wait(self, number: int) -> int:
        self.waiting += 1
        await self.opened.wait()
        return number

    @nara.query
    def queue(self) -> int:
        return self.waiting

    @nara.command
    def open(self) -> None:
        self.opened.set()
"""


def shop(tmp_path_factory, key):
    path = tmp_path_factory.mktemp("shop") / "shop.py"
    path.write_text(SHOP.format(key=key))
    return path


@contextlib.contextmanager
def peer_reported_with(page, **fields):
    """Change the first peer in the node's answers to the page."""

    def edit(route):
        if route.request.post_data_json["method"] != "nara.peers":
            return route.continue_()
        # With its `Prefer` header, a slow call would get 202 and no body.
        answer = route.fetch(headers=route.request.headers | {"prefer": ""}).json()
        answer["result"][0] |= fields
        return route.fulfill(json=answer)

    page.route("**/rpc", edit)
    try:
        yield
    finally:
        page.unroute_all(behavior="wait")


@pytest.fixture(scope="module")
def node(mesh, tmp_path_factory):
    return mesh.start("kitchen", shop(tmp_path_factory, "item"))


@pytest.fixture(scope="module")
def peer(mesh, node, tmp_path_factory):
    peer = mesh.join("attic", node, shop(tmp_path_factory, "till"))
    until(lambda: peer.request("nara.status")["peers_online"])
    peer.request("shop.ring")
    return peer


def test_stream_that_can_never_sync_is_a_problem_at_the_top(dashboard, peer):
    expect(dashboard.locator("#problems")).to_contain_text("shop:sold is not synced")
    expect(dashboard.locator("#mesh li .badge.bad")).to_have_text("cannot sync")


def test_peer_shows_its_errors_and_versions(dashboard, peer):
    expect(dashboard.locator("#mesh li .badge.warn")).to_contain_text("1 error")
    status = peer.request("nara.status")
    versions = f"nara {status['nara_version']} · shop@{status['services'][0]['version']}"
    expect(dashboard.locator("#mesh li")).to_contain_text(versions)


def test_peers_dead_letters_are_not_counted_again_as_a_problem(dashboard, peer):
    with peer_reported_with(dashboard, health={"errors": 0, "dead_letters": 2, "problems": 1}):
        expect(dashboard.locator("#mesh li .badge.warn")).to_have_text("2 dead letters")


def test_relayed_peer_names_its_relay(dashboard, peer):
    with peer_reported_with(dashboard, via="vps"):  # A real relay needs network namespaces.
        expect(dashboard.locator("#mesh li")).to_contain_text("relayed via vps")


def test_slow_calls_leave_the_browser_its_connections(dashboard):
    results = dashboard.evaluate("""async () => {
      const { call } = await import("./api.js");
      const slow = [0, 1, 2, 3, 4, 5, 6, 7].map((number) => call("shop.wait", { number }));
      while ((await call("shop.queue")) < slow.length);
      await call("shop.open");
      return Promise.all(slow);
    }""")
    assert results == list(range(8))


def test_stalled_connection_turns_the_page_grey(node, new_page):
    page, held = new_page(), []
    page.clock.install()
    sign_in(page, node).route("**/rpc", lambda route: held.append(route))
    until(lambda: page.clock.run_for(1000) or page.inner_text("#connection") == "no answer")
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    page.unroute("**/rpc")
    until(lambda: page.clock.run_for(1000) or page.inner_text("#connection") == "live")


@pytest.mark.soak
def test_panel_that_failed_stays_grey_while_it_asks_again(node, new_page):
    page, asked = new_page(expected_errors=NODE_IS_DOWN), []

    def fail_and_then_stall(route):
        if route.request.post_data_json["method"] != "nara.commands":
            return route.continue_()
        asked.append(route)
        return route.abort() if len(asked) == 1 else None

    page.clock.install()
    sign_in(page, node).route("**/rpc", fail_and_then_stall)
    until(lambda: page.clock.run_for(200) or len(asked) > 1)
    page.evaluate("document.title = ''")  # The next status sets it again.
    until(lambda: page.clock.run_for(200) or page.title())
    assert page.get_attribute("#commands", "class") == "stale"
    page.unroute("**/rpc")


def test_link_on_another_site_signs_in_and_the_last_slash_is_optional(node, browser):
    with browser.new_context() as context:
        page, mail = context.new_page(), f'<a href="{link_to(node)}">nara</a>'
        page.route(
            "http://localhost/", lambda route: route.fulfill(body=mail, content_type="text/html")
        )
        page.goto("http://localhost/")
        page.click("a")
        expect(page.locator("#connection")).to_have_text("live")
        home = page.url.partition("#")[0]
        assert page.goto(home.removesuffix("/")).ok
        assert page.url.partition("#")[0] == home
        # Any other request that the other site starts still carries no cookie.
        mail = f'<a href="{home}">nara</a>'
        page.goto("http://localhost/")
        with page.expect_response(home) as answer:
            page.click("a")
        assert answer.value.status == 401


def test_kind_that_this_node_does_not_hold_is_no_drop(dashboard, peer):
    expect(dashboard.locator("#traffic")).to_contain_text("that this node does not hold")
    assert "unknown_kind" not in dashboard.inner_text("#traffic")


@pytest.mark.soak
def test_frozen_node_is_noticed_within_five_seconds(node, visit):
    page = visit(node, expected_errors=NODE_IS_DOWN)
    node.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#connection")).to_have_text("no answer", timeout=5000)
    finally:
        node.process.send_signal(signal.SIGCONT)
    expect(page.locator("#connection")).to_have_text("live")


@pytest.mark.soak
def test_failed_action_is_in_plain_words_and_clears_when_the_node_is_back(node, visit):
    page = visit(node, expected_errors=NODE_IS_DOWN)
    form = form_of(page, "shop.open")
    page.route("**/rpc", lambda route: route.abort())
    expect(page.locator("#connection")).to_have_text("no answer")
    form.get_by_role("button").click()
    expect(page.locator("#commands .error")).to_contain_text("The node did not answer")
    page.unroute("**/rpc")
    expect(page.locator("#commands .error")).to_have_count(0)


@pytest.mark.soak
def test_released_peer_has_unknown_health_and_can_be_seen_revoked(node, dashboard, tmp_path):
    with Nodes(tmp_path, released.nara_command(tmp_path)) as old_nodes:
        old_nodes.join("cellar", node, "kv")
        row = dashboard.locator("#mesh li", has_text="cellar")
        expect(row.locator(".badge")).to_have_text(["in sync", "health unknown"])
        node.request("nara.revoke", node="cellar")
        expect(row.locator(".badge.bad")).to_have_text("revoked")

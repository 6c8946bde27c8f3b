"""Live, and the panels of the built-in services."""

import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect

import nara
from tests.browser import watched_page
from tests.e2e.dashboard.pages import sign_in

TALKER = Path(__file__).with_name("talker.py")
CHORE = Path(__file__).parents[2] / "services" / "cron" / "cron_checks.py"
CONFIG = """
allow_secrets.webhooks = ["door"]

[config.lease]
voters = ["kitchen", "garage", "attic"]
compete = ["leader"]

[config.cron.jobs]
report = {{schedule = "@yearly", call = "chore.do", args = {{failures = 1}}}}

[config.exec.programs]
backup = {{command = ["true"]}}

[config.webhooks]
listen = "127.0.0.1:{port}"
hooks.door = {{auth = "bearer", secret = "door", call = "chore.do"}}

[config.agent.agents.home]
prompt = "prompt.md"
models = [{{url = "http://127.0.0.1:{port}/v1", model = "never-asked"}}]
"""
KEEP_SOCKET = """WebSocket = class extends WebSocket {
  constructor(url) { window.socket = super(url) }
}"""
BELOW_LOG_TOP = """(index) => {
  const log = document.querySelector("#chat .log"), said = log.querySelectorAll(".said")[index];
  return said.getBoundingClientRect().y - log.getBoundingClientRect().y;
}"""
# Records, at each frame, how long ago the top row's message was due.
WATCH_LAG = """() => {
  window.lags = [];
  (function look() {
    const due = /due ([\\d.]+)/.exec(document.querySelector("#live .message code")?.textContent);
    if (due) lags.push(Date.now() / 1000 - due[1]);
    requestAnimationFrame(look);
  })();
}"""


@pytest.fixture(scope="module")
def node(mesh, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = tmp_path_factory.mktemp("config") / "nara.toml"
    config.write_text(CONFIG.format(port=port))
    config.with_name("prompt.md").write_text("You look after a home.")
    services = ("lease", "cron", "exec", "webhooks", "agent", TALKER, CHORE)
    return mesh.start("kitchen", *services, "--config", config)


@pytest.fixture(scope="module")
def dashboard(browser, node):
    with watched_page(browser) as page:
        page.add_init_script(KEEP_SOCKET)
        yield sign_in(page, node)


@pytest.fixture
def live(dashboard):
    panel = dashboard.locator("#live")
    yield panel
    panel.get_by_label("Filter").fill("")
    for resume in panel.get_by_role("button", name="Resume").all():
        resume.click()


def test_live_shows_what_arrived_while_paused(node, live):
    live.get_by_role("button", name="Pause").click()
    node.request("talker.say", texts=[f"unseen {number}." for number in range(40)])
    resume = live.get_by_role("button", name="Resume (40 new)")
    resume.wait_for()
    assert "unseen" not in live.inner_text()
    resume.click()
    live.get_by_role("button", name="Older messages").click()
    expect(live.locator(".message", has_text="unseen")).to_have_count(40)


@pytest.mark.soak
def test_live_marks_what_a_long_pause_pushed_out(node, visit):
    live = visit(node).locator("#live")
    live.get_by_role("button", name="Pause").click()
    node.request("talker.say", texts=["flood"] * 100)
    live.get_by_role("button", name="Resume (100 new)").wait_for()
    node.request("talker.say", texts=["flood"] * 902)  # These fit the node's queue.
    live.get_by_role("button", name="Resume (1,002 new)").click()
    live.get_by_label("Filter").fill("something else")
    expect(live.locator(".gap")).to_have_text(["2 older messages no longer kept"])


def test_live_marks_a_lost_connection(dashboard, live):
    dashboard.evaluate("socket.close()")
    live.locator(".gap", has_text="messages may be missing").wait_for()
    dashboard.wait_for_function("() => socket.readyState === WebSocket.OPEN")


@pytest.mark.soak
def test_message_rates_are_not_given_as_current_without_a_connection(node, new_page):
    page = new_page()
    page.add_init_script(KEEP_SOCKET)
    sign_in(page, node).evaluate("""() => {
      WebSocket = class { close() {} };  // It never connects.
      socket.close();
    }""")
    expect(page.locator("#traffic .tools")).to_have_text("out of date: no connection")


def test_live_filter_keeps_the_rows_that_match_in_any_case(node, live):
    node.request("talker.say", texts=["Oat Milk", "bread"])
    live.get_by_text("bread").wait_for()
    live.get_by_label("Filter").fill("oat MILK")
    expect(live.locator(".message")).to_have_count(1)
    expect(live.locator(".message")).to_contain_text("Oat Milk")
    live.get_by_label("Filter").fill("")
    expect(live.get_by_text("bread")).to_have_count(1)


def test_live_gives_the_size_of_a_payload_that_is_too_large(node, live):
    node.request("talker.say", texts=["x" * 20_000])
    row = live.locator(".message", has_text="20 kB, too large to show")
    row.click()
    assert '"payload":' not in row.locator("pre").inner_text()


def test_leases_are_unknown_with_one_voter_of_three_and_the_others_are_named(dashboard):
    leader = dashboard.locator("#lease li", has_text="leader")
    expect(leader.locator(".badge")).to_have_text("unknown")
    expect(leader).to_contain_text("a node may hold it")
    voters = dashboard.locator("#lease li").first
    expect(voters).to_contain_text("garage is offline")
    expect(voters).to_contain_text("attic is offline")


@pytest.mark.soak
def test_leases_are_unknown_on_a_voter_whose_ttl_differs(visit, nodes, tmp_path):
    def lease(ttl):
        config = tmp_path / f"{ttl}.toml"
        settings = f'voters = ["a", "b", "c"]\ncompete = ["leader"]\nttl = "{ttl}"'
        config.write_text(f"[config.lease]\n{settings}")
        return "lease", "--config", config

    odd = nodes.start("a", *lease("3s"))
    nodes.join("b", odd, *lease("2s"))
    nodes.join("c", odd, *lease("2s"))
    panel = visit(odd).locator("#lease")
    expect(panel.locator("li").first.locator(".error", has_text="ttl")).to_have_count(2)
    expect(panel.locator("li", has_text="leader").locator(".badge")).to_have_text("unknown")


@pytest.mark.parametrize(("panel", "text"), [("exec", "not run"), ("webhooks", "no requests")])
def test_empty_record_says_that_it_starts_with_the_node(dashboard, panel, text):
    expect(dashboard.locator(f"#{panel} li")).to_contain_text(f"{text} since the node started")


def test_job_whose_last_run_was_ok_still_shows_its_failures(node, dashboard):
    with pytest.raises(nara.Refused, match="not yet"):
        node.request("cron.run", job="report")
    node.request("cron.run", job="report")
    report = dashboard.locator("#cron li", has_text="1 of 2 runs failed")
    expect(report.locator(".badge")).to_have_text("ok")


def test_chat_loads_earlier_messages_and_keeps_the_place(node, dashboard):
    for number in range(25):
        node.request("agent.send", text=f"/status {number}", channel="dashboard")
    said = dashboard.locator("#chat .said")
    said.get_by_text("/status 24").wait_for()
    expect(said).to_have_count(20)
    expect(dashboard.locator("#chat .answer:is(.queued, .working)")).to_have_count(0)
    dashboard.get_by_role("button", name="Earlier messages").click()
    expect(said).to_have_count(25)
    assert 0 <= dashboard.evaluate(BELOW_LOG_TOP, 5) < 100
    assert dashboard.get_by_role("button", name="Earlier messages").count() == 0


@pytest.mark.soak
@pytest.mark.parametrize("slowdown", [1, 4])
def test_live_keeps_up_with_250_messages_a_second(mesh, visit, slowdown):
    node = mesh.start(f"busy{slowdown}", TALKER)
    page = visit(node)
    page.locator("#live").scroll_into_view_if_needed()
    devtools = page.context.new_cdp_session(page)
    devtools.send("Emulation.setCPUThrottlingRate", {"rate": slowdown})
    page.evaluate(WATCH_LAG)
    node.request("nara.call", name="talker.stream", args={"rate": 250, "seconds": 20}, timeout=60)
    lags = sorted(page.evaluate("lags"))
    print(f"lag at 1/{slowdown} speed: median {lags[len(lags) // 2]:.2f} s, worst {lags[-1]:.2f} s")
    assert lags[-1] < 3
    assert "skipped" not in page.locator("#live").inner_text()

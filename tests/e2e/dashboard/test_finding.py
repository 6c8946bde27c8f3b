"""Finding an event or a dead letter, on the page and through the admin API."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from nara.core.authority import records
from tests.browser import watched_page
from tests.e2e.dashboard.pages import sign_in
from tests.e2e.nodes import until

ARCHIVE = Path(__file__).with_name("archive.py")
NAME, ZONE, KEY = "kitchen-on-the-ground-floor", "Asia/Kolkata", "swordfish-4711-xyzzy"
STRANGER = "59hbce4UbxvvVLb9UsV2iW"
KIND = "archive:filed_in_the_cellar_for_good"


def start_archive(mesh, name, folder):
    (folder / "nara.toml").write_text('allow_secrets.archive = ["key"]')
    node = mesh.start(name, ARCHIVE, "kv", "--config", folder / "nara.toml")
    node.cli("secret", "set", "key", input=KEY)
    node.request("archive.leak")
    return node


@pytest.fixture(scope="module")
def node(mesh, tmp_path_factory):
    node = start_archive(mesh, NAME, tmp_path_factory.mktemp("config"))
    node.request("archive.post", count=23)
    node.request("nara.add_operator", node=STRANGER)
    node.request("archive.file", count=200)
    time.sleep(0.002)  # The page's times are in milliseconds.
    node.request("archive.file", count=300, first=200)
    return node


@pytest.fixture(scope="module")
def dashboard(browser, node):
    with watched_page(browser, timezone_id=ZONE, locale="en-US") as page:
        yield sign_in(page, node)


@pytest.fixture
def ledger(dashboard):
    dashboard.evaluate("location.hash = ''")
    expect(dashboard.get_by_label("Text or ID")).to_have_value("")
    return dashboard.locator("#ledger")


def press(panel, name):
    panel.locator(f"button:enabled:text-is('{name}')").dispatch_event("click")


def search(ledger, **fields):
    for name, value in fields.items():
        ledger.locator(f"[name={name}]").fill(value)
    ledger.locator("[name=text]").press("Enter")


def shows(ledger, numbers):
    papers = [f'{{"text":"Paper {number}."}}' for number in sorted(numbers, reverse=True)]
    expect(ledger.locator("summary code")).to_have_text(papers)
    expect(ledger).not_to_contain_text("Searching")


def turn(ledger, name, numbers):
    press(ledger, name)
    shows(ledger, numbers)


def matches(node, text):
    """Search the whole ledger. A page ends at the node's time limit, even if it is still empty."""
    found, after = [], 0
    while (page := node.request("nara.ledger", text=text, after=after))["cursor"] != after:
        found, after = found + page["events"], page["cursor"]
    return found


def paper(node, number):
    [event] = matches(node, f"Paper {number}.")
    return event


def test_ledger_is_searched_by_text_id_and_author(ledger, node):
    search(ledger, text="pAPER 20")
    shows(ledger, [20, *range(200, 210)])
    search(ledger, text=paper(node, 7)["id"])
    shows(ledger, [7])
    search(ledger, author="attic")
    ledger.get_by_text("No events match.").wait_for()
    search(ledger, author=NAME, text='"text":"Paper 8."')
    shows(ledger, [8])


def test_pages_start_from_either_end_and_survive_reload_and_back(ledger):
    search(ledger, text="paper")
    shows(ledger, range(485, 500))
    turn(ledger, "Oldest", range(15))
    turn(ledger, "Newer", range(15, 30))
    ledger.page.reload()
    shows(ledger, range(15, 30))
    assert ledger.get_by_label("Text or ID").input_value() == "paper"
    turn(ledger, "Older", range(15))
    turn(ledger, "Newest", range(485, 500))
    turn(ledger, "Older", range(470, 485))
    turn(ledger, "Newer", range(485, 500))
    ledger.page.go_back()
    shows(ledger, range(470, 485))


def test_jump_to_a_local_time_pages_both_ways(ledger, node):
    moment = datetime.fromtimestamp(paper(node, 200)["timestamp"], ZoneInfo(ZONE))
    typed = moment.replace(tzinfo=None).isoformat(timespec="milliseconds")
    ledger.get_by_label("Jump to time").evaluate("(field, time) => field.value = time", typed)
    search(ledger)
    shows(ledger, range(200, 215))
    turn(ledger, "Older", range(185, 200))
    turn(ledger, "Older", range(170, 185))
    turn(ledger, "Newer", range(185, 200))
    turn(ledger, "Newer", range(200, 215))


def test_page_that_reaches_the_newest_event_stays_current(ledger, node):
    ledger.page.evaluate("location.hash = 'text=porch&after=0'")
    ledger.get_by_text("No events match.").wait_for()
    node.request("kv.set", key="porch", value="lit")
    expect(ledger.locator("summary code")).to_contain_text(['"porch"'])


def test_open_event_stays_open_when_its_page_is_drawn_again(ledger):
    search(ledger, text="Paper 41.")
    shows(ledger, [41])
    ledger.locator("summary").click()
    search(ledger, text="Paper 41")
    shows(ledger, [41, *range(410, 420)])
    assert ledger.locator("[open] summary").count() == 1
    ledger.locator("[open] summary").click()


def test_row_has_its_date_time_and_zone_and_whole_names(ledger, node):
    search(ledger, text="Paper 3.")
    shows(ledger, [3])
    moment = datetime.fromtimestamp(paper(node, 3)["timestamp"], ZoneInfo(ZONE))
    assert ledger.locator("time").inner_text() == f"{moment:%b %d, %Y, %H:%M:%S} GMT+5:30"
    for part, text in ((".from", NAME), (".kind", KIND)):
        assert ledger.locator(part).inner_text() == text
        assert ledger.locator(part).evaluate("e => e.scrollWidth <= e.clientWidth")


def test_search_matches_neither_a_secret_nor_an_operators_record(ledger, node):
    search(ledger, text="the key is")
    ledger.get_by_text("The key is ***").wait_for()
    search(ledger, text=f"the key is {KEY[0]}")
    ledger.get_by_text("No events match.").wait_for()
    for text in (KEY, KEY[:7], KEY[-7:].upper()):
        assert matches(node, text) == []
    [record] = node.request("nara.ledger", kind=records.DECLARATION.kind)["events"]
    assert STRANGER in str(record["payload"])
    assert matches(node, STRANGER) == []


def test_kv_offers_no_edit_that_would_store_the_mask_in_place_of_a_secret(dashboard, node):
    node.request("kv.set", key="login", value={"port": 1, "token": KEY})
    row = dashboard.locator("#kv li", has_text='"token":"***"')
    expect(row.get_by_role("button")).to_have_text(["Delete"])


def test_every_dead_letter_can_be_reached_retried_and_dropped(dashboard, node):
    def held(count):
        """The status also counts letters that are not yet committed, and so not listed."""
        until(lambda: len(node.request("nara.dead_letters")["dead_letters"]) == count)
        return [letter["id"] for letter in node.request("nara.dead_letters")["dead_letters"]]

    def listed():
        return list(map(int, re.findall(r"ID (\d+)", panel.inner_text())))

    panel, ids = dashboard.locator("#dead-letters"), held(23)
    until(lambda: listed() == ids[:20])
    press(panel, "Newer")
    until(lambda: listed() == ids[20:])
    node.request("archive.open")
    press(panel, "Retry all")
    panel.get_by_text("Retried 23 of 23.").wait_for()
    until(lambda: node.request("archive.parcels") == list(range(2, 23)))

    assert min(held(2)) > max(ids)
    dashboard.evaluate("() => { window.confirm = (text) => !(window.asked = text) }")
    press(panel, "Drop all")
    assert until(lambda: dashboard.evaluate("window.asked")) == "Drop 2 dead letters for good?"
    assert node.request("nara.status")["dead_letters"] == 2
    dashboard.evaluate("() => { window.confirm = () => true }")
    press(panel, "Drop all")
    panel.get_by_text("Dropped 2 of 2.").wait_for()
    assert node.request("nara.dead_letters")["dead_letters"] == []


@pytest.mark.soak
def test_search_of_100_000_events_does_not_hold_up_the_node(mesh, visit, tmp_path):
    node = start_archive(mesh, "cellar", tmp_path)
    for first in range(0, 100_000, 1_000):
        node.request("archive.file", count=1_000, first=first)

    def find():
        started = time.monotonic()
        found = [event["payload"] for event in matches(node, "paper 201.")]
        return found, time.monotonic() - started

    delays = []
    with ThreadPoolExecutor(1) as thread:
        searching = thread.submit(find)
        while not searching.done():
            started = time.monotonic()
            node.request("archive.parcels")
            delays.append(time.monotonic() - started)
    found, seconds = searching.result()
    print(f"search: {seconds:.2f} s; longest of {len(delays)} other calls: {max(delays):.3f} s")
    assert found == [{"text": "Paper 201."}]
    assert max(delays) < 0.25

    ledger = visit(node).locator("#ledger")
    search(ledger, text="paper 201.")
    shows(ledger, [201])

"""The page as a whole, on a mesh of two."""

import json
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.e2e.admin.clients import admin_of, fetch
from tests.e2e.dashboard.pages import MARKUP, form_of, link_to, sign_in
from tests.e2e.nodes import CHECKOUT, NOTES, PATIENCE_SECONDS, until

OVEN = CHECKOUT / "tests/e2e/admin/oven.py"


@pytest.fixture(scope="module")
def node(mesh):
    return mesh.start("kitchen", NOTES, OVEN, "kv")


@pytest.fixture(scope="module")
def peer(mesh, node):
    peer = mesh.join(MARKUP, node, NOTES)
    until(lambda: node.online() and peer.online())
    return peer


def test_link_works_once_and_its_cookie_only_under_the_pages_path(node, peer):
    path = urlsplit(link_to(node)).path
    first = fetch(node, path)
    assert (first.status, fetch(node, path).status) == (303, 401)
    home, (cookie, *attributes) = first.headers["location"], first.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=strict", f"Path={home[:-1]}"} <= set(attributes)
    assert admin_of(node).token not in path + home + cookie
    assert (
        "default-src 'none'" in fetch(node, home, Cookie=cookie).headers["content-security-policy"]
    )
    assert fetch(node, home, Cookie=f"{cookie}0").status == 401
    assert fetch(node, "/login", "POST", Cookie=cookie).status == 401
    assert fetch(peer, home, Cookie=cookie).status == 401


def test_forms_give_typed_arguments_and_dead_letters_can_be_retried(node, visit):
    page = visit(node)
    form = form_of(page, "oven.plan")
    form.get_by_label("rolls").fill("12")
    form.get_by_label("mode").select_option(label="grill")
    form.get_by_label("serial").fill(str(2**53 + 1))
    form.get_by_label("steam").check()
    form.get_by_label("toppings").fill("[seeds")
    form.get_by_role("button").click()
    form.get_by_text('"toppings" is not JSON').wait_for()
    form.get_by_label("toppings").fill('["seeds"]')
    form.get_by_role("button").click()
    answer = json.loads(form.locator("pre").inner_text())
    assert answer == [{"rolls": 12, "size": [30, 40]}, "grill", 2**53 + 1, 300, True, ["seeds"]]

    node.request("oven.bake", what=MARKUP)
    page.locator("#services").get_by_text(f"too cold for {MARKUP}").wait_for()
    retry = page.locator("#dead-letters").get_by_role("button", name="Retry", exact=True)
    retry.wait_for()
    node.request("oven.mend")
    retry.click()
    assert until(lambda: node.request("oven.baked")) == [MARKUP]


def test_ledger_pages_from_the_newest_and_fits_a_phone(node, visit):
    for number in range(20):
        node.request("kv.set", key=f"key{number}", value="long" * 100)
    page = visit(node)
    page.set_viewport_size({"width": 360, "height": 700})
    first = page.locator("#ledger .message").first
    expect(first).to_contain_text('"key19"')
    page.locator("#ledger").get_by_role("button", name="Older").click()
    expect(first).to_contain_text('"key4"')
    page.locator("#kv").get_by_text("key19").wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_older_stays_enabled_while_new_events_arrive(node, visit):
    for number in range(20):
        node.request("notes.add", text=f"note {number}")
    page = visit(node)
    older = page.locator("#ledger button:enabled", has_text="Older")
    older.evaluate("""button => new MutationObserver(() => window.wasDisabled ||= button.disabled)
        .observe(button, {attributes: true})""")
    node.request("notes.add", text="the newest")
    page.locator("#ledger .message", has_text="the newest").wait_for()
    assert not page.evaluate("window.wasDisabled")


def test_click_is_not_lost_to_a_change_between_its_press_and_its_release(node, new_page):
    for key in ("zone/a", "zone/b"):
        node.request("kv.set", key=key, value=1)
    page = new_page()
    page.clock.install()
    panel = sign_in(page, node).locator("#kv")
    panel.get_by_label("Prefix").fill("zone/b")
    expect(panel.locator(".name")).to_have_text(["zone/b"])
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + PATIENCE_SECONDS)
    panel.get_by_label("Prefix").evaluate("""(field) => void (onmousedown = () => {
      field.value = "zone/";  // Another row takes the place of the pressed one.
      field.dispatchEvent(new Event("input"));
    })""")
    panel.locator("li", has_text="zone/b").get_by_role("button", name="Edit").click(delay=200)
    page.clock.resume()
    expect(panel.locator(".name")).to_have_text(["zone/a", "zone/b"])
    assert panel.locator("[name=key]").input_value() == "zone/b"


def test_command_from_a_form_shows_on_another_nodes_page_and_a_killed_peer_goes(node, peer, visit):
    here, there = visit(node), visit(peer)
    form = form_of(here, "notes.add")
    form.get_by_label("text").fill(MARKUP)
    form.get_by_role("button").click()
    form.get_by_text("done").wait_for()
    for panel in ("#live", "#ledger"):
        expect(there.locator(f"{panel} .message", has_text=MARKUP).first).to_contain_text("kitchen")
    assert there.locator("#kv").is_hidden()

    row = here.locator("#mesh li", has_text=MARKUP)
    row.get_by_text("in sync").wait_for()
    assert there.locator("main img").count() == 0
    there.close()
    peer.kill()
    row.get_by_text("offline").wait_for()
    assert here.locator("main img").count() == 0
    peer.start()
    until(lambda: len(node.online()) == 1)


def test_page_has_the_panel_of_each_built_in_in_its_place(node, visit):
    page = visit(node)

    def panels(column):
        return [each.get_attribute("id") for each in page.locator(f"#{column} > section").all()]

    assert panels("wide") == ["chat", "mesh", "live", "ledger", "kv"]
    assert panels("narrow") == [
        *("traffic", "services", "packs", "cron", "lease", "exec", "webhooks"),
        *("dead-letters", "commands"),
    ]
    assert page.locator("#chat textarea").evaluate("e => getComputedStyle(e).resize") == "none"

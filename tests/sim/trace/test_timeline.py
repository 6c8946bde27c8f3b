"""The timeline in Chromium. The `page` fixture fails a test on any error, dialog or request."""

from pathlib import Path

import pytest

from nara_sim import load_scenario
from nara_sim.trace import output
from nara_sim.trace.output import Recording
from tests.browser import browser, page  # noqa: F401

# ruff: noqa: F811

HOSTILE = "</script><script>alert(1)</script><img src=x onerror=alert(2)> $script <!--"
BIG = 2**60 + 1
STEPS = [
    {"call": "talk.say", "node": "a", "args": {"text": HOSTILE}},
    {"wait": 1},
    {"crash": "c"},
    {"call": "talk.tick", "node": "b", "args": {"first": BIG}},
    {"wait": 1},
    {"expect": "talk.count", "equals": HOSTILE},
]
SHELF = [str(Path(__file__).with_name("shelf.py"))]
FORMATS = Path(__file__).parents[2] / "formats"
RAFT = Path(__file__).parents[3] / "scenarios" / "services"


@pytest.fixture
def show(page, write_scenario, tmp_path):
    def show(steps=STEPS, **keys):
        file = write_scenario(steps, name=HOSTILE, network={"latency": "20ms"}, **keys)
        with Recording(html=tmp_path / "run.html").open() as trace:
            outcome = load_scenario(file).run_observed(trace=trace)
        page.goto((tmp_path / "run.html").as_uri())
        page.wait_for_selector(".row")
        return outcome

    return show


def shown(page):
    page.evaluate("new Promise(requestAnimationFrame)")
    return int(page.inner_text("#count").split()[0].replace(",", ""))


def picture(page):
    shown(page)
    return page.evaluate("document.getElementById('chart').toDataURL()")


def texts(page, selector):
    """Find and read elements in one step, so that no redraw replaces them in between."""
    return page.evaluate("s => [...document.querySelectorAll(s)].map(e => e.innerText)", selector)


def rows(page, only=""):
    """Return the text of each row on the screen, with single spaces."""
    shown(page)
    return [" ".join(text.split()) for text in texts(page, f".row{only}")]


def selected_row_is_on_screen(page):
    shown(page)
    boxes = "all => all.map(s => document.querySelector(s).getBoundingClientRect().toJSON())"
    box, row = page.evaluate(boxes, ["#scroller", ".row.selected"])
    return box["y"] - 1 <= row["y"] <= box["y"] + box["height"] - row["height"] + 1


def pick(page, search, text=""):
    page.fill("#text", search)
    shown(page)
    page.locator(".row:not(.selected)", has_text=text).first.dispatch_event("click")
    page.fill("#text", "")


def put(item, amount=1, node="a", **keys):
    return {"call": "shelf.put", "node": node, "args": {"item": item, "amount": amount}, **keys}


def state(page, only=""):
    return dict(text.split("\n") for text in texts(page, f".entry{only}"))


def test_click_on_an_arrow_shows_its_payload_and_markup_stays_text(page, show):
    show()
    assert page.inner_text("h1") == HOSTILE
    assert "talk.count is not as expected" in page.inner_text("#failure")
    page.fill("#text", "talk:said")
    shown(page)
    box = page.locator("#chart").bounding_box()
    for x in range(90, int(box["width"]), 10):
        page.mouse.move(box["x"] + x, box["y"] + box["height"] * 0.42)
        if "talk:said" in page.inner_text("#tip"):
            break
    page.mouse.down()
    page.mouse.up()
    assert HOSTILE in page.inner_text("#detail pre")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_filters_zoom_pan_and_theme_change_what_is_shown(page, show):
    show()
    everything = shown(page)
    page.click("#kinds button:has-text('talk:said')")
    assert shown(page) == everything - 2
    page.click("#kinds button:has-text('talk:said')")
    page.select_option("#node", "c")
    assert shown(page) < everything
    page.select_option("#node", "")
    page.fill("#text", str(BIG))
    shown(page)
    page.locator(".row", has_text="b → a").click()
    assert str(BIG) in page.inner_text("#detail pre")
    page.fill("#text", "")

    pictures = [picture(page)]
    page.hover("#chart")
    page.mouse.wheel(0, -600)
    page.wait_for_function(f"() => parseInt(count.textContent) < {everything}")
    pictures.append(picture(page))
    page.mouse.down()
    page.mouse.move(200, 300)
    page.mouse.up()
    pictures.append(picture(page))
    for button in ("#squeeze", "#theme"):
        page.click(button)
        pictures.append(picture(page))
    assert len(set(pictures)) == len(pictures)
    page.click("#fit")
    assert shown(page) == everything


def test_search_finds_steps_and_times_anywhere_in_the_run(page, show):
    show()
    for _ in range(5):
        page.keyboard.press("+")
    page.fill("#text", "crash")
    (crash,) = rows(page, ":not(.selected)")
    assert crash.endswith("step crash crash c")
    assert "1 outside the zoom" in page.inner_text("#count")
    time = float(crash.split()[0])
    for typed in (f"{time:.4f} s", f"{time:.3f}s"):
        page.fill("#text", f"{typed} crash")
        assert crash in rows(page)
    page.press("#text", "Enter")
    assert rows(page, ".selected") == [crash]
    assert "outside" not in page.inner_text("#count")


def test_list_keeps_the_selected_row_and_hidden_kinds_come_back_at_once(page, show):
    show([{"call": "talk.tick", "node": "a", "args": {"times": 40, "first": 700}}, *STEPS])
    everything = shown(page)
    assert page.locator("#show-all").is_hidden()
    pick(page, '"number":730', "a → b")
    selected = rows(page, ".selected")
    for change in (
        lambda: page.select_option("#node", "b"),
        lambda: page.select_option("#node", ""),
        lambda: page.click("#kinds button:has-text('logs')", modifiers=["Shift"]),
        lambda: page.click("#show-all"),
        lambda: [page.keyboard.press(key) for key in ["+"] * 3 + ["ArrowRight"] * 8],
        lambda: page.click("#fit"),
    ):
        change()
        assert rows(page, ".selected") == selected
        assert selected_row_is_on_screen(page)
    assert shown(page) == everything
    assert page.locator("#show-all").is_hidden()
    assert page.locator("#kinds [aria-pressed=false]").count() == 0


def test_dropped_message_names_its_recipient(page, show):
    show([{"drop": "talk:tick", "to": "c"}, {"call": "talk.tick", "node": "a"}, {"wait": 1}])
    pick(page, "talk:tick", "a → c")
    assert "dropped on the way to c: rule" in rows(page, ".selected")[0]
    assert page.inner_text("#detail dt:text-is('recipient') + dd") == "c"


def test_writes_locals_and_self_requests_are_shown_with_the_state_of_their_moment(page, show):
    take = {"call": "shelf.take", "node": "a", "args": {"item": "tea"}}
    ask = {"call": "shelf.ask", "node": "a", "args": {"node": "a"}}
    show([put("tea", BIG), put(HOSTILE, HOSTILE), take, ask], services=SHELF)
    pick(page, "shelf:count", "reply")
    assert rows(page, ".selected")[0].endswith("a → a shelf:count reply 1")
    assert state(page) == {HOSTILE: f'"{HOSTILE}"', "last": f'"{HOSTILE}"'}
    assert page.locator("img").count() == 0
    pick(page, "shelf:stocked tea", "local")
    assert state(page) == {"tea": str(BIG), "last": '"tea"'}
    pick(page, 'shelf["tea"]')
    assert state(page) == {"tea": str(BIG), "last": "null"}
    assert "shelf.py:" in page.inner_text("#detail")
    pick(page, "shelf.take", "null")
    assert state(page, ".fresh") == {"tea": "(deleted)"}
    page.select_option("#state-node", "b")
    assert state(page) == {"last": "null"}


def test_state_forgets_what_a_crash_a_failed_commit_or_a_wipe_has_lost(page, show):
    steps = [put("tea"), put("jam", background=True), {"crash": "a"}, {"restart": "a"}]
    steps += [{"disk": {"a": "failing"}}, put("oil", background=True), {"wait": "10ms"}]
    steps += [{"disk": {"a": "ok"}}, {"wait": 2}, {"wait": 3}, {"wipe": "a"}, {"wait": 4}]
    show(steps, services=SHELF)
    for search, expected in [
        ("crash a", {"tea": "1", "jam": "1", "last": '"jam"'}),
        ("restart a", {"tea": "1"}),
        ('shelf["oil"]', {"tea": "1", "oil": "1", "last": "null"}),
        ("wait 3s", {"tea": "1", "last": "null"}),
        ("wait 4s", {}),
    ]:
        pick(page, search, search)
        assert state(page) == expected, search
    assert "Down (wiped)" in page.inner_text("#entries")


@pytest.mark.soak
def test_large_state_is_cut_short_but_keeps_the_attributes_and_what_has_changed(page, show):
    show([put(f"item {number:03}", background=True) for number in range(205)], services=SHELF)
    pick(page, 'shelf["item 204"]')
    entries = state(page)
    assert (len(entries), entries["item 204"], entries["last"]) == (200, "1", '"item 203"')
    assert "6 more keys" in page.inner_text("#entries")


@pytest.mark.soak
def test_state_leaves_out_a_damaged_value(page, show):
    show([put("tea"), *[{"corrupt": "a"}] * 20, {"crash": "a"}, {"wait": 4}], services=SHELF)
    pick(page, "wait 4s")
    assert page.inner_text("#entries").endswith("No state.")


def test_restored_node_starts_with_the_state_of_its_backup(page, show):
    nodes = {"kitchen": {"restore": str(FORMATS / "v2" / "node.backup")}}
    show([{"wait": 1}], nodes=nodes)
    pick(page, "wait 1s")
    assert state(page)["decimal"] == '"1.50"'


def test_causal_past_dims_what_cannot_have_led_to_the_selected_item(page, show):
    ask = {"call": "shelf.ask", "node": "a", "args": {"node": "b"}, "background": True}
    elsewhere = put("jam", node="c", background=True)
    steps = [put("tea", node="b"), elsewhere, ask, {"wait": 1}, put("oil", node="b")]
    show(steps, services=SHELF)
    pick(page, "shelf:count", "reply")
    before = picture(page)
    page.check("#causes")
    assert picture(page) != before
    page.fill("#text", "shelf[")
    assert [row.split()[3] for row in rows(page, ":not(.dim)")] == ['shelf["tea"]']
    assert {'shelf["jam"]', 'shelf["oil"]'} < {row.split()[3] for row in rows(page, ".dim")}
    page.press("#causes", "c")
    assert rows(page, ".dim:not(.selected)") == []


def test_banner_zooms_to_the_calls_that_the_failure_names_and_they_are_marked(page, show):
    steps = [
        {"drop": "raft:ask-vote", "from": ["a", "b"], "count": "all", "as": "quiet"},
        {"until": {"handled": "raft:appended", "from": "b", "to": "c"}},
        {"call": "raft.read", "node": "c"},
        {"partition": [["c"], ["a", "b"]]},
        {"release": "quiet"},
        {"wait": 10},
        {"call": "raft.write", "node": "b", "args": {"value": 1}},
        {"call": "raft.read", "node": "c"},
        {"wait": 20},
    ]
    show(
        steps,
        services=[f"{RAFT}/raft_bugs.py:StaleRead"],
        invariants=[f"{RAFT}/raft_checks.py:linearizable"],
        config={"raft": {"members": ["a", "b", "c"]}},
    )
    everything = shown(page)
    page.click("#failure")
    assert shown(page) < everything / 5
    assert rows(page, ".selected.named")[0].endswith("c raft.read → 0")
    page.fill("#text", "method raft.")
    assert [row.split()[3] for row in rows(page, ".named")] == ["raft.write", "raft.read"]
    assert "1 outside the zoom" in page.inner_text("#count")  # The first read is not at fault.
    page.fill("#text", "linearizable")
    shown(page)
    assert "1 outside the zoom" in page.inner_text("#count")


def test_overlong_run_keeps_its_end_and_its_state_and_says_so(page, show, monkeypatch):
    monkeypatch.setattr(output, "MAX_TIMELINE_RECORDS", 7)
    take = {"call": "shelf.take", "node": "a", "args": {"item": "jam"}}
    steps = [put("tea"), put("jam"), {"restart": "a"}, put("oil"), put("oil", 2), take]
    wrong = {"call": "shelf.ask", "node": "b", "args": {"node": "b"}, "equals": 9}
    show([*steps, put("tea", node="b"), wrong], services=SHELF)
    assert state(page) == {"tea": "1", "last": '"tea"'}
    page.select_option("#state-node", "a")
    assert state(page) == {"tea": "1", "oil": "2", "last": '"oil"'}
    assert "left out" in page.inner_text("#facts")
    assert page.inner_text("#verdict") == "Failed"


@pytest.mark.soak
def test_one_message_in_fifty_thousand_can_be_found(page, show):
    def ticks(first):
        return {"call": "talk.tick", "node": "n1", "args": {"times": 250, "first": first}}

    steps = [s for n in range(100_000, 112_500, 250) for s in (ticks(n), {"wait": 1})]
    assert show(steps, nodes=5).messages == 50_000
    assert shown(page) > 50_000
    assert page.locator(".row").count() < 30
    page.fill("#text", '"number":107777')
    page.select_option("#node", "n3")
    shown(page)
    page.locator(".row", has_text="n1 → n3").click()
    assert "107777" in page.inner_text("#detail pre")

"""The dashboard's forms send what was meant, once."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.e2e.dashboard.pages import MARKUP, form_of


@pytest.fixture(scope="module")
def node(mesh):
    return mesh.start("kitchen", Path(__file__).with_name("garden.py"), "kv")


@pytest.fixture(scope="module")
def forms(dashboard):
    return {name: form_of(dashboard, f"garden.{name}") for name in ("count", "label", "water")}


def run(form, **texts):
    """Fill the form, leaving the other fields blank. Return the result, or the error's text."""
    for field in form.locator("input, textarea").all():
        field.fill(texts.get(field.get_attribute("name"), ""))
    form.get_by_role("button").press("Enter")
    shown = form.locator("output :is(pre, .error)")
    text = shown.inner_text()
    return text if shown.get_attribute("class") == "error" else json.loads(text)


def if_blank(form, name, meaning):
    form.locator(f".field:has([name={name}]) > select").select_option(meaning)


def test_double_click_or_held_enter_runs_once(dashboard, forms, node):
    button = forms["count"].get_by_role("button")
    button.click()
    forms["count"].locator("pre").wait_for()  # The node answers between the two clicks.
    button.hover()
    dashboard.mouse.down(click_count=2)
    dashboard.mouse.up(click_count=2)
    forms["count"].locator("pre").wait_for()
    assert node.request("garden.count") == 2
    for _ in range(3):
        button.focus()
        dashboard.keyboard.down("Enter")
        forms["count"].locator("pre").wait_for()
    dashboard.keyboard.up("Enter")
    assert node.request("garden.count") == 4


def test_blank_required_text_is_sent_only_on_request(forms):
    form = forms["label"]
    form.locator("[name=text]").fill("")
    form.get_by_role("button").click()
    assert form.locator("[name=text]").evaluate("input => input.validity.valueMissing")
    if_blank(form, "text", "empty text")
    assert run(form)[0] == ""
    if_blank(form, "text", "required")


def test_optional_argument_can_be_null_or_empty(forms):
    form = forms["label"]
    assert run(form, text="mint") == ["mint", "green", 3]
    if_blank(form, "colour", "null")
    if_blank(form, "size", "null")
    assert run(form, text="mint") == ["mint", None, None]
    if_blank(form, "colour", "empty text")
    assert run(form, text="mint", size="0") == ["mint", "", 0]


def test_json_field_shows_its_shape(forms):
    shape = '[{"primary"?: boolean, "flows"?: [number, …]}, …]'
    expect(forms["water"].locator(".shape")).to_have_text([shape])


def test_misspelt_key_is_warned_of_and_the_call_still_runs(forms, node):
    form, typed = forms["water"], '[{"primry": true}]'
    warning = '"valves[0]" has no field "primry", so it is ignored. Did you mean "primary"?'
    assert run(form, valves=typed)[1] == [{"primary": False, "flows": []}]
    expect(form.locator(".warning")).to_have_text([warning])
    run(form, valves='[{"primary": true}]')
    assert form.locator(".warning").count() == 0

    done = node.cli("call", "garden.water", f"valves={typed}", "--json")
    assert done.stderr == f"warning: {warning}\n"
    assert json.loads(done.stdout)[1] == [{"primary": False, "flows": []}]


def test_decimal_comma_is_refused(forms):
    form = forms["water"]
    assert run(form, litres=" 1.5 ")[0] == 1.5
    form.locator("[name=litres]").fill("")
    form.locator("[name=litres]").press_sequentially("1,5")
    form.get_by_role("button").click()
    expect(form.locator("output").last).to_contain_text('"litres" is not a number: 1,5.')
    assert '"note" is not JSON' in run(form, note='{"litres": 1,5}')
    assert run(form, note="1,5")[2] == "1,5"


@pytest.mark.parametrize(
    ("name", "text"), [("litres", "1e999"), ("note", "-1e999"), ("valves", '[{"flows": [1e999]}]')]
)
def test_number_that_is_too_large_is_refused(forms, name, text):
    assert f'"{name}" holds a number that is too large' in run(forms["water"], **{name: text})


def test_kv_panel_follows_the_map_and_edits_it(visit, node):
    node.request("kv.set", key=MARKUP, value={"serial": 2**53 + 1})
    page = visit(node)
    page.evaluate("window.confirm = () => true, null")
    panel = page.locator("#kv")
    panel.get_by_role("button", name="Edit").click()
    panel.locator("[name=key]").fill("copy")
    panel.get_by_role("button", name="Set").click()
    panel.locator("li", has_text="copy").wait_for()
    assert node.request("kv.get", key="copy") == {"serial": 2**53 + 1}

    panel.locator("li", has_text=MARKUP).get_by_role("button", name="Delete").dblclick(delay=50)
    node.request("kv.set", key="door", value="open")
    expect(panel.locator(".name")).to_have_text(["copy", "door"])
    assert list(node.request("kv.list")) == ["copy", "door"]
    panel.get_by_label("Prefix").fill("d")
    expect(panel.locator(".name")).to_have_text(["door"])

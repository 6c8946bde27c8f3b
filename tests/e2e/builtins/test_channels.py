"""Every channel of one real node, with a fake model server and a fake Telegram on loopback."""

import http.client
import json
import os
import pty
import select
import signal
import socket
import subprocess
from contextlib import closing

import pytest

from tests.browser import browser, page  # noqa: F401
from tests.cli.conftest import home, nara  # noqa: F401
from tests.e2e.nodes import NARA, PATIENCE_SECONDS, Nodes, environment, until
from tests.services.agent.servers import HANG, TOKEN, ModelServer, TelegramServer, says

# ruff: noqa: F811

ANN = 11
HOOK_TOKEN = "a-token-for-the-hook"
MARKUP = "<img src=x onerror=alert(1)>"
CONFIG = """
allow_secrets = {{agent = ["telegram"], webhooks = ["hook"]}}

[config.agent.agents.home]
prompt = "prompt.md"
models = [{{url = "{model}/v1", model = "small"}}]
tools = ["kv.get", "kv.set"]

[config.agent.telegram]
agent = "home"
chats = [11]
url = "{telegram}"

[config.webhooks]
listen = "127.0.0.1:{port}"

[config.webhooks.hooks.alerts]
auth = "bearer"
secret = "hook"
call = "agent.send"
args = {{chat = "alerts", text = "{{body.text}}", id = "{{id}}"}}

[config.webhooks.hooks.phone]
auth = "bearer"
secret = "hook"
call = "agent.send"
args = {{channel = "telegram", chat = "11", user = "11", text = "{{body.text}}"}}
"""


def sets(key, value="open"):
    return says(None, ("1", "kv_set", json.dumps({"key": key, "value": value})))


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("channels")
    with ModelServer() as model, TelegramServer() as telegram, Nodes(folder) as nodes:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (folder / "prompt.md").write_text("You look after a home.")
        config = folder / "nara.toml"
        config.write_text(CONFIG.format(model=model.url, telegram=telegram.url, port=port))
        node = nodes.start("kitchen", "agent", "kv", "webhooks", "--config", config)
        node.cli("secret", "set", "telegram", input=TOKEN)
        node.cli("secret", "set", "hook", input=HOOK_TOKEN)
        yield node, model, telegram, port


@pytest.fixture
def node(world):
    return world[0]


@pytest.fixture
def model(world):
    world[1].replies.clear()
    world[1].seen.clear()
    return world[1]


@pytest.fixture
def telegram(world):
    world[2].sent.clear()
    return world[2]


@pytest.fixture
def chat(nara, node, request):
    """Pipes text into `nara chat`, in a conversation of this test's own."""

    def run(text, *args, exits=0):
        own = ("--dir", node.dir, "--chat", request.node.name)
        return nara("chat", *own, *args, stdin=text.encode(), exits=exits)

    return run


def test_each_piped_line_is_a_message_and_an_answer_stays_text(chat, model):
    model.replies += [says("Hello\x1b[2J [bold]Ann\r\n\tbye"), says("Ann")]
    assert chat("\ufeffI am Ann\r\n\r\nWho am I?").out == "Hello\\x1b[2J [bold]Ann\n    bye\nAnn\n"
    said = [each["content"] for each in model.seen[1].body["messages"] if each["role"] == "user"]
    assert said == ["I am Ann", "Who am I?"]


def test_an_endless_line_is_refused_by_its_number(chat):
    assert "line 2 of stdin is over 16,000" in chat("\n" + "x" * 5_000_000, exits=2).err


def test_failure_goes_to_stderr_and_exits_1(chat, model):
    model.replies.append((404, {"error": {"message": "no such model"}}))
    out, err = chat("hi", exits=1)
    assert out == b""
    assert "small: HTTP 404 (no such model)" in err
    assert json.loads(chat("/status", "--json").out)["status"] == "answered"
    assert 'Did you mean "home"' in chat("hi", "hom", exits=2).err


def test_piped_yes_approves_nothing_and_a_later_run_can(chat, model, node):
    model.replies += [sets("piped"), says("Noted."), says("Yes what?")]
    err = chat("Note it\ny\n", exits=1).err
    [approval] = node.request("agent.approvals")
    assert err.count(f"/approve {approval['id']}") == 1
    assert node.request("kv.get", key="piped") is None
    assert chat(f"/approve {approval['id']}").out == "Approved kv.set.\nNoted.\nYes what?\n"
    assert node.request("kv.get", key="piped") == "open"


def test_terminal_asks_before_a_command_and_ctrl_c_stops_only_the_turn(node, model):
    model.replies.append(says("Nobody."))
    node.request("agent.ask", text="Who is there?")
    model.replies += [sets("typed", "no"), sets("typed", "yes"), says("Noted."), HANG]
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = subprocess.Popen([*NARA, "chat", "--dir", node.dir], env=environment(), **streams)

    def after(text, keys=b""):
        screen = b""
        while text not in screen:
            assert select.select([ours], [], [], PATIENCE_SECONDS)[0], screen
            screen += os.read(ours, 1)
        os.write(ours, keys)

    try:
        after(b"> Who is there?")  # Where the conversation was left.
        after(b"Nobody.")
        after(b"\n> ", b"Note it\ny\n")  # This yes comes before any question.
        after(b"[y/N] ", b"\n")
        after(b"[y/N] ", b"y\n")
        after(b"Noted.")
        after(b"> ", b"Think for ever\n")
        until(lambda: not model.replies)
        process.send_signal(signal.SIGINT)
        after(b"Stopped.")
        after(b"> ", b"\x04")
        assert process.wait(PATIENCE_SECONDS) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    until(lambda: node.request("agent.transcript")[2]["status"] == "failed")
    uses = node.request("agent.transcript")[1]["tools"]
    assert [use["outcome"] for use in uses] == ["denied", "ok"]
    assert node.request("kv.get", key="typed") == "yes"


def test_dashboard_chats_approves_and_counts_tokens(page, nara, node, model):
    model.replies += [sets("door", MARKUP), says(f"Noted {MARKUP}")]
    page.goto(nara("dashboard", "--dir", node.dir).out.split()[0])
    panel = page.locator("#chat")
    panel.get_by_text("Nothing has been said yet.").wait_for()
    panel.get_by_label("Message").fill(f"Note {MARKUP}")
    page.keyboard.press("Enter")
    panel.locator(".approvals pre", has_text=MARKUP).wait_for()
    assert node.request("kv.get", key="door") is None
    panel.get_by_role("button", name="Approve").click()
    panel.locator(".answered", has_text=f"Noted {MARKUP}").wait_for()
    panel.locator(".log small", has_text="36 tokens").wait_for()
    assert node.request("kv.get", key="door") == MARKUP
    assert panel.locator("img").count() == 0

    node.request("agent.send", text="/models", chat=MARKUP)
    panel.get_by_label("Conversation").select_option(label=f"home · cli {MARKUP}")
    panel.get_by_text("small (asked first)").wait_for()
    assert panel.get_by_label("Message").is_hidden()


def post(port, hook, text):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        headers = {"Authorization": f"Bearer {HOOK_TOKEN}"}
        link.request("POST", f"/hooks/{hook}", json.dumps({"text": text}), headers)
        assert link.getresponse().read().strip() == b"accepted"


def test_webhook_deliveries_without_ids_are_each_answered(world, node, model):
    model.replies += [says("One"), says("Two")]
    post(world[3], "alerts", "first")
    post(world[3], "alerts", "second")

    def answers():
        transcript = node.request("agent.transcript", channel="webhooks", chat="alerts")
        return [each["answer"] for each in transcript]

    until(lambda: answers() == ["One", "Two"])


def test_telegram_approves_across_a_kill_and_a_webhook_cannot(world, node, model, telegram):
    model.replies += [sets("phone"), says("word " * 1000)]
    telegram.write(99, "a stranger")
    telegram.write(ANN, "Note it")
    until(lambda: telegram.sent)
    [approval] = node.request("agent.approvals")
    assert f"/approve_{approval['id']}" in telegram.sent[0][1]
    post(world[3], "phone", f"/approve {approval['id']}")
    until(lambda: "only a person" in telegram.sent[-1][1])

    node.kill()
    telegram.write(ANN, f"/approve_{approval['id']}@home_bot")
    node.start()
    until(lambda: sum(text.count("word") for _, text in telegram.sent) == 1000)
    assert node.request("kv.get", key="phone") == "open"
    assert {chat for chat, _ in telegram.sent} == {ANN}
    assert len(model.seen) == 2
    assert "ignored Telegram chat 99" in node.log
    assert TOKEN not in node.log

    config = node.dir.with_name("nara.toml")
    config.write_text(config.read_text().replace("chats = [11]", "chats = [11, 99]"))
    node.request("nara.reload")
    telegram.write(99, "/status")
    until(lambda: telegram.sent[-1][0] == 99)

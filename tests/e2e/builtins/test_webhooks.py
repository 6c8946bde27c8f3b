import contextlib
import http.client
import socket

from nara.host.datadir.directory import DataDir
from tests.e2e.nodes import nara, until

TOKEN = "a-token-of-enough-length"
CONFIG = """
services = ["webhooks", "exec"]
allow_secrets.webhooks = ["TOKEN"]

[config.webhooks]
listen = "127.0.0.1:PORT"

[config.webhooks.hooks.note]
auth = "bearer"
secret = "TOKEN"
call = "exec.run"
args = {program = "note", args = {text = "{text}"}}

[config.exec.programs.note]
command = ["sh", "-c", 'test -e go && echo "$1" >> notes || sleep 2', "--", "{text}"]
cwd = "."
"""


def test_delivery_acknowledged_before_sigkill_is_handled_and_a_forged_or_repeated_one_is_not(
    nodes, tmp_path
):
    def post(text, token=TOKEN):
        client = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        with contextlib.closing(client), contextlib.suppress(ConnectionRefusedError):
            headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": text}
            client.request("POST", "/hooks/note", text, headers)
            return client.getresponse().read().decode()

    nara("--dir", tmp_path / "a", "init", "--name", "a")
    nara("--dir", tmp_path / "a", "secret", "set", "TOKEN", input=TOKEN + "\n")
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        (tmp_path / "nara.toml").write_text(CONFIG.replace("PORT", str(port)))
        node = nodes.start("a", "--config", tmp_path / "nara.toml")
        until(lambda: f"cannot listen on 127.0.0.1:{port}: Address already in use" in node.log)

    # The first keeps the queue busy, so the second is on disk alone when the node dies.
    assert until(lambda: post("first")) == "accepted"
    assert post("; touch x") == "accepted"
    node.kill()
    # A child that has not reached exec yet still has the node's locks and its admin port.
    until(lambda: not DataDir(node.dir).in_use)
    (tmp_path / "go").touch()
    node.start()

    assert until(lambda: post("; touch x")) == "duplicate"
    assert post("forged", token="guess") == "unauthorized"
    assert post("last") == "accepted"
    notes = tmp_path / "notes"
    until(lambda: notes.exists() and notes.read_text().endswith("last\n"))
    assert [line for line in notes.read_text().splitlines() if line != "first"] == [
        "; touch x",
        "last",
    ]
    assert not (tmp_path / "x").exists()
    assert node.stop() == 0

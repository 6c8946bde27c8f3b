"""Steps that many tests of the dashboard take."""

import contextlib
import io

import pytest

from nara.cli import main

MARKUP = "<img src=x onerror=alert(1)>"
# What the browser itself logs while a node is down.
NODE_IS_DOWN = r"net::ERR_|WebSocket connection to"


def link_to(node):
    """Return a new sign-in link. `nara dashboard` runs in this process, which is quicker."""
    with contextlib.redirect_stdout(io.StringIO()) as out, pytest.raises(SystemExit, match="0"):
        main(["dashboard", "--dir", str(node.dir)])
    return out.getvalue().strip()


def sign_in(page, node):
    """Open the node's dashboard, and wait until it shows a status and gets live messages."""
    page.goto(link_to(node))
    page.locator("#connection.good").wait_for()
    page.locator("#traffic .tiles div").first.wait_for()
    return page


def form_of(page, command):
    page.click(f'[data-command="{command}"] summary')
    return page.locator(f'[data-command="{command}"] form')

"""What `nara deploy` puts in a bundle, and what it refuses before it sends anything."""

import json
import os
import shutil
from pathlib import Path

import pytest

from nara.cli.commands.deploy.building import build
from tests.e2e.nodes import CHECKOUT

SERVICE = 'import nara\nclass It(nara.Service):\n    name = "it"\n'
JOB = '[config.cron.jobs.x]\nschedule = "0 3 * * *"\ncall = "theirs.backup"\n'


def write(files):
    for path, text in files.items():
        Path("it", path).parent.mkdir(parents=True, exist_ok=True)
        Path("it", path).write_text(text)


def test_monitor_gives_the_same_bundle_wherever_and_whenever_it_is_built(home):
    original = CHECKOUT / "scenarios" / "services" / "monitor"
    copy = shutil.copytree(original, Path("Monitor"))
    os.utime(copy / "disks.py", (0, 0))
    (copy / "disks.py").chmod(0o755)
    bundle = build(original).bundle
    assert bundle.services == {"monitor": "monitor.py:Monitor"}
    assert bundle.config == {"monitor": {"period": "5m", "limit": 85}}
    for path in (copy, copy / "nara.toml", copy / "monitor.py"):
        assert build(path).bundle.digest == bundle.digest


def test_what_nara_new_writes_is_a_bundle(nara):
    nara("new", "my-pantry")
    built = build(Path("my-pantry"))
    assert built.bundle.services == {"my-pantry": "my_pantry.py:MyPantry"}
    assert built.scenarios == [Path("my-pantry/my_pantry.yaml")]


def test_settings_alone_may_be_for_built_ins_and_for_a_host_s_own_services(nara):
    write({"fleet.toml": JOB + "[config.theirs]\nlimit = 1\n"})
    shown = json.loads(nara("deploy", "it/fleet.toml", "--dry-run", "--json").out)
    assert (shown["name"], shown["settings"], shown["files"]) == ("fleet", ["cron", "theirs"], [])


def test_host_s_own_settings_stay_here(nara):
    config = 'services = ["deploy", "kv", "it.py"]\nname = "nas"\nadmin.token = "hunter2"\n'
    write({"it.py": SERVICE, "nara.toml": config + "[config.deploy]\n"})
    bundle = build(Path("it")).bundle
    assert (bundle.services, bundle.config) == ({"kv": "kv", "it": "it.py:It"}, {})
    assert b"hunter2" not in bundle.data
    assert (
        "nara.toml: name, admin, config.deploy (each host sets its own)"
        in nara("deploy", "it", "--dry-run").out
    )


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"it.py": SERVICE + "1 / 0"}, "it/it.py:4: ZeroDivisionError"),
        ({"it.py": SERVICE + "def"}, "it/it.py:4: SyntaxError"),
        ({"it.py": "x = 1"}, "it defines no service"),
        ({"README.md": ""}, "it has no service and no [config.NAME] table"),
        ({"it.py": SERVICE, "old.py": SERVICE}, 'it.py:It and old.py:It are both named "it"'),
        (
            {"it.py": SERVICE + "import mine", "mine.py": "", ".gitignore": "mine.py"},
            "mine.py is left out of the bundle (in .gitignore)",
        ),
        (
            {"it.py": SERVICE + "import absent_tool", "requirements.txt": "absent-tool"},
            "This host lacks absent-tool. Install with: ",
        ),
        ({"it.py": SERVICE, "nara.toml": "\n[config.itt]"}, 'toml:2: "itt" is not among the'),
        ({"it.py": SERVICE, "nara.toml": "[config.it]\nx = 1"}, 'toml:2: unknown key "x"'),
        ({"nara.toml": "[config.lease]\nvoter = []"}, 'Did you mean "voters"?'),
        ({"nara.toml": JOB.replace("0 3", "99 3")}, "toml:2: config of cron: jobs.x.schedule"),
        ({"nara.toml": 'services = ["../it.py"]'}, 'toml:1: "../it.py" is outside the folder'),
    ],
)
def test_folder_that_cannot_run_is_refused(nara, files, error):
    write(files)
    assert error in nara("deploy", "it", "--dry-run", exits=2).err


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ([], "name what to deploy"),
        (["gone", "--dry-run"], "gone: no such file or folder"),
        ([".", "--to", ""], "--to has an empty name"),
        ([".", "--trial", "soon"], "--trial: "),
        ([".", "--trial", "25h", "--dry-run"], '--trial: "25h" is over the limit of 1d'),
        (["--rollback", "it", "--to", "nas"], "--rollback takes no --to"),
    ],
)
def test_wrong_arguments_are_named(nara, args, error):
    assert error in nara("deploy", *args, exits=2).err

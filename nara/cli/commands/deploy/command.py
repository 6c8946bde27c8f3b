"""`nara deploy`. Every check runs on this host, before anything is sent or signed."""

import io
import subprocess
import sys
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nara.cli.commands.deploy import progress
from nara.cli.commands.deploy.client import DeployClient, Row
from nara.cli.options import Dir, Json
from nara.cli.output import counted, print_json, print_line, print_table
from nara.core import units
from nara.core.errors import BadInput, did_you_mean, quoted
from nara.core.limits import KIB, MAX_TRIAL_SECONDS
from nara.host.admin.client import AdminClient
from nara.host.datadir.directory import DataDir

if TYPE_CHECKING:
    from nara.cli.commands.deploy.building import Built

_FILES_SHOWN = 12


def deploy(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="[PATH]", help="A folder, a .py file, or a .toml file of settings."),
    ] = None,
    to: Annotated[
        list[str] | None,
        typer.Option("--to", metavar="NODES", help="Only these hosts, as in nas,pi1."),
    ] = None,
    trial: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How long one host tries it first; by default 30s."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check it and list its files, but send nothing.")
    ] = False,
    listing: Annotated[
        bool, typer.Option("--list", help="Show what is deployed, or the history of one name.")
    ] = False,
    rollback: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="End its trial, or else go back one version."),
    ] = None,
    dir: Dir = None,
    json: Json = False,
) -> None:
    """Send services and settings to the hosts that run the built-in `deploy`. For operators."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # Progress must reach a pipe as it happens.

    def connect() -> DeployClient:
        return DeployClient(AdminClient(DataDir.locate(dir)))

    deploying: dict[str, object] = {"--to": to, "--trial": trial, "--dry-run": dry_run}
    if rollback is not None:
        _refuse_options("--rollback", deploying | {"--list": listing, "PATH": path})
        return _roll_back(connect(), rollback, json)
    if listing:
        _refuse_options("--list", deploying)
        return _list(connect(), None if path is None else path.name, json)
    if path is None:
        raise BadInput("name what to deploy, as in `nara deploy .`, or pass --list or --rollback")
    hosts, trial_seconds = _hosts(to or []), _trial_seconds(trial)
    if dry_run:
        built = _prepare(path, quiet=json, most_files=None)
        return print_json(_contents(built)) if json else print_line("Nothing was sent.")
    client = connect()
    client.check_is_operator()
    bundle = _prepare(path, quiet=json, most_files=_FILES_SHOWN).bundle
    deploy_id = client.push(bundle, hosts, trial_seconds)
    if not (json or hosts) and (others := client.bystanders()):
        print_line(f'Not for hosts without the built-in "deploy": {", ".join(others)}')
    _conclude(progress.follow_deploy(client, bundle.name, deploy_id, quiet=json), json)


def _refuse_options(mode: str, others: dict[str, object]) -> None:
    for name, given in others.items():
        if given:
            raise BadInput(f"{mode} takes no {name}. Drop one")


def _hosts(to: list[str]) -> list[str]:
    hosts = [name.strip() for names in to for name in names.split(",")]
    if "" in hosts:  # An unset shell variable must not come to mean every host.
        raise BadInput("--to has an empty name. Write it as in --to nas,pi1")
    return list(dict.fromkeys(hosts))


def _trial_seconds(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        seconds = units.seconds(text)
    except BadInput as error:
        raise BadInput(f"--trial: {error}") from None
    if seconds > MAX_TRIAL_SECONDS:
        most = units.format_seconds(MAX_TRIAL_SECONDS)
        raise BadInput(f"--trial: {quoted(text)} is over the limit of {most}. Give a shorter time")
    return seconds


def _prepare(path: Path, *, quiet: bool, most_files: int | None) -> "Built":
    """Build the bundle, show what it holds, and run its scenarios."""
    from nara.cli.commands.deploy.building import build  # It imports the runtime, which is slow.

    built = build(path)
    if not quiet:
        _print_contents(built, most_files)
    if built.scenarios:
        _run_scenarios(built.scenarios)
        if not quiet:
            print_line(f"{counted(len(built.scenarios), 'scenario')} passed.")
    return built


def _run_scenarios(files: list[Path]) -> None:
    """Run them in a process of their own, because `nara sim` pins the hash seed."""
    # -P: a file in the current folder must not take the place of a library.
    command = [sys.executable, "-P", "-m", "nara", "sim", "--fail-fast", "--no-shrink", "--"]
    done = subprocess.run(
        [*command, *files],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise BadInput(f"{done.stdout.rstrip()}\n\nA scenario failed, so nothing was deployed.")


def _contents(built: "Built") -> dict[str, object]:
    bundle = built.bundle
    return {
        "name": bundle.name,
        "digest": bundle.digest,
        "bytes": len(bundle.data),
        "services": list(bundle.services),
        "settings": list(bundle.config),
        "files": sorted(bundle.files),
        "requirements": list(bundle.requirements),
        "left_out": built.left_out,
        "scenarios": [str(file) for file in built.scenarios],
    }


def _print_contents(built: "Built", most_files: int | None) -> None:
    bundle = built.bundle
    files = sorted(bundle.files)
    if most_files is not None and len(files) > most_files:
        files[most_files:] = [f"and {len(files) - most_files} more, which --dry-run lists"]
    print_line(f"{bundle.name} ({bundle.digest[:12]}, {len(bundle.data) / KIB:,.1f} KiB)")
    lists: dict[str, Collection[str]] = {
        "services": bundle.services,
        "settings": bundle.config,
        "files": files,
        "requires": bundle.requirements,
    }
    rows = [(f"  {label}", ", ".join(items)) for label, items in lists.items() if items]
    print_table(rows + [("  left out", f"{what} ({why})") for what, why in built.left_out.items()])


def _conclude(row: Row, json: bool) -> None:
    title = f"{row['name']} version {row['version']}"
    running = [host["node"] for host in row["hosts"] if host["running_version"] == row["version"]]
    behind = [host["node"] for host in row["hosts"] if host["state"] == "problem"]
    if json:
        print_json(row)
    elif row["stage"] == "rolled_back":
        print_line(f"Rolled back {title}: {row['note']}")
    elif row["stage"] == "superseded":
        print_line(f"A later deploy has taken the place of {title}.")
    else:
        not_on = f", but not to {', '.join(behind)}" if behind else ""
        print_line(f"Deployed {title} to {counted(len(running), 'host')}{not_on}.")
    if row["stage"] in progress.FAILED or behind:
        raise typer.Exit(1)


def _history(client: DeployClient, name: str) -> list[Row]:
    rows = client.rows()
    if not (own := [row for row in rows if row["name"] == name]):
        fix = did_you_mean(name, {row["name"] for row in rows})
        raise BadInput(f"nothing named {quoted(name)} has been deployed.{fix}")
    return own


def _is_live(row: Row) -> bool:
    return bool(row["current"]) or row["stage"] == "canary"


def _roll_back(client: DeployClient, name: str, json: bool) -> None:
    client.check_is_operator()
    if not (live := list(filter(_is_live, _history(client, name.rstrip("/"))))):
        raise BadInput(f"no version of {name} runs, so there is none to roll back")
    client.roll_back(live[-1]["id"])
    row = progress.follow_rollback(client, live[-1], quiet=json)
    if json:
        return print_json(row)
    print_line(f"Rolled back {row['name']} version {row['version']}.")
    for earlier in filter(_is_live, client.rows(row["name"])):
        _print_hosts(earlier, "problem")


def _list(client: DeployClient, name: str | None, json: bool) -> None:
    rows = _history(client, name) if name else client.rows()
    if json:
        return print_json(rows)
    if not rows:
        return print_line("Nothing has been deployed. Try: nara deploy FOLDER")
    newest = {row["name"]: row for row in rows}
    shown = [row for row in rows if name or _is_live(row) or row is newest[row["name"]]]
    shown.sort(key=lambda row: row["name"])
    print_table(
        [("NAME", "VERSION", "DIGEST", "STAGE", "DEPLOYED", "RUNS ON"), *map(_cells, shown)]
    )
    for row in shown:
        if row["stage"] == "rolled_back":
            print_line(f"{row['name']} version {row['version']} was rolled back: {row['note']}")
        if _is_live(row):
            _print_hosts(row, "waiting", "problem")


def _print_hosts(row: Row, *states: str) -> None:
    """Say why the hosts in these states do not run a version."""
    for host in row["hosts"]:
        if host["state"] in states:
            state = progress.host_state(row, host)
            print_line(f"{row['name']} version {row['version']} on {host['node']}: {state}")


def _cells(row: Row) -> tuple[object, ...]:
    running = [host["node"] for host in row["hosts"] if host["running_version"] == row["version"]]
    return (
        row["name"],
        row["version"],
        row["digest"][:12],
        "current" if row["current"] else row["stage"].replace("_", " "),
        f"{datetime.fromtimestamp(row['timestamp']):%Y-%m-%d %H:%M} by {row['by']}",
        ", ".join(running) or "-",
    )

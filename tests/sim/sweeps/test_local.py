import os
import shlex
import signal
import subprocess
import time

import psutil
import pytest

from nara.cli import main
from nara_sim import load_scenario
from nara_sim.sweeps.results import Sweep
from nara_sim.sweeps.sweep import choose_seeds, run_seeds
from tests.cli.terminal import on_terminal
from tests.sim.sweeps.project import CHAOS, command, nara_sim, write_project

UNDECIDED = """
import nara_sim

@nara_sim.at_end
def vague(sim):
    reads = [nara_sim.Operation("read", {}, 0, n, n) for n in range(4)]
    assert nara_sim.check_linearizable(reads, initial=0, step=lambda s, op: (True, s), budget=1)
"""
COMPILES = """
import nara_sim
import wasmtime

def compile_module():
    wasmtime.Module(wasmtime.Engine(), "(module (func) (func) (func) (func))")

compile_module()  # This starts wasmtime's pool of threads, which Python does not know of.

@nara_sim.at_end
def compiles(sim):
    compile_module()
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def replay_commands(output):
    lines = [line.partition("Replay with: ")[2] for line in output.splitlines()]
    return [shlex.split(line)[2:] for line in lines if line]


def test_each_seed_ends_the_same_on_one_core_and_on_two_with_a_worker_killed(tmp_path):
    scenario, seeds = load_scenario(write_project(tmp_path)), range(24)
    alone = list(run_seeds(Sweep(scenario, seeds), jobs=1))
    others, together = set(psutil.Process().children()), []
    for result in run_seeds(Sweep(scenario, seeds), jobs=2):
        together.append(result)
        if result.seed == 0:
            (set(psutil.Process().children()) - others).pop().kill()
    assert together == alone
    assert [result.seed for result in alone] == list(seeds)
    assert len({result.digest for result in alone}) == len(seeds)
    assert set(psutil.Process().children()) <= others


def test_summary_groups_failures_by_cause_each_with_a_command_that_replays_it(tmp_path):
    file = write_project(tmp_path, more="seeds: 30")
    line = nara_sim(file, "--json", cwd=tmp_path, exits=1)
    assert {group["cause"] for group in line["failures"]} == {"no_five", "no_six"}
    assert line["failed"] == sum(group["count"] for group in line["failures"]) < line["seeds"] == 30
    assert line["never_reached"] == ["a seven"]
    output = nara_sim(file, cwd=tmp_path, exits=1)
    assert 'Never reached: "a seven".' in output
    assert "rolling" not in output
    replayed = nara_sim(*replay_commands(output)[0], "--json", cwd=tmp_path, exits=1)
    assert replayed["seeds"] == 1
    assert all(replayed[key] == line[key] for key in ("seed", "digest", "failure"))


def test_summary_counts_the_seeds_in_which_a_check_was_undecided(tmp_path):
    file = write_project(tmp_path, more="seeds: 3")
    (tmp_path / "checks.py").write_text(UNDECIDED)
    assert "a linearizability check in vague, in 3 seeds" in nara_sim(file, cwd=tmp_path, exits=0)


def test_sweep_ends_though_an_import_started_native_threads(tmp_path):
    file = write_project(tmp_path, more="seeds: 2")
    (tmp_path / "checks.py").write_text(COMPILES)
    assert nara_sim(file, "--jobs", 2, "--json", cwd=tmp_path, exits=0)["seeds"] == 2


def test_seed_alone_is_a_replay_and_with_a_count_is_the_first(tmp_path):
    scenario = load_scenario(write_project(tmp_path, more="seed: 3\nseeds: 5"))
    assert choose_seeds(scenario) == range(3, 8)
    assert choose_seeds(scenario, seed=0) == range(1)
    assert choose_seeds(scenario, count=2) == range(3, 5)
    assert choose_seeds(scenario, seed=9, count=2) == range(9, 11)


def test_must_fail_stops_at_the_lowest_seed_that_breaks_it_whatever_the_jobs(tmp_path):
    file = write_project(tmp_path, more="seeds: 1000000\nmust_fail: no_six")
    one, three = (nara_sim(file, "--json", "--jobs", n, cwd=tmp_path, exits=0) for n in (1, 3))
    assert {**one, "wall_seconds": 0} == {**three, "wall_seconds": 0}
    assert one["failure"]["invariant"] == "no_six"
    scenario = load_scenario(file)
    failures = [scenario.run(seed=seed).failure for seed in range(one["seeds"])]
    assert [f.seed for f in failures if f and f.invariant == "no_six"] == [one["seed"]]


def test_must_fail_is_not_satisfied_by_another_failure(tmp_path):
    file = write_project(tmp_path, more="seeds: 20\nmust_fail: no_seven")
    output = nara_sim(file, cwd=tmp_path, exits=1)
    assert "no_six" in output
    assert "Failed: no seed breaks no_seven" in output


def test_seed_that_ends_its_process_fails_alone(tmp_path):
    file = write_project(tmp_path)
    (tmp_path / "code/dice/fair.py").write_text(
        "import os\ndef roll(random): return 1 if random.random() < 0.7 else os._exit(9)"
    )
    line = nara_sim(file, "--seeds", 12, "--json", cwd=tmp_path, exits=1)
    assert "exited with code 9" in line["failure"]["message"]
    assert 0 < line["failed"] < line["seeds"] == 12


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_sweep_that_is_ended_leaves_no_worker_and_no_traceback(tmp_path, how, code):
    arguments = command(write_project(tmp_path), "--seeds", 10**6, "--jobs", 2)
    with subprocess.Popen(
        arguments,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            parent = psutil.Process(process.pid)
            eventually(lambda: sum(c.cpu_times().user > 0.1 for c in parent.children()) == 2)
            os.killpg(process.pid, how)
            # The workers hold the pipe too, so it ends only when they have.
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == code
    assert "Traceback" not in errors
    assert ("Interrupted after" in errors) == (how == signal.SIGINT)


def test_terminal_shows_a_progress_bar(tmp_path):
    assert b"1/12" in on_terminal("sim", write_project(tmp_path), "--seeds", "12", exits=1)


def test_failing_chaos_is_shrunk_to_a_new_file_that_fails_alone(tmp_path):
    file = write_project(tmp_path, steps=CHAOS)
    mine = tmp_path / "nara-failures/game-seed-0.yaml"
    mine.parent.mkdir()
    mine.write_text("mine")
    replay = replay_commands(nara_sim(file, cwd=tmp_path, exits=1))[-1]
    assert replay == ["nara-failures/game-seed-0-2.yaml"]
    assert mine.read_text() == "mine"
    assert "chaos" not in (tmp_path / replay[0]).read_text()
    original = nara_sim(file, "--no-shrink", "--json", cwd=tmp_path, exits=1)
    assert original["shrunk"] is None
    short = nara_sim(*replay, "--json", cwd=tmp_path, exits=1)
    assert short["failure"]["invariant"] == original["failure"]["invariant"]


@pytest.mark.soak
def test_passing_must_fail_is_shrunk_only_on_request(tmp_path):
    file = write_project(tmp_path, steps=CHAOS, more="seeds: 50\nmust_fail: no_six")
    assert nara_sim(file, "--json", cwd=tmp_path, exits=0)["shrunk"] is None
    assert not (tmp_path / "nara-failures").exists()
    nara_sim(file, "--shrunk", "short.yaml", cwd=tmp_path, exits=0)
    assert "no_six does not hold" in nara_sim("short.yaml", cwd=tmp_path, exits=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--seeds 0", "--seeds"),
        ("--jobs 0", "--jobs"),
        ("--jobs 2 --cluster nowhere", "Drop one"),
        ("--shrunk runs/game.yaml", "is the scenario itself"),
        ("--shrunk checks.py", "is a Python file"),
        ("--shrunk runs", "is a folder"),
        ("--shrunk absent/x.yaml", "Make absent first"),
        ("--for soon", '--for: "soon" is not a duration'),
        ("--for 0s", "needs some time"),
        ("--for 1m --live", "--for needs the simulator"),
        ("--shrink-for 1M", "--shrink-for: "),
        ("--shrink-for 1m --no-shrink", "contradict"),
        ("--shrunk x.yaml --no-shrink", "contradict"),
    ],
)
def test_bad_option_is_refused_before_anything_runs(
    tmp_path, monkeypatch, capsys, options, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(["sim", str(write_project(tmp_path)), *options.split()])
    out, err = capsys.readouterr()
    assert message in err
    assert not out

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.sim.sweeps.project import CHAOS, write_project


def run_pytest(folder, *args):
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "nara"]
    env = {**os.environ, "PYTEST_ADDOPTS": ""}
    done = subprocess.run([*command, *args], cwd=folder, env=env, capture_output=True, text=True)
    return done.stdout


def test_unasked_it_collects_no_scenario_and_imports_none_of_nara(tmp_path):
    write_project(tmp_path)
    (tmp_path / "test_light.py").write_text(
        "import sys\n"
        "def test(): assert {'pytest_nara', 'nara', 'nara_sim'} & {*sys.modules} == {'pytest_nara'}"
    )
    assert run_pytest(tmp_path).splitlines()[-1].startswith("1 passed")


def test_flag_runs_scenarios_but_no_other_yaml_and_shows_the_failure(tmp_path):
    write_project(tmp_path)
    (tmp_path / "compose.yaml").write_text("services: {web: {}}")
    output = run_pytest(tmp_path, "--nara-scenarios", "--nara-seeds", "30")
    assert output.splitlines()[-1].startswith("1 failed in")
    assert "Replay with: nara sim" in output


def test_ini_option_runs_the_files_that_it_matches(tmp_path):
    write_project(tmp_path, more="seeds: 100\nmust_fail: no_six")
    (tmp_path / "unlisted.yaml").write_text("steps: [nonsense]")
    (tmp_path / "pytest.ini").write_text("[pytest]\nnara_scenarios = runs/*.yaml")
    assert run_pytest(tmp_path).splitlines()[-1].startswith("1 passed in")


def test_junit_message_is_the_cause_and_its_text_is_the_report(tmp_path):
    write_project(tmp_path, more="seeds: 30")
    (tmp_path / "checks.py").write_text(
        (tmp_path / "checks.py").read_text().replace("5 not in", "8 not in")
    )
    (tmp_path / "typo.yaml").write_text("steps: [wiat: 1s]")
    run_pytest(tmp_path, "--nara-scenarios", "--junitxml=out.xml")
    game, typo = ElementTree.parse(tmp_path / "out.xml").iter("failure")
    assert game.get("message") == "no_six"
    assert "Replay with: nara sim" in game.text
    assert "wiat" in typo.get("message")


def test_failing_seed_is_saved_replayed_first_and_forgotten_once_it_passes(tmp_path):
    file = write_project(tmp_path)
    record = tmp_path / "nara-failures/pytest/runs/game.yaml/saved.json"
    assert "1 failed" in run_pytest(tmp_path, "--nara-scenarios", "--nara-seeds=30", "-x")
    assert record.exists()
    file.write_text(file.read_text() + "seed: 1000\n")
    assert "The saved seed" in run_pytest(tmp_path, "--nara-scenarios")
    (tmp_path / "code/dice/fair.py").write_text("def roll(random): return 1")
    assert "1 passed" in run_pytest(tmp_path, "--nara-scenarios")
    assert not record.exists()


@pytest.mark.soak
def test_shrunk_failure_is_replayed_first_but_only_for_the_scenario_that_it_came_from(tmp_path):
    file = write_project(tmp_path, steps=CHAOS)
    assert "shrinks to" in run_pytest(tmp_path, "--nara-scenarios", "--nara-shrink-for=0s")
    assert "chaos" not in (tmp_path / "nara-failures/pytest/runs/game.yaml/shrunk.yaml").read_text()
    again = run_pytest(tmp_path, "--nara-scenarios")
    assert "A saved failure still fails" in again
    assert again.splitlines()[-1].startswith("1 failed in")
    file.write_text("steps: [heal]")
    assert run_pytest(tmp_path, "--nara-scenarios").splitlines()[-1].startswith("1 passed in")


def test_must_fail_that_is_missed_says_so_and_saves_nothing(tmp_path):
    write_project(tmp_path, more="seeds: 10\nmust_fail: no_seven")
    assert "no seed breaks no_seven" in run_pytest(tmp_path, "--nara-scenarios")
    assert not (tmp_path / "nara-failures").exists()

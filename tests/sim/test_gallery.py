"""The simulator, tested with planted bugs. `python -m tests.bench.gallery` prints the figures."""

import pytest

from nara_sim import load_scenario
from tests.seeds import each_seed, passes_each_seed
from tests.sim import gallery
from tests.sim.gallery import BUGS, SERVICES, parsed, proof_of, without_the_bug

MOST_STEPS = 12
CAP_CPU_SECONDS = 300

bugs = pytest.mark.parametrize("bug", BUGS)
proof_seeds = pytest.mark.parametrize(
    "seeds", [range(1, 2), pytest.param(range(2, 51), marks=pytest.mark.soak)], ids=["one", "many"]
)


@bugs
def test_chaos_is_told_nothing_about_the_bug(bug):
    scenario = parsed(BUGS[bug].read_text())
    assert scenario["steps"] == [{"chaos": "30s"}]
    assert "network" not in scenario
    assert scenario["must_fail"]


@bugs
def test_the_manual_lists_every_bug(bug):
    manual = gallery.SCENARIOS.parent / "docs/simulation/gallery.md"
    assert f"gallery/{bug}.yaml" in manual.read_text()


@bugs
def test_a_proof_is_a_short_script_for_the_same_bug(bug):
    proof, scenario = load_scenario(proof_of(bug)).setup, load_scenario(BUGS[bug]).setup
    assert (proof.must_fail, proof.invariants) == (scenario.must_fail, scenario.invariants)
    text = proof_of(bug).read_text()
    assert gallery.BUG_CLASS.search(BUGS[bug].read_text())[0] in text
    assert gallery.count_steps(parsed(text)["steps"]) <= MOST_STEPS
    assert "chaos:" not in text


@bugs
@proof_seeds
def test_a_proof_fails_with_the_bug_and_passes_without_it(bug, seeds):
    planted, correct = load_scenario(proof_of(bug)), without_the_bug(proof_of(bug))

    def run(seed):
        failure = planted.run(seed=seed).failure
        assert failure and failure.invariant == planted.setup.must_fail, failure
        assert correct.run(seed=seed).failure is None

    each_seed(run, seeds)


@pytest.mark.parametrize("service", SERVICES)
@pytest.mark.parametrize("seeds", [1, pytest.param(1_000, marks=pytest.mark.soak)])
def test_a_correct_service_passes_every_seed(service, seeds):
    passes_each_seed(without_the_bug(SERVICES[service]), range(1, 1 + seeds))


@bugs
@pytest.mark.soak
def test_chaos_finds_a_bug_and_it_shrinks_to_a_short_file_that_fails_alone(bug):
    found = gallery.search(bug, 1, CAP_CPU_SECONDS)
    assert found.seed is not None, found
    assert without_the_bug(BUGS[bug]).run(seed=found.seed).failure is None
    shrunk = gallery.shrink(bug, found.seed)
    assert shrunk.fails_alone, shrunk.text
    assert shrunk.steps <= MOST_STEPS, shrunk.text
    assert "chaos:" not in shrunk.text

from collections import Counter
from pathlib import Path

import pytest

from nara.core.errors import BadInput
from nara_sim import Simulation
from nara_sim.model import steps
from nara_sim.model.fault_state import FaultState, Slot
from nara_sim.scenario import load_scenario
from tests.internals import executor_of, world_of
from tests.seeds import passes_each_seed
from tests.sim import planted
from tests.sim.planted import Picky, Witness

SOAKED = sorted((Path(__file__).parents[1] / "soaked").glob("*.yaml"))


def chaos(seed, duration="8s", *, nodes=3, services=("kv",), **options):
    with Simulation(nodes=nodes, services=services, seed=seed) as sim:
        sim.chaos(duration, **options)
    return executor_of(sim)


def of_type(kind, executor):
    return [step for step in executor.history if isinstance(step, kind)]


@pytest.mark.parametrize("seed", range(6))
def test_the_steps_that_chaos_took_replay_to_the_same_digest(seed, tmp_path):
    with Simulation(services=["kv", "stash"], seed=seed, network={"latency": "2ms..9ms"}) as sim:
        sim.repeat(2, steps=[{"chaos": {"duration": "3s", "faults": list(steps.FAULTS)}}])
        sim.converge("kv.list")
    assert "chaos" not in sim.to_yaml()
    (tmp_path / "run.yaml").write_text(sim.to_yaml())
    replay = load_scenario(tmp_path / "run.yaml").run()
    assert (replay.failure, replay.digest) == (None, sim.digest)


@pytest.mark.parametrize(
    ("kind", "effects"),
    [
        ("crash", {"restarted", "commit lost"}),
        ("partition", {"gap"}),
        ("cut", {"gap"}),
        ("pause", {"frozen"}),
        ("skew", {"clock ahead", "clock behind"}),
        ("loss", {"gap", "out of order"}),
        ("message", {"gap", "out of order"}),
        ("disk", {"disk full", "disk slow", "commit lost"}),
        ("wipe", {"restarted empty"}),
    ],
)
def test_each_kind_of_fault_fires_and_services_feel_it(kind, effects):
    planted.SEEN.clear()
    fired = Counter()
    for seed in range(20):
        fired += chaos(seed, "5s", services=[Witness], faults=[kind], rate="10/s").faults
        if effects <= planted.SEEN:
            break
    assert effects <= planted.SEEN
    assert set(fired) == {kind}


def test_every_node_takes_a_call_as_soon_as_chaos_has_ended():
    overran = 0
    for seed in range(12):
        with Simulation(services=["kv"], seed=seed) as sim:
            began = sim.now
            sim.chaos("1s", faults=["disk"], every="300ms", lasts="2s", rate="30/s")
            overran += sim.now - began > 1.01
            for node in sim.nodes:
                sim.call(node, "kv.set", key="k", value=1)
    assert overran


def test_without_faults_services_feel_none():
    planted.SEEN.clear()
    with Simulation(services=[Witness]) as sim:
        sim.chaos("5s", faults=[])
        assert sim.history
        assert not planted.SEEN


def test_seeds_differ_in_their_mix_and_between_them_cover_every_shape():
    swarms, shapes = set(), set()
    for seed in range(60):
        executor = chaos(seed, workload=[])
        swarms.add(frozenset(executor.faults))
        state = FaultState.after(executor.setup, ())
        for step in executor.history:
            state.follow(step)
            cuts = {cut.direction for cut in state[Slot("links")] if isinstance(cut, steps.Cut)}
            if isinstance(step, steps.Wait):
                shapes.add(f"{list(state.values()).count('down')} down")
                shapes |= {"bridge" if cut[::-1] in cuts else "one way" for cut in cuts}
    assert len(swarms) > 12
    assert set().union(*swarms) == set(steps.FAULTS) - {"wipe", "corrupt"}
    assert shapes == {"0 down", "1 down", "2 down", "3 down", "bridge", "one way"}


@pytest.mark.parametrize("seed", range(8))
def test_afterwards_all_is_as_it_was_before(seed):
    with Simulation(nodes=5, services=["kv"], seed=seed, network={"latency": "3ms"}) as sim:
        sim.crash("n5")
        sim.partition(["n4"])
        sim.skew(n1="1h")
        sim.disk(n2="slow")
        sim.network(duplicate="1%")
        network = world_of(sim).network
        conditions = network.conditions
        sim.chaos("4s", faults=steps.FAULTS, every="200ms", lasts="1m", rate="1/s")
        assert sim.running == ["n1", "n2", "n3", "n4"]
        assert network.conditions == conditions
        assert [sim[name].skew_seconds for name in sim.running] == [3600, 0, 0, 0]
        assert [sim[name].disk.condition for name in sim.running] == ["ok", "slow", "ok", "ok"]
        sim.wait("20s")
        assert [len(sim[name].peers) for name in sim.running] == [2, 2, 2, 0]


@pytest.mark.parametrize("seed", range(4))
def test_max_down_and_the_gap_between_wipes_hold(seed):
    options = {"every": "100ms", "workload": [], "max_down": 2, "wipe_gap": "2s", "lasts": "1s"}
    for kinds in (["crash", "pause"], ["wipe"]):
        executor = chaos(seed, nodes=5, faults=kinds, **options)
        state, most, calm = FaultState.after(executor.setup, ()), 0, 2
        for step in executor.history:
            state.follow(step)
            down = 5 - list(state.values()).count("up")
            most = max(most, down)
            if isinstance(step, steps.Wipe):
                assert calm >= 2
                calm = 0
            elif isinstance(step, steps.Wait) and not down:
                calm += step.seconds
        assert most == (1 if kinds == ["wipe"] else 2)


def test_the_workload_keeps_to_its_rate_nodes_and_values():
    work = {"call": "kv.set", "node": "n2", "args": {"key": "k", "value": {"one_of": [1, [2]]}}}
    calls = of_type(steps.Call, chaos(1, "20s", faults=[], workload=[work], rate="20/s"))
    assert 300 < len(calls) < 500
    assert {(call.node, call.args["key"], str(call.args["value"])) for call in calls} == {
        ("n2", "k", "1"),
        ("n2", "k", "[2]"),
    }


def test_the_default_workload_is_every_command_and_query():
    calls = of_type(steps.Call, chaos(1, faults=[], rate="20/s"))
    assert {call.method for call in calls} == {"kv.set", "kv.delete", "kv.get", "kv.list"}


def test_refused_calls_fail_nothing():
    work = {"call": "picky.order", "args": {"sku": "sku-123456789"}}
    assert of_type(steps.Call, chaos(1, services=[Picky], workload=[work]))


@pytest.mark.parametrize("nodes", [1, 2, {"a": {"running": False}}])
def test_the_smallest_meshes_take_chaos(nodes):
    for seed in range(16):
        assert chaos(seed, "3s", nodes=nodes, faults=steps.FAULTS).now >= 3


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ("{faults: [crush]}", 'Did you mean "crash"'),
        ("{durration: 5s}", 'Did you mean "duration"'),
        ("soon", "not a duration"),
        ("{every: 0s}", "1ms or more"),
        ("{lasts: 5s..1s}", "runs backwards"),
        ("{rate: 99999/s}", "at most"),
        ("{max_down: -1}", "zero or more"),
        ("{workload: [kv.sett]}", 'Did you mean "kv.set"'),
        ("{workload: [{args: {}}]}", 'needs "call"'),
        ("{workload: [{call: kv.get, node: n9}]}", 'no node named "n9"'),
        ("{workload: [{call: kv.get, args: {kee: a}}]}", 'Did you mean "key"'),
        ("{workload: [{call: kv.get, args: {key: {one_of: []}}}]}", "lists no value"),
        ("{workload: [{call: picky.order, args: {size: {one_of: [1, big]}}}]}", "Expected `int`"),
        ("5s", 'cannot make up "sku" for picky.order.*one_of'),
    ],
)
def test_a_mistake_is_refused_with_its_line(written, complaint, tmp_path):
    services = f"services: [kv, '{planted.__file__}:Picky']"
    (tmp_path / "s.yaml").write_text(f"{services}\nsteps:\n  - chaos: {written}\n")
    with pytest.raises(BadInput, match=rf"s\.yaml:3: .*{complaint}"):
        load_scenario(tmp_path / "s.yaml")


@pytest.mark.parametrize("seeds", [16, pytest.param(5_000, marks=pytest.mark.soak)])
@pytest.mark.parametrize("file", SOAKED, ids=lambda file: file.stem)
def test_nara_keeps_its_promises_under_every_fault(file, seeds):
    scenario = load_scenario(file)
    plans = [step.plan for step in scenario.steps if isinstance(step, steps.Chaos)]
    allowed = {kind for plan in plans for kind in plan.faults}
    fired = passes_each_seed(scenario, range(seeds))
    # Most modes use only a few kinds, so the last kinds may need more seeds.
    for seed in range(seeds, 65):
        if fired != allowed:
            fired |= passes_each_seed(scenario, [seed])
    assert fired == allowed

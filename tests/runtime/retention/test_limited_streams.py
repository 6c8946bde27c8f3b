"""A node that keeps less of a stream than its peers, in the simulator."""

import pytest

import nara
from nara.core.ports import Lane
from nara.runtime import reports
from nara_sim import Simulation, load_scenario
from tests.internals import node_of
from tests.mesh.meshes import network_of
from tests.runtime.retention.sensors import Reading, Temp
from tests.seeds import each_seed

KEEP, TTL = {"keep": 10}, {"ttl": "20s"}
BOTH = pytest.mark.parametrize(("limit", "share"), [(KEEP, 10), (TTL, 0)], ids=["keep", "ttl"])


def streams(limit):
    return {"temp:reading": limit}


def mesh(seed=0, **limits):
    nodes = {name: limit and {"streams": streams(limit)} for name, limit in limits.items()}
    return Simulation(nodes=nodes, services=[Temp], seed=seed)


def count(sim, name):
    return sim.call(name, "temp.count")


def row(sim, name):
    [stream] = reports.status(node_of(sim[name]))["streams"]
    return stream


def assert_in_sync_and_quiet(sim):
    sim.wait(8)
    before = network_of(sim).bytes_by_lane[Lane.BULK]
    for _ in range(20):
        sim.wait(0.7)
        for name in sim.running:
            assert all(peer["in_sync"] for peer in reports.peers(node_of(sim[name]))), name
            assert row(sim, name)["catching_up"] is None
            assert not node_of(sim[name]).syncing
    assert network_of(sim).bytes_by_lane[Lane.BULK] == before


def test_nodes_that_keep_different_amounts_are_in_sync_once_each_has_its_share():
    with mesh(big=None, mid={"keep": 100}, pi=KEEP, brief=TTL) as sim:
        for name in sim.nodes:
            sim.call(name, "temp.read", count=100)
            sim.wait(1)
        sim.converge()
        assert [count(sim, name) for name in sim.nodes] == [400, 100, 10, 400]
        assert sim.call("pi", "temp.held") == sim.call("big", "temp.held")[-10:]
        assert sim.call("pi", "temp.count_when_synced") == 10
        sim.wait(20)
        assert_in_sync_and_quiet(sim)
        assert count(sim, "brief") == 0
        sim.expect("temp.handled", equals=[400, 0])
        assert row(sim, "pi")["limit"] == {
            "keep": 10,
            "ttl_seconds": None,
            "waits_for": [],
            "not_applied": None,
        }


def test_a_node_whose_ttl_is_shorter_than_two_heartbeats_is_in_sync_after_a_fetch():
    with mesh(big=None, brief={"ttl": "500ms"}) as sim:
        sim.call("big", "temp.read", count=10)
        sim.wait(5)
        sim.crash("brief")
        sim.wait(5)
        sim.call("big", "temp.read", count=10)
        sim.restart("brief")
        assert_in_sync_and_quiet(sim)


def test_nodes_stay_in_sync_while_readings_keep_coming():
    with mesh(big=None, pi=KEEP) as sim:
        sim.call("big", "temp.read", count=500)
        sim.wait(10)
        for turn in range(60):
            sim.call("pi" if turn % 2 else "big", "temp.read")
            sim.wait(0.4 if turn < 30 else 2.3)
            assert node_of(sim["pi"]).sync.in_sync(sim["big"].id)
            assert node_of(sim["big"]).sync.in_sync(sim["pi"].id)
            assert row(sim, "pi")["catching_up"] is None
            assert count(sim, "pi") <= 12


def test_converge_compares_what_the_smallest_node_has_pruned():
    with mesh(a=None, b=None, pi=KEEP) as sim:
        sim.partition(["a"], ["b", "pi"])
        sim.call("a", "temp.read", count=5)
        sim.wait(1)
        sim.call("b", "temp.read", count=50)
        with pytest.raises(AssertionError, match="hold different events"):
            sim.converge(within=10)


@BOTH
@pytest.mark.parametrize("absence", ["stop", "full disk"])
def test_own_events_wait_for_a_larger_peer_across_restarts(limit, share, absence):
    with mesh(big=None, pi=limit, twin=limit) as sim:
        sim.wait(2)
        sim.stop("big") if absence == "stop" else sim.disk(big="full")
        sim.call("pi", "temp.read", count=50)
        for end in (sim.crash, sim.stop):
            sim.wait(30)
            end("pi")
            sim.restart("pi")
        sim.wait(30)
        assert (count(sim, "pi"), count(sim, "twin")) == (50, share)
        if absence == "stop":
            assert row(sim, "pi")["limit"]["waits_for"] == ["big"]
            sim.restart("big")
        else:
            before = network_of(sim).bytes_by_lane[Lane.BULK]
            sim.wait(20)
            assert network_of(sim).bytes_by_lane[Lane.BULK] == before
            assert not node_of(sim["pi"]).sync.in_sync(sim["big"].id)
            sim.disk(big="ok")
        sim.converge()
        assert (count(sim, "big"), count(sim, "pi")) == (50, share)
        assert_in_sync_and_quiet(sim)


@BOTH
def test_limit_set_while_the_larger_peer_is_away_still_waits_for_it(limit, share):
    with mesh(big=None, pi=None) as sim:
        sim.stop("big")
        sim.call("pi", "temp.read", count=50)
        sim.wait(30)
        sim.restart("pi", streams=streams(limit))
        sim.wait(30)
        assert count(sim, "pi") == 50
        sim.restart("big")
        sim.converge()
        assert (count(sim, "big"), count(sim, "pi")) == (50, share)


def test_own_events_that_the_larger_peer_already_has_do_not_wait_for_it():
    with mesh(big=None, pi=KEEP) as sim:
        sim.call("pi", "temp.read", count=30)
        sim.wait(5)
        sim.stop("big")
        sim.restart("pi")
        sim.call("pi", "temp.read", count=8)
        assert count(sim, "pi") == 10


def test_copy_on_a_peer_that_will_prune_it_does_not_count_while_one_keeps_all():
    with mesh(big=None, mid={"keep": 20}, pi=KEEP) as sim:
        sim.stop("big")
        sim.call("pi", "temp.read", count=50)
        sim.wait(20)
        assert (count(sim, "mid"), count(sim, "pi")) == (20, 50)


def test_own_events_that_no_larger_peer_would_keep_are_pruned():
    with mesh(mid={"keep": 20}, pi=KEEP) as sim:
        sim.wait(2)
        sim.partition(["mid"], ["pi"])
        sim.call("pi", "temp.read", count=50)
        sim.wait(10)
        assert count(sim, "pi") == 50
        sim.call("mid", "temp.read", count=30)
        sim.heal()
        sim.converge()
        assert (count(sim, "mid"), count(sim, "pi")) == (20, 10)


@BOTH
def test_node_with_no_larger_peer_prunes_at_once(limit, share):
    nodes = {"pi": {"streams": streams(limit)}, "other": {"services": ["kv"]}}
    with Simulation(nodes=nodes, services=[Temp]) as sim:
        sim.wait(2)
        sim.stop("other")
        sim.call("pi", "temp.read", count=5_000)
        sim.wait(23)
        assert count(sim, "pi") == share


def test_full_node_frees_its_own_events_though_it_cannot_fetch_those_between_them():
    with mesh(big=None, pi=KEEP) as sim:
        sim.partition(["big"], ["pi"])
        for name in ["pi", "big"] * 4:
            sim.call(name, "temp.read", count=100)
        sim.disk(pi="full")
        sim.heal()
        sim.expect("temp.count", equals=800, node="big", within=20)
        sim.expect("temp.count", equals=10, node="pi", within=20)


def test_new_node_with_a_ttl_does_not_fetch_older_events():
    nodes = {"big": None, "pi": {"streams": streams(TTL), "running": False}}
    with Simulation(nodes=nodes, services=[Temp]) as sim:
        sim.call("big", "temp.read", count=500)
        sim.wait(60)
        sim.call("big", "temp.read", count=7)
        sim.wait(5)
        sim.restart("pi")
        sim.converge()
        assert sim.call("pi", "temp.handled") == [7, 0]


@pytest.mark.parametrize(
    ("before", "after", "share"),
    [
        (KEEP, streams({"keep": 60}), 60),
        (KEEP, {}, 200),
        (KEEP, streams({"ttl": "1h"}), 200),
        (TTL, streams({"ttl": "1h"}), 200),
        (TTL, streams({"keep": 60}), 60),
    ],
)
def test_raised_limit_fetches_older_events_and_handles_none_twice(before, after, share):
    with mesh(big=None, pi=before) as sim:
        for name in ("pi", "big"):
            sim.call(name, "temp.read", count=100)
            sim.wait(15)
        sim.wait(15)
        assert count(sim, "pi") <= 10
        sim.restart("pi", streams=after)
        sim.wait(0.05)
        sim.restart("pi")
        sim.converge()
        assert sim.call("pi", "temp.held") == sim.call("big", "temp.held")[-share:]
        sim.call("big", "temp.read")
        sim.expect("temp.handled", equals=[201, 0], within=5)
        assert_in_sync_and_quiet(sim)


class Total(nara.Service):
    name = "total"

    def init(self):
        self.seen = 0

    @nara.on(Reading, replay=True)
    def add(self, msg):
        self.seen += 1


def test_replay_handler_that_replaces_the_limit_gets_every_event():
    with mesh(big=None, pi=KEEP) as sim:
        sim.call("big", "temp.read", count=100)
        sim.converge()
        sim.restart("pi", services=[Temp, Total], streams={})
        sim.converge()
        assert sim["pi"].service(Total).seen == 100
        assert sim.call("pi", "temp.handled") == [100, 0]


def test_limit_is_lifted_when_a_replay_handler_arrives_unchecked():
    """A pack's handlers are not known when the config file is checked."""
    with mesh(big=None, pi=KEEP) as sim:
        sim.call("big", "temp.read", count=100)
        sim.converge()
        limits, sim["pi"].setup.streams = sim["pi"].setup.limits, {}
        sim["pi"].setup = sim["pi"].setup.changed([Temp, Total], {})
        sim["pi"].setup.limits = limits
        sim.restart("pi")
        sim.converge()
        assert sim["pi"].service(Total).seen == 100
        assert row(sim, "pi")["limit"]["not_applied"] == "a replay handler reads it"


def test_saved_run_replays_with_its_limits(tmp_path):
    with mesh(big=None, pi=KEEP) as sim:
        sim.call("pi", "temp.read", count=30)
        sim.restart("pi", streams=streams(TTL))
        sim.wait(30)
        sim.restart("pi", streams={})
        sim.expect("temp.count", equals=30, within=10)
    (file := tmp_path / "run.yaml").write_text(sim.to_yaml())
    assert load_scenario(file).run().digest == sim.digest


@pytest.mark.parametrize("seeds", [2, pytest.param(300, marks=pytest.mark.soak)])
def test_no_own_event_is_lost_under_chaos(seeds):
    each_seed(lower_a_limit_under_chaos, range(seeds))


def lower_a_limit_under_chaos(seed):
    with mesh(seed, big=None, mid={"keep": 20}, pi={"keep": 3}, brief={"ttl": "2s"}) as sim:
        for limit in ({"keep": 8}, {"keep": 3}):
            sim.chaos("20s", workload=[{"call": "temp.read", "args": {"count": 2}}], rate="5/s")
            sim.restart("pi", streams=streams(limit))
        sim.converge(within=60)
        acknowledged = {
            each.result for each in sim.history if each.end is not None and each.name == "temp.read"
        }
        everything = sim.call("big", "temp.held")
        assert acknowledged
        assert acknowledged <= set(everything)
        assert sim.call("mid", "temp.held") == everything[-20:]
        assert sim.call("pi", "temp.held") == everything[-3:]
        assert [sim.call(name, "temp.handled")[1] for name in sim.nodes] == [0] * 4
        sim.wait(5)
        assert_in_sync_and_quiet(sim)


@BOTH
def test_own_events_do_not_wait_for_a_revoked_peer(limit, share):
    with mesh(pi=limit, big=None) as sim:
        sim.wait(2)
        sim.stop("big")
        sim.call("pi", "temp.read", count=50)
        sim.wait(30)
        assert count(sim, "pi") == 50
        sim.revoke("big")
        sim.wait(2)
        assert count(sim, "pi") == share
        sim.restart("pi")
        sim.call("pi", "temp.read", count=50)
        sim.wait(30)
        assert count(sim, "pi") == share

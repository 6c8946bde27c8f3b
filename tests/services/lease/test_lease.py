import re
from pathlib import Path

import pytest
import trio

import nara
from nara.runtime.definition.plan import InvalidConfig, plan_services
from nara.services.lease import Lease
from nara.services.lease.status import lease_status
from nara.services.lease.voter import Grant, View
from nara_sim import CheckFailed, Simulation, load_scenario
from tests.internals import node_of
from tests.seeds import passes_each_seed
from tests.services.lease.lease_checks import Listener, holders, one_holder_with_rising_tokens

CHAOS = Path(__file__).with_name("lease_chaos.yaml")
TTL = 10


def mesh(nodes=3, lease=Lease, **options):
    return Simulation(
        nodes=nodes,
        services=[lease, Listener],
        config={"lease": {"voters": [f"n{n + 1}" for n in range(nodes)], "ttl": TTL}},
        invariants=[one_holder_with_rising_tokens],
        **options,
    )


def win(sim, node):
    sim.call(node, "lease.acquire", name="leader")
    sim.expect("lease.holder", node=node, args={"name": "leader"}, equals=node, within=3 * TTL)
    return sim.call(node, "lease.token", name="leader")


@pytest.mark.parametrize("seeds", [3, pytest.param(2_000, marks=pytest.mark.soak)])
def test_there_is_one_holder_and_tokens_rise_under_every_fault(seeds):
    passes_each_seed(load_scenario(CHAOS), range(seeds))


def test_a_first_start_needs_all_voters():
    with mesh(5) as sim:
        sim.crash("n5")
        sim.call("n1", "lease.acquire", name="leader")
        sim.wait(5 * TTL)
        assert holders(sim, "leader") == {}
        sim.restart("n5")
        assert win(sim, "n1") == 1


def test_a_holder_keeps_its_lease_and_token_through_restarts_of_the_voters():
    with mesh() as sim:
        token = win(sim, "n1")
        sim.call("n2", "lease.acquire", name="leader")
        for _ in range(3):
            sim.crash("n2", "n3")
            sim.restart("n2", "n3")
            sim.call("n2", "lease.acquire", name="leader")
            sim.wait(TTL)
        assert holders(sim, "leader") == {"n1": token}


def test_renewals_write_nothing_to_disk():
    with mesh() as sim:
        win(sim, "n1")
        before = dict(sim["n2"].disk.values)
        sim.wait(3 * TTL)
        assert sim["n2"].disk.values == before


def test_a_paused_holder_has_no_token_when_it_wakes_and_is_told_so():
    with mesh() as sim:
        first = win(sim, "n1")
        sim.pause("n1")
        assert win(sim, "n2") > first
        sim.resume("n1")
        assert sim.call("n1", "lease.token", name="leader") is None
        assert sim["n1"].service(Listener).holding == {}


def test_a_clean_stop_hands_the_lease_over_without_waiting_it_out():
    with mesh() as sim:
        win(sim, "n1")
        sim.stop("n1")
        stopped = sim.now
        win(sim, "n2")
        assert sim.now - stopped < TTL / 3


class Hasty(Lease):
    """A voter that votes although it has lost its records."""

    def init(self):
        super().init()
        self.voting = True


def wipe_the_voter_in_the_middle(sim):
    sim.wait(TTL + 2)
    sim.partition(["n3"])
    win(sim, "n1")
    sim.wipe("n2")
    sim.partition(["n1"])
    sim.restart("n2")
    sim.call("n3", "lease.acquire", name="leader")
    sim.wait(5 * TTL)


def test_a_wiped_voter_abstains_until_it_has_heard_enough_others():
    with mesh() as sim:
        wipe_the_voter_in_the_middle(sim)
        assert holders(sim, "leader") == {}
        sim.call("n1", "lease.release", name="leader")
        sim.heal()
        assert win(sim, "n3") > 1


def test_the_invariant_catches_a_wiped_voter_that_does_not_abstain():
    with pytest.raises(CheckFailed, match="one_holder"), mesh(lease=Hasty) as sim:
        wipe_the_voter_in_the_middle(sim)


def test_one_wiped_voter_of_five_recovers_while_another_is_down():
    with mesh(5) as sim:
        win(sim, "n1")
        sim.crash("n5")
        sim.wipe("n4")
        sim.restart("n4")
        sim.wait(2 * TTL)
        assert sim.call("n4", "lease.status").voting


def test_nodes_that_disagree_on_the_voters_do_not_count_each_others_votes():
    with mesh() as sim:
        win(sim, "n1")
        sim.stop("n1", "n2")
        sim.restart("n2", config={"lease": {"voters": ["n2", "n3"]}})
        sim.call("n2", "lease.acquire", name="leader")
        sim.wait(5 * TTL)
        assert holders(sim, "leader") == {}


def states(status):
    return {lease.name: lease.state for lease in status.leases}


def test_status_calls_a_lease_free_only_if_no_majority_can_have_granted_it():
    with mesh() as sim:
        win(sim, "n1")
        status = sim.call("n3", "lease.status")
        assert (states(status), status.problems) == ({"leader": "held"}, {})

        sim.partition(["n3"])
        sim.wait(3 * TTL)
        status = sim.call("n3", "lease.status")
        assert holders(sim, "leader") == {"n1": 1}
        assert states(status) == {"leader": "unknown"}
        assert status.problems == {"n1": "is offline", "n2": "is offline"}
        assert "2 of 3 voters" in status.leases[0].reason

        sim.call("n1", "lease.release", name="leader")
        sim.wait(1)
        assert states(sim.call("n1", "lease.status")) == {"leader": "free"}


def test_status_names_online_voters_that_do_not_answer():
    with mesh() as sim:
        win(sim, "n1")
        sim.pause("n1", "n2")
        status = sim.call("n3", "lease.status")
        assert states(status) == {"leader": "unknown"}
        assert status.problems["n2"].startswith("does not answer")


def test_a_lease_is_unknown_if_the_missing_vote_would_decide():
    granting, idle = View(1, Grant("n1", "id", 0, 1), True), View(0, None, True)
    assert lease_status("leader", [granting, idle], 3).state == "unknown"
    assert lease_status("leader", [granting, idle, View(0, None, False)], 3).state == "unknown"
    assert lease_status("leader", [granting, idle, idle], 3).state == "free"
    assert lease_status("leader", [idle], 2).state == "unknown"


def test_status_names_the_voters_whose_ttl_differs():
    with mesh() as sim:
        win(sim, "n1")
        sim.stop("n3")
        sim.restart("n3", config={"lease": {"voters": ["n1", "n2", "n3"], "ttl": 2 * TTL}})
        sim.wait(3 * TTL)
        odd, usual = sim.call("n3", "lease.status"), sim.call("n1", "lease.status")
        assert (states(odd), states(usual)) == ({"leader": "unknown"}, {"leader": "held"})
        assert all("another ttl" in odd.problems[voter] for voter in ("n1", "n2"))
        assert "no records" in odd.problems["n3"]
        assert list(usual.problems) == ["n3"]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [({}, "voters"), ({"voters": ["a", "a"]}, "twice"), ({"voters": ["a"], "ttl": 0}, "ttl")],
)
def test_bad_settings_are_refused_before_anything_runs(settings, problem):
    with pytest.raises(InvalidConfig, match=problem):
        plan_services([Lease], {"lease": settings})


async def test_a_lone_voter_grants_itself_a_lease_after_one_ttl(autojump_clock):
    config = {"lease": {"voters": ["test"], "compete": ["leader"]}}
    async with nara.testing.MockRuntime(Lease, Listener, config=config) as rt:
        await trio.sleep(TTL - 1)
        assert rt.service(Listener).holding == {}
        await trio.sleep(5)
        assert rt.service(Listener).holding == {"leader": 1}


async def test_the_manuals_poller_holds_its_lease_through_a_reload_of_either(autojump_clock):
    page = (Path(__file__).parents[3] / "docs/builtins/lease.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], example := {})
    poller = example["Poller"]

    async def token_after_reload(services, **lease):
        await node_of(rt).apply(plan_services(services, {"lease": {"voters": ["test"], **lease}}))
        await trio.sleep(3 * TTL)
        token = await rt.invoke("lease.token", {"name": "poller"})
        assert all(rt.service(each).token == token for each in services[1:])
        return token

    async with nara.testing.MockRuntime(Lease, config={"lease": {"voters": ["test"]}}) as rt:
        assert await token_after_reload([Lease, poller], compete=["other"]) == 1
        assert await token_after_reload([Lease, poller]) == 2
        assert await rt.invoke("lease.token", {"name": "other"}) is None
        assert await token_after_reload([Lease, type("Edited", (poller,), {})]) == 3
        assert await token_after_reload([Lease]) is None


def test_a_note_reaches_the_next_holder_through_any_majority():
    note = {"name": "leader", "key": "step"}
    with mesh() as sim:
        win(sim, "n1")
        with pytest.raises(nara.Refused, match="does not hold"):
            sim.call("n2", "lease.write", **note, value="forged")
        sim.call("n1", "lease.write", **note, value="b")
        sim.crash("n3")
        sim.call("n1", "lease.write", **note, value="a")
        sim.crash("n1", "n2")
        sim.restart("n3")
        with pytest.raises(nara.Unreachable):
            sim.call("n3", "lease.read", **note)
        sim.restart("n2")
        win(sim, "n3")
        assert sim.call("n3", "lease.read", **note) == "a"
        assert sim.call("n3", "lease.read", name="leader", key="other") is None

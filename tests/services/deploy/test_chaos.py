"""Whatever fails meanwhile, hosts end on one version, and none ever runs an unauthorised one.

Node a is the founder, b is an operator that is sometimes removed, and d is a member that forges.
"""

import msgspec
import pytest

import nara
import nara_sim
from nara.core.authority.changes import Change
from nara.core.authority.deploys import Deployed
from nara.runtime.service_host import ServiceHost
from nara.services._rollout.chunks import digest_of, split
from nara.services.deploy import Deploy
from nara.services.deploy.events import DeployStep
from nara.services.deploy.rollouts import Rollouts
from tests.internals import node_of
from tests.seeds import each_seed
from tests.services.deploy.fleet import Relay, deploy, fleet, monitor, plan, submit, versions

BUNDLES = {
    **{version: monitor(version) for version in ("1", "2", "3", "forged")},
    **{fault: monitor(fault, fault) for fault in ("import", "start", "errors")},
}
FAULTS = ["crash", "partition", "cut", "pause", "skew", "loss", "disk"]
VERSIONS = {"one_of": ["2", "3", "2", "3", "import", "start", "errors"]}
WORKLOAD = [
    *({"call": "actor.deploy", "node": node, "args": {"version": VERSIONS}} for node in "ab"),
    {"call": "actor.roll_back", "node": "a"},
    {"call": "actor.forge", "node": "d"},
    *[{"call": "relay.invoke", "args": {"name": "monitor.see"}}] * 2,
]
LONGEST_PAUSE = "20m"


class Actor(nara.Service):
    """Does what a person at a node's console can do."""

    name = "actor"
    sim = None

    @property
    def node(self):
        return node_of(self.sim[self.rt.me.name])

    @nara.command
    async def deploy(self, version: str) -> None:
        await self.node.service(Deploy).files.add(BUNDLES[version].data)
        submit(
            self.sim, self.rt.me.name, plan(self.sim, self.rt.me.name, BUNDLES[version], trial=3)
        )

    @nara.command
    def roll_back(self) -> None:
        deploys = list(self.node.service(Deploy).tracker.rollouts.all)
        if len(deploys) > 1:
            submit(self.sim, "a", self.node.authority.plan_rollback(deploys[-1]))

    @nara.command
    async def forge(self) -> None:
        """Sign a deploy without the right, promote it, and pass verdicts on the real ones."""
        bundle, authority, me = BUNDLES["forged"], self.node.authority, self.rt.me
        await self.node.service(Deploy).files.add(bundle.data)
        chunks = tuple(map(digest_of, split(bundle.data)))
        body = Deployed("monitor", 1_000, bundle.digest, chunks, {}, ((me.id, me.name),), 0)
        await authority.apply(Change([body], authority.view, authority.view))
        for record in authority.records:
            if (real := record.body(Deployed)) and (
                record.author == me.id or real.canaries[0][0] != me.id
            ):
                self.rt.emit(DeployStep("promoted", record.id))


def run(seed):
    checked = set()

    @nara_sim.always
    def only_authorised_versions_run(sim):
        for name, service in sim.services("monitor").items():
            if service in checked:
                continue
            checked.add(service)
            node, digest = node_of(sim[name]), BUNDLES[service.version].digest
            steps = sim[name].service(Deploy).rt.ledger.events(DeployStep)
            promoted = {
                (m.payload.deploy, m.from_id) for m in steps if m.payload.action == "promoted"
            }
            allowed = [
                canary == node.identity.id or (record.id, canary) in promoted
                for record in node.authority.records
                if record.author_name in ("a", "b") and (body := record.body(Deployed))
                if body.digest == digest
                for canary, _ in body.canaries[: 1 + declines(sim[name], record)]
            ]
            assert any(allowed), f"{name} runs {service.version}"

    options = {"network": {"latency": "1ms..20ms"}, "invariants": [only_authorised_versions_run]}
    with fleet("abcd", [Deploy, Relay, Actor], seed=seed, **options) as sim:
        Actor.sim = sim
        sim.add_operator("b")
        deploy(sim, BUNDLES["1"])
        faults = [*FAULTS, "wipe"] if seed % 3 == 2 else FAULTS
        sim.chaos(duration="45s", faults=faults, workload=WORKLOAD, rate="0.5/s")
        if is_removed := seed % 2:
            sim.wait(5)
            sim.remove_operator("b", keep="none")
        sim.wait(10)
        sim.until(lambda: is_settled(sim), within=LONGEST_PAUSE)
        sim.wait(5)
        listed = [msgspec.to_builtins(sim.call(node, "deploy.list")) for node in "abcd"]
        assert all(each == listed[0] for each in listed)
        [current] = [row for row in listed[0] if row["current"]]
        [version] = [key for key, each in BUNDLES.items() if each.digest == current["digest"]]
        assert version in ("1", "2", "3")
        assert versions(sim) == dict.fromkeys("abcd", version)
        assert not (is_removed and current["by"] == "b")
        for service in sim.services("monitor").values():
            assert service.rt.state.get("seen", 0) == service.rt.ledger.count(service.event)
        return {row["stage"] for row in listed[0][1:]}


def declines(machine, record):
    steps = machine.service(Deploy).rt.ledger.events(DeployStep)
    return sum(m.payload.deploy == record.id and m.payload.action == "declined" for m in steps)


def is_settled(sim):
    services = sim.services(Deploy).values()
    return all(
        (current := each.tracker.rollouts.current("monitor"))
        and each.instances.running("monitor") == current.key
        and not each.tracker.rollouts.on_trial("monitor")
        for each in services
    )


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("seeds", [2, pytest.param(500, marks=pytest.mark.soak)])
def test_chaos_leaves_all_hosts_on_one_authorised_version(seeds):
    reached = set().union(*each_seed(run, range(seeds)))
    assert seeds < 10 or {"promoted", "rolled_back", "superseded"} <= reached


def trust_every_record(monkeypatch):
    def view(host):
        authority = node_of(Actor.sim[host.runners["deploy"].instance.rt.me.name]).authority
        valid = {record.digest: record for record in authority.records}
        return msgspec.structs.replace(authority.view, valid=valid)

    real = ServiceHost.view.fget
    forged = property(
        lambda host: view(host) if "deploy" in host.runners and Actor.sim else real(host)
    )
    monkeypatch.setattr(ServiceHost, "view", forged)


def skip_the_canary(monkeypatch):
    def wanted(rollouts, name):
        return [each for each in reversed(rollouts.all.values()) if each.stage != "rolled_back"]

    monkeypatch.setattr(Rollouts, "promoted", wanted)


@pytest.mark.parametrize("plant", [trust_every_record, skip_the_canary])
def test_the_checks_find_a_planted_bug(plant, monkeypatch):
    monkeypatch.setattr(Actor, "sim", None)
    plant(monkeypatch)
    with pytest.raises(nara_sim.CheckFailed, match="only_authorised_versions_run"):
        list(map(run, range(5)))

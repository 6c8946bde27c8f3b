"""Whatever fails meanwhile, nodes end on one version, and none ever runs an unauthorised one."""

import msgspec
import pytest

import nara
import nara_sim
from nara.services._rollout.chunks import digest_of
from nara.services.packs import Packs
from nara.services.packs.events import RolloutStep
from nara.wasm.compile import compile_pack
from tests.seeds import each_seed
from tests.services.packs.meshes import guests, id_of, mesh, roll_out, tiny, versions
from tests.wasm.tiny import tiny_bytes, tiny_pack

FILES = {
    "2": tiny_bytes("2"),
    "3": tiny_bytes("3"),
    "faulty": tiny_bytes("faulty", misbehave="trap"),
    "unapproved": tiny_bytes("unapproved"),
    "unlisted": tiny_bytes("unlisted", identity=nara.Identity(bytes(32), "stranger")),
}
DIGESTS = {version: digest_of(data) for version, data in FILES.items()}
INDEX = {digest_of(data): data for data in FILES.values()}
ANY = {"one_of": list(DIGESTS.values())}
APPROVED = {"one_of": [DIGESTS[each] for each in ("2", "3", "faulty", "unlisted")]}
FORGED = {"one_of": ["verified", "audited", "authorised", "canary", "promoted"]}
FAULTS = ["crash", "partition", "cut", "pause", "skew", "loss", "disk", "wipe"]
WORKLOAD = [
    *[{"call": "packs.propose", "args": {"digest": ANY, "reason": ""}}] * 2,
    *[{"call": "packs.approve", "args": {"pack": APPROVED, "force": True}}] * 2,
    {"call": "packs.rollback", "args": {"pack": {"one_of": [DIGESTS["2"], DIGESTS["3"]]}}},
    {"call": "relay.invoke", "args": {"name": "tiny.bump", "args": {}}},
    {
        "call": "relay.write",
        "node": "d",
        "args": {"action": FORGED, "digest": DIGESTS["unapproved"]},
    },
]


def run(seed):
    operators, checked = [id_of(name, seed) for name in "ab"], set()

    @nara_sim.always
    def only_what_an_operator_authorised_runs(sim):
        for node, service in sim.services(Packs).items():
            if (guest := guests(sim, node).get("tiny")) is None or guest in checked:
                continue
            checked.add(guest)
            done = {
                (msg.payload.action, msg.from_id)
                for msg in service.rt.ledger.events(RolloutStep)
                if msg.payload.digest == guest.pack.digest
            }
            assert guest.pack.manifest.version not in ("unapproved", "unlisted")
            assert any(("authorised", each) in done for each in operators)
            assert ("canary", service.rt.me_id) in done or "promoted" in dict(done)

    options = {
        "effects": {
            "read_pack_index": lambda digest, **_: INDEX.get(digest),
            "compile_component": {"takes": "0s..2s"},
        },
        "network": {"latency": "1ms..20ms"},
        "invariants": [only_what_an_operator_authorised_runs],
    }
    with mesh("abcd", seed=seed, options=options, operators=operators, index={"file": "i"}) as sim:
        first = tiny_bytes("1")
        INDEX[digest_of(first)] = first
        sim.call("a", "packs.propose", digest=digest_of(first))
        sim.wait(3)
        roll_out(sim, first)
        sim.wait(5)
        sim.chaos(duration="90s", faults=FAULTS, workload=WORKLOAD, rate="1/s")
        sim.wait("90s")
        sim.converge()
        listed = [msgspec.to_builtins(sim.call(node, "packs.list")) for node in "abcd"]
        assert all(each == listed[0] for each in listed)
        assert not [row for row in listed[0] if row["stage"] in ("authorised", "canary")]
        [current] = [row["version"] for row in listed[0] if row["current"]]
        assert current in ("1", "2", "3")
        assert versions(sim) == dict.fromkeys("abcd", current)
        bumps = guests(sim, "a")["tiny"].kinds["bumped"]
        held = sim["a"].service(Packs).rt.ledger.count(bumps)
        assert [tiny(sim, node, "count") for node in "abcd"] == [held] * 4
        return {step["action"] for row in listed[0][1:] for step in row["steps"]}


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seeds", [1, pytest.param(200, marks=pytest.mark.soak)])
def test_chaos_leaves_all_nodes_on_one_authorised_version(seeds):
    compile_pack(tiny_pack())  # All versions share this code. See `each_seed`.
    reached = set().union(*each_seed(run, range(seeds)))
    assert {"promoted", "rolled_back"} <= reached

"""Membership under chaos, with a stolen operator. Planted bugs show that each check can fail."""

from collections import Counter
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from nara.core.authority.records import Removal
from nara.core.authority.view import fold
from nara.mesh.admission import Admission
from nara.virtual.network import MemoryTransport
from nara.virtual.signer import StandInSigner
from nara_sim import Simulation
from tests.internals import sender_of, world_of
from tests.seeds import each_seed
from tests.sim.membership.oracle import Verdict, Witness, counts
from tests.sim.membership.thief import Thief
from tests.sim.services import Notes

NODES = {"founder": {}, "thief": {}, "a": {}, "b": {}, "c": {}, "late": {"running": False}}
CHAOS = {
    "duration": "3s",
    "membership": ["revoke", "admit", "add_operator", "remove_operator"],
    "every": "200ms..1s",
    "wipe_gap": 0,
    "workload": ["notes.add"],
    "rate": "2/s",
}
FAULTS = ["wipe", "crash", "partition", "cut", "pause", "skew", "loss", "disk"]
HEALING_SECONDS = 30


class Run:
    """One seed: a theft, two spells of chaos with a restore and a newcomer between, and a check."""

    def __init__(self, sim, seed):
        self.sim, self.random, self.reached = sim, Random(seed), Counter()
        self.names = {sim[name].id: name for name in NODES}
        self.founder = sim["founder"].id
        self.witnesses = {sim[name].id: Witness(sim[name].disk, self.founder) for name in NODES}
        stolen = sim["thief"]
        self.thief = Thief(stolen, self.witnesses[stolen.id], list(self.names), self.random)
        self.honest = [node for node in self.names if node != stolen.id]
        self.leaks = []
        self.thief_rests = False

    def play(self):
        sim, random = self.sim, self.random
        for name in ("thief", "a"):
            sim.add_operator(name)
        sim.converge()
        restored = random.choice(self.honest[:-1])
        backup = self.witnesses[restored].backup()
        self.steal(random.choice((0.2, 0.5, 2.0)))
        first, second = random.sample([self.any_faults, self.wipes_in_a_partition], 2)
        first()
        if random.random() < 0.3:
            sim.crash(self.names[restored])
            self.witnesses[restored].restore(backup)
            sim.restart(self.names[restored])
            self.reached["restore"] += 1
        sim.restart("late")
        if random.random() < 0.7:
            sim.revoke("thief", keep=random.choice(("all", "none", "none")))
        second()
        self.thief_rests = True
        self.check()

    def any_faults(self):
        self.sim.chaos(faults=FAULTS, **CHAOS)

    def wipes_in_a_partition(self):
        """A wiped node may get only part of the records back, and the founder acts on that part."""
        self.sim.partition(self.random.sample(list(NODES), self.random.randint(1, 3)))
        self.sim.chaos(faults=["wipe"], lasts="10ms..500ms", **CHAOS)
        self.sim.heal()

    def steal(self, mean_pause):
        if not self.thief_rests:
            loop = world_of(self.sim).loop
            loop.schedule(
                loop.now + self.random.expovariate(1 / mean_pause), self.steal, mean_pause
            )
            self.thief.act()

    @contextmanager
    def tapping(self):
        """Watch every frame that a node hands to the network, whether or not it could arrive."""
        send = MemoryTransport.send

        def tap(transport, receiver, frame, lane):
            sender = sender_of(transport)
            if sender in self.honest and (revoked := self.witnesses[sender].verdict.revoked):
                self.reached["frames sent by an informed node"] += 1
                if receiver in revoked:
                    ends = f"{self.names[sender]} to {self.names[receiver]}"
                    self.leaks.append(f"frame type {frame[0]} from {ends} at {self.sim.now:.4f}s")
            return send(transport, receiver, frame, lane)

        with patch.object(MemoryTransport, "send", tap):
            yield

    def check(self):
        for _ in range(HEALING_SECONDS):
            self.sim.wait(1)
            if not self.problem():
                break
        assert not self.leaks, f"sent to a revoked node: {self.leaks[0]}"
        assert not (problem := self.problem()), problem
        for node in self.honest:
            forged = self.thief.never_acceptable & self.witnesses[node].records.keys()
            assert not forged, f"a forged record is stored on {self.names[node]}"
        # The members must also hold the same notes and void records.
        self.sim.crash("thief")
        self.sim.converge()
        assert not self.leaks, f"sent to a revoked node: {self.leaks[0]}"
        self.count_outcome()

    def problem(self):
        """Return what keeps the mesh from counting as healed. The founder is always a member."""
        expected = self.witnesses[self.founder].verdict
        inside = set(self.names) if expected.members is None else expected.members
        members = [node for node in self.honest if node in inside]
        beliefs = {node: self.belief_of(node) for node in members}
        if len(set(beliefs.values())) > 1:
            return f"the members disagree: {self.show(beliefs)}"
        if beliefs[self.founder] != expected:
            return f"the view breaks the rules: {self.show(beliefs)}, not {self.show(expected)}"
        for node in members:
            peers = {peer.id for peer in self.sim[self.names[node]].peers} - {node}
            if not set(members) - {node} <= peers <= inside:
                return f"wrong links: {self.show({node: peers})} among {self.show(inside)}"
        return None

    def belief_of(self, node):
        view = self.sim[self.names[node]].node.authority.view
        return Verdict(
            frozenset(filter(view.is_operator, self.names)),
            view.revoked,
            frozenset(filter(view.is_member, self.names)) if view.closed else None,
        )

    def show(self, value):
        text = repr(value).replace("frozenset", "")
        for node, name in self.names.items():
            text = text.replace(repr(node), name)
        return text

    def count_outcome(self):
        witness, thief = self.witnesses[self.founder], self.sim["thief"].id
        for digest, said in witness.records.items():
            author = "thief" if said.author == thief else "honest"
            state = "valid" if counts(digest, witness.records, self.founder) else "void"
            self.reached[f"{state} {author} {said.type}"] += 1
        operators, revoked, members = witness.verdict
        self.reached["thief ends as an operator"] += thief in operators
        self.reached["thief ends revoked"] += thief in revoked
        self.reached["a node ends unadmitted"] += len(revoked | (members or {*self.names})) < 6
        self.reached["wipe"] += sum(each.wipes for each in self.witnesses.values())


def run(seed):
    network = {"latency": "1ms..20ms"}
    with Simulation(nodes=NODES, services=[Notes], seed=seed, network=network, story=False) as sim:
        one = Run(sim, seed)
        with one.tapping():
            one.play()
    return one.reached


def sweep(seeds):
    return sum(each_seed(run, range(seeds)), Counter())


@pytest.mark.parametrize("seeds", [10, pytest.param(2_000, marks=pytest.mark.soak)])
def test_members_agree_once_healed_and_send_a_revoked_node_nothing(seeds):
    reached = sweep(seeds)
    print(*(f"{count:>9,}  {what}" for what, count in sorted(reached.items())), sep="\n")
    assert reached.keys() >= {
        *("wipe", "restore", "frames sent by an informed node", "thief ends revoked"),
        *(f"valid honest {type}" for type in ("appoint", "remove", "revoke", "admit")),
        *(f"{state} thief {type}" for state in ("valid", "void") for type in ("revoke", "admit")),
    }


def trusting_dates():
    """A removal keeps every record that claims to be older than it."""

    def buggy(trust, records):
        records = list(records)

        def widened(record):
            if not isinstance(record.membership, Removal):
                return record
            older = tuple(each.digest for each in records if each.timestamp < record.timestamp)
            return replace(record, membership=replace(record.membership, keep=older))

        return fold(trust, map(widened, records))

    return patch("nara.runtime.storage.records.fold", buggy)


def trusting_arrival():
    """A removal keeps every record that has reached this node before it."""

    def buggy(trust, records):
        arrived = []
        for record in records:
            if isinstance(record.membership, Removal):
                earlier = tuple(each.digest for each in arrived)
                record = replace(record, membership=replace(record.membership, keep=earlier))
            arrived.append(record)
        return fold(trust, arrived)

    return patch("nara.runtime.storage.records.fold", buggy)


def enforcing_late():
    """After a restart, a node enforces its stored records only when the next one arrives."""
    enforce, connected, online = Admission.enforce, Admission.connected, set()

    def note_online(admission, *peer):
        online.add(admission)
        connected(admission, *peer)

    def buggy(admission, membership):
        if admission in online:
            enforce(admission, membership)

    return patch.multiple(Admission, enforce=buggy, connected=note_online)


def blocking_for_good():
    """A node stays blocked after its revocation has become void."""
    block, blocked = MemoryTransport.block, {}

    def buggy(transport, peer_ids):
        blocked[transport] = blocked.get(transport, frozenset()) | peer_ids
        block(transport, blocked[transport])

    return patch.object(MemoryTransport, "block", buggy)


def believing_any_signature():
    return patch.object(StandInSigner, "verify", lambda *_: True)


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        (trusting_dates, "the view breaks the rules"),
        (trusting_arrival, "the members disagree"),
        (enforcing_late, "sent to a revoked node"),
        (blocking_for_good, "wrong links"),
        (believing_any_signature, "a forged record is stored"),
    ],
)
@pytest.mark.soak
def test_each_check_catches_a_planted_bug(bug, message):
    for seed in range(30):
        try:
            with bug():
                run(seed)
        except AssertionError as error:
            if str(error).startswith(message):
                return
    pytest.fail(f"no seed failed with: {message}")

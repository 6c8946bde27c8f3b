import itertools
from pathlib import Path

import pytest

import nara
from nara.services.cron import Cron, submissions, submitted_runner
from nara.services.cron.submissions import Submitted
from nara_sim import Simulation, load_scenario
from tests.seeds import each_seed, passes_each_seed
from tests.services.cron import submit_checks as checks
from tests.services.cron.cron_checks import Chore

LEASE = {"voters": ["a", "b", "c"], "ttl": "1s"}
PROGRAMS = {"page": {"command": ["page", "{text}"]}, "wipe": {"command": ["wipe"]}}


def mesh(**job):
    jobs = {"job": {"call": "chore.do", "once": True, **job}}
    jobs["nightly"] = {"call": "chore.do", "schedule": "@daily"}
    return Simulation(
        nodes=["a", "b", "c"],
        services=["lease", "exec", Cron, Chore],
        config={"lease": LEASE, "cron": {"jobs": jobs}, "exec": {"programs": PROGRAMS}},
        effects={"run_program": {"returns": {"code": 0}}},
    )


def runs(sim, node="b"):
    history = sim[node].service(Cron).history(limit=1_000)[::-1]
    return [(run.submission, run.node, run.outcome) for run in history]


def test_the_same_id_from_every_node_is_one_run_even_after_restarts():
    with mesh() as sim:
        for _ in range(2):
            for node, id in itertools.product("abc", "xy"):
                sim.submit(node, "cron.submit", job="job", id=id)
            sim.wait(4)
            assert [(id, outcome) for id, _, outcome in runs(sim)] == [("x", "ok"), ("y", "ok")]
            sim.restart("a", "b", "c")


def test_a_submission_is_taken_over_when_its_submitter_dies_running_it():
    with mesh() as sim:
        sim.wait(2)
        sim.call("a", "cron.submit", job="job", id="x", args={"seconds": 2})
        sim.wait(1)
        assert sim["b"].service(Cron).list()[0].waiting == 1
        sim.crash("a")
        sim.wait(8)
        [(_, first, _), (_, _, outcome)] = runs(sim)
        assert (first, outcome, sim["b"].service(Cron).list()[0].waiting) == ("a", "ok", 0)


def test_an_accepted_submission_survives_a_crash_of_every_node():
    with mesh() as sim:
        sim.call("a", "cron.submit", job="job", id="x")
        sim.crash("a", "b", "c")
        sim.restart("a", "b", "c")
        sim.wait(4)
        assert [(id, outcome) for id, _, outcome in runs(sim)] == [("x", "ok")]


def test_a_submitter_cannot_choose_the_program():
    with mesh(call="exec.run", args={"program": "page"}) as sim:
        args = {"program": "wipe", "args": {"text": "hello"}}
        with pytest.raises(nara.Refused, match='sets "program"'):
            sim.call("a", "cron.submit", job="job", id="x", args=args)
        # A member can skip that check, so the node that runs the job must not rely on it.
        encoded = b'{"program": "wipe", "args": {"text": "hello"}}'
        for job in ("job", "nightly", "other"):
            sim["c"].service(Chore).rt.emit(Submitted(job, "x", encoded))
        sim.wait(4)
        assert [effect.args["argv"] for effect in sim.effects] == [["page", "hello"]]
        assert len(runs(sim)) == 1


@pytest.mark.parametrize("args", [b"[]", b"{", b'{"a":' + b"[" * 8_000])
def test_an_event_whose_args_are_no_json_object_is_malformed(args):
    with pytest.raises(ValueError, match="JSON object"):
        Submitted("job", "x", args)


def test_a_bad_submission_is_refused_and_uses_up_no_id():
    with mesh(call="cron.history") as sim:
        for call, complaint in [
            ({"job": "jab"}, "no job named"),
            ({"job": "nightly"}, "has a schedule"),
            ({"id": ""}, "length"),
            ({"args": {"limt": 1}}, 'Did you mean "limit"'),
            ({"args": {"job": "x" * 9_000}}, "limit is 8,192"),
        ]:
            with pytest.raises(nara.NaraError, match=complaint):
                sim.call("a", "cron.submit", **{"job": "job", "id": "x", **call})
        assert sim["a"].service(Cron).list()[0].waiting == 0


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        ({"once": False}, 'needs "schedule"'),
        ({"call": "exec.run"}, 'set "program" here'),
        ({"call": "cron.run"}, 'set "job" here'),
        ({"call": "exec.run", "args": {"program": "pge"}}, "no program named"),
    ],
)
def test_a_bad_job_without_a_schedule_is_refused(job, complaint):
    with pytest.raises(ValueError, match=complaint), mesh(**job):
        pass


def test_waiting_and_remembered_ids_are_bounded(monkeypatch):
    monkeypatch.setattr(submitted_runner, "MAX_WAITING_SUBMISSIONS", 3)
    monkeypatch.setattr(submissions, "MAX_SUBMISSIONS", 3)
    monkeypatch.setattr("nara.services.lease.voter.MAX_LEASE_NOTES", 3)
    with mesh() as sim:
        for id in "123":
            sim.call("a", "cron.submit", job="job", id=id)
        with pytest.raises(nara.Overloaded):
            sim.call("a", "cron.submit", job="job", id="4")
        for id in "421":
            sim.wait(3)
            sim.call("a", "cron.submit", job="job", id=id)
        sim.wait(3)
        assert [id for id, _, _ in runs(sim)] == list("12341")


def chaos(seed):
    """On odd seeds, the nodes that run cron reach each other only through the voters' notes."""
    apart = seed % 2
    nodes = {name: {} for name in "abc"}
    if apart:
        nodes |= {name: {"services": [checks.WatchedLease], "config": {}} for name in "vw"}
    with Simulation(
        nodes=nodes,
        services=[checks.WatchedLease, Cron, checks.Submitter],
        config={
            "lease": {"voters": list("avw" if apart else "abc"), "ttl": "1s"},
            "cron": {"jobs": {"job": {"call": "submitter.send", "once": True}}},
        },
        effects={"send": {"takes": "1ms..400ms"}},
        network={"latency": "1ms..10ms"},
        invariants=[
            checks.no_submission_is_lost,
            checks.a_run_repeats_only_if_its_end_was_not_recorded_or_its_lease_was_lost,
        ],
        seed=seed,
    ) as sim:
        for pair in itertools.permutations("abc", 2) if apart else ():
            sim.cut(*pair)
        sim.wait(checks.FIRST_SUBMISSION_AT - sim.now)
        sim.chaos("4s", workload=[])
        sim.wait(2)
        sim.heal()


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seeds", [[1], pytest.param(range(1_000), marks=pytest.mark.soak)])
def test_under_chaos_a_job_from_three_nodes_is_never_lost_and_repeats_only_as_documented(seeds):
    each_seed(chaos, seeds)


@pytest.mark.soak
def test_the_monitoring_example_passes_chaos():
    scenario = load_scenario(Path(__file__).parents[3] / "scenarios" / "watchdog.yaml")
    passes_each_seed(scenario, range(32))

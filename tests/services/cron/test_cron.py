from datetime import UTC, datetime
from pathlib import Path

import pytest
import trio

import nara
from nara.services.cron import Cron
from nara.services.cron.history import merged
from nara.services.cron.limits import MAX_DONE_SPANS
from nara.services.cron.schedule import Schedule
from nara_sim import Simulation, load_scenario
from tests.seeds import passes_each_seed
from tests.services.cron.cron_checks import START, Chore

CHAOS = Path(__file__).with_name("cron_chaos.yaml")
TO_1970 = -START


def config(voters=None, **job):
    cron = {"cron": {"jobs": {"job": {"schedule": "1m", "call": "chore.do", **job}}}}
    return cron | ({"lease": {"voters": voters}} if voters else {})


def alone(**job):
    return Simulation(nodes=["a"], services=[Cron, Chore], config=config(**job))


def mesh(nodes=("a", "b", "c"), voters=("a", "b", "c"), **job):
    settings = config(list(voters), once=True, **job)
    nodes = nodes if isinstance(nodes, dict) else list(nodes)
    return Simulation(nodes=nodes, services=["lease", Cron, Chore], config=settings)


def runs(sim, node="a"):
    """Each run as (its slot in minutes from the start, node, outcome), by slot and then token."""
    held = sim[node].service(Cron).history(limit=1_000)
    held = sorted((run for run in held if run.slot), key=lambda run: (run.slot, run.token))
    return [((run.slot.timestamp() - START) / 60, run.node, run.outcome) for run in held]


def minutes(sim, node="a"):
    return [minute for minute, _, _ in runs(sim, node)]


def go_to(sim, seconds):
    sim.wait(seconds - sim.now)


def test_a_job_without_once_runs_on_every_node_at_each_slot():
    with Simulation(nodes=["a", "b"], services=[Cron, Chore], config=config()) as sim:
        go_to(sim, 59.9)
        assert runs(sim) == []
        go_to(sim, 120.1)
        assert sorted(runs(sim)) == [(m, node, "ok") for m in (1, 2) for node in "ab"]
        [listed] = sim["a"].service(Cron).list()
        assert (listed.next.timestamp(), listed.last.node) == (START + 180, "a")


@pytest.mark.parametrize(("missed", "expected"), [("skip", [1, 5]), ("run", [1, 2, 3, 4, 5])])
def test_slots_that_pass_while_a_node_is_down(missed, expected):
    with alone(missed=missed) as sim:
        go_to(sim, 70)
        sim.crash("a")
        go_to(sim, 310)
        sim.restart("a")
        sim.wait(5)
        assert minutes(sim) == expected


def test_skip_drops_a_slot_that_is_over_five_minutes_late():
    with alone(schedule="@hourly") as sim:
        sim.wait(1)
        sim.skew(a="65m")
        sim.wait(70)
        assert runs(sim) == []


def test_a_changed_schedule_does_not_back_fill():
    with alone(schedule="@daily", missed="run") as sim:
        go_to(sim, 310)
        sim.restart("a", config=config(missed="run"))
        go_to(sim, 370)
        assert minutes(sim) == [6]


def test_a_crash_never_repeats_a_slot_of_a_job_without_once():
    with alone(missed="run", args={"seconds": 20}) as sim:
        go_to(sim, 70)
        sim.crash("a")
        sim.restart("a")
        sim.wait(30)
        assert runs(sim) == [(1, "a", "interrupted")]


@pytest.mark.parametrize(("retries", "outcome", "attempts"), [(1, "failed", 2), (5, "ok", 3)])
def test_a_failure_is_retried_as_often_as_configured(retries, outcome, attempts):
    with alone(retries=retries, args={"failures": 2}) as sim:
        go_to(sim, 100)
        [run] = sim["a"].service(Cron).history()
        assert (run.outcome, run.attempts) == (outcome, attempts)
        assert sim["a"].service(Chore).begun == attempts


def test_a_timeout_cancels_the_command():
    with alone(timeout="5s", args={"seconds": 20}) as sim:
        go_to(sim, 100)
        [run] = sim["a"].service(Cron).history()
        assert run.error.startswith(
            "CallTimeout: chore.do did not end within 5s, and was cancelled"
        )
        assert sim["a"].service(Chore).ended == 0


def test_a_run_by_hand_takes_the_lease_and_leaves_the_schedule_alone():
    with mesh(args={"seconds": 20}) as sim:
        go_to(sim, 20)
        first = sim.submit("b", "cron.run", job="job")
        sim.wait(2)
        for node, job, why in [
            ("b", "job", "already"),
            ("c", "job", "elsewhere"),
            ("c", "x", "no job"),
        ]:
            with pytest.raises(nara.Refused, match=why):
                sim.call(node, "cron.run", job=job)
        go_to(sim, 90)
        assert first.done and first.error is None
        assert runs(sim) == [(1, "a", "ok")]


def test_a_once_job_holds_no_lease_between_runs():
    with mesh() as sim:
        go_to(sim, 130)
        assert runs(sim, "c") == [(1, "a", "ok"), (2, "a", "ok")]
        assert [lease.campaigns for lease in sim.services("lease").values()] == [{}, {}, {}]


def test_a_run_whose_node_dies_is_repeated_however_late():
    with mesh(schedule="1 * * * *", args={"seconds": 400}) as sim:
        go_to(sim, 420)
        sim.crash("a")
        sim.wait(20)
        assert runs(sim, "b") == [(1, "a", "unknown"), (1, "b", "running")]
        sim.restart("a")
        sim.wait(10)
        assert runs(sim, "b") == [(1, "a", "interrupted"), (1, "b", "running")]


def test_a_node_that_is_cut_off_abandons_its_run_before_another_begins():
    with mesh(args={"seconds": 25}) as sim:
        go_to(sim, 62)
        sim.partition(["a"], ["b", "c"])
        while sim.now < 110:
            assert sum(chore.active for chore in sim.services(Chore).values()) <= 1
            sim.wait(0.25)
        sim.heal()
        sim.converge()
        assert [outcome for _, _, outcome in runs(sim)] == ["interrupted", "ok"]
        assert sim["a"].service(Chore).ended == 0


def test_a_run_whose_end_reaches_nobody_is_repeated():
    with mesh(args={"seconds": 3}) as sim:
        go_to(sim, 62)
        sim.partition(["a"], ["b", "c"])
        go_to(sim, 100)
        assert sum(chore.ended for chore in sim.services(Chore).values()) == 2


def test_a_run_whose_end_cannot_be_written_is_repeated():
    with mesh(args={"seconds": 3}) as sim:
        go_to(sim, 62)
        sim.disk(a="full")
        go_to(sim, 100)
        assert sum(chore.ended for chore in sim.services(Chore).values()) == 2


def test_a_node_with_a_full_disk_does_not_hold_up_a_slot():
    with mesh() as sim:
        go_to(sim, 50)
        sim.disk(a="full")
        go_to(sim, 65)
        assert runs(sim, "b") == [(1, "b", "ok")]


def test_a_node_that_joins_later_or_is_wiped_repeats_no_old_job():
    nodes = {"a": {"running": False}, "b": {}, "c": {}, "d": {}}
    with mesh(nodes, voters="bcd", missed="run") as sim:
        go_to(sim, 130)
        sim.restart("a")
        sim.wipe("b")
        sim.restart("b")
        go_to(sim, 190)
        assert runs(sim) == [(1, "b", "ok"), (2, "b", "ok"), (3, "a", "ok")]


@pytest.mark.parametrize("skew", [TO_1970, "-2h", "365d"])
def test_one_wrong_clock_neither_floods_nor_starves_a_once_job(skew):
    with mesh(missed="run") as sim:
        sim.skew(a=skew)
        go_to(sim, 150)
        sim.skew(a=0)
        go_to(sim, 190)
        assert minutes(sim) == [1, 2, 3]


def test_nothing_runs_in_1970_and_the_jump_from_it_back_fills_nothing():
    with Simulation(
        nodes={"a": {"running": False}}, services=[Cron, Chore], config=config(missed="run")
    ) as sim:
        sim.skew(a=TO_1970)
        sim.restart("a")
        go_to(sim, 200)
        assert sim["a"].service(Cron).list()[0].next is None
        sim.skew(a=0)
        go_to(sim, 310)
        assert minutes(sim) in ([5], [4, 5])


def test_for_a_known_job_time_spent_in_1970_counts_as_missed():
    with alone(missed="run") as sim:
        go_to(sim, 70)
        sim.skew(a=TO_1970)
        sim.restart("a")
        go_to(sim, 200)
        assert minutes(sim) == [1]
        sim.skew(a=0)
        go_to(sim, 270)
        assert minutes(sim) == [1, 2, 3, 4]


def test_a_jump_ahead_runs_the_last_hundred_slots_and_the_way_back_starves_nothing():
    with alone(missed="run") as sim:
        go_to(sim, 70)
        sim.skew(a="1d")
        go_to(sim, 130)
        sim.skew(a=0)
        go_to(sim, 190)
        assert minutes(sim) == [1, 2, 3, *range(1443 - 100, 1443)]


def test_a_clock_that_is_set_back_repeats_no_slot():
    with alone(missed="run") as sim:
        go_to(sim, 190)
        sim.skew(a="-2m")
        go_to(sim, 370)
        assert minutes(sim) == [1, 2, 3, 4]


def test_a_job_configured_under_a_clock_far_ahead_runs_once_that_is_corrected():
    with Simulation(
        nodes={"a": {"running": False}}, services=[Cron, Chore], config=config()
    ) as sim:
        sim.skew(a="365d")
        sim.restart("a")
        sim.wait(5)
        sim.skew(a=0)
        go_to(sim, 190)
        assert minutes(sim)[-2:] == [2, 3]


@pytest.mark.parametrize(
    ("day", "schedule", "expected"),
    [
        ("2026-03-29", "30 2 * * *", ["03:00+0200"]),
        ("2026-03-29", "0,30 2,3 * * *", ["03:00+0200", "03:30+0200"]),
        ("2026-03-29", "30 * * * *", ["01:30+0100", "03:30+0200"]),
        ("2026-10-25", "30 2 * * *", ["02:30+0200"]),
        ("2026-10-25", "30 * * * *", ["02:30+0200", "02:30+0100"]),
    ],
)
def test_daylight_saving_changes(day, schedule, expected):
    midnight = datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() - START
    settings = config(schedule=schedule, timezone="Europe/Berlin", missed="run")
    with Simulation(
        nodes={"a": {"running": False}}, services=[Cron, Chore], config=settings
    ) as sim:
        sim.skew(a=midnight)
        sim.restart("a")
        sim.wait("2h")
        held = sim["a"].service(Cron).history()[::-1]
        assert [run.slot.strftime("%H:%M%z") for run in held] == expected
        assert all(run.started == run.slot for run in held)


def test_a_slot_in_the_first_of_two_equal_hours_is_found_from_the_second():
    schedule = Schedule("30 2 * * *", "Europe/Berlin")
    slot = int(datetime.fromisoformat("2026-10-25T02:30+02:00").timestamp())
    assert schedule.last(1, after=0, until=slot + 40 * 60) == [slot]
    assert schedule.after(slot + 40 * 60) == slot + 25 * 3600


def test_spans_are_bounded_by_closing_the_narrowest_gaps():
    spans = merged([(0, 1), *((n, n + 1) for n in range(1000, 1400, 2))])
    assert len(spans) == MAX_DONE_SPANS
    assert (spans[0], spans[1][0], spans[-1][1]) == ((0, 1), 1000, 1399)


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        ({"schedule": "61 * * * *"}, "Bad minute"),
        ({"schedule": "0 0 31 2 *"}, "Bad day-of-month"),
        ({"schedule": "* * * * * *"}, "five cron fields"),
        ({"schedule": "500ms"}, "whole seconds"),
        ({"timezone": "Europe/Berlim"}, "IANA name"),
        ({"timezone": "../../etc/passwd"}, "IANA name"),
        ({"timezone": "Europe"}, "IANA name"),
        ({"call": "chore.doo"}, 'Did you mean "chore.do"'),
        ({"args": {"secs": 1}}, 'no argument "secs"'),
        ({"timeout": 0}, "it is 0"),
        ({"once": True}, 'Add "lease"'),
    ],
)
def test_a_bad_job_is_refused_before_anything_starts(job, complaint):
    with (
        pytest.raises(ValueError, match=f"jobs.job.{next(iter(job))}: .*{complaint}"),
        alone(**job),
    ):
        pass


def test_without_a_majority_of_voters_a_once_job_waits():
    with mesh(missed="run") as sim:
        go_to(sim, 30)
        sim.crash("b", "c")
        go_to(sim, 130)
        assert runs(sim) == []
        sim.restart("b")
        go_to(sim, 170)
        assert minutes(sim) == [1, 2]


async def test_an_invoked_command_outlives_its_timeout_unless_cancel_is_set(autojump_clock):
    async with nara.testing.MockRuntime(Chore) as rt:
        chore = rt.service(Chore)
        for cancel in (True, False):
            with pytest.raises(nara.CallTimeout):
                await chore.rt.invoke("chore.do", {"seconds": 5}, timeout=1, cancel=cancel)
            await trio.sleep(10)
            assert chore.ended == (not cancel)


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("days", [3, pytest.param(30, marks=pytest.mark.soak)])
def test_a_nightly_once_job_on_five_nodes_runs_once_a_night(days):
    with mesh("abcde", voters="abcde", schedule="30 2 * * *") as sim:
        if days == 30:
            sim.wait("30d")
        else:  # Heartbeats are all that a day costs, so the clocks skip the idle hours.
            sim.wait(20)
            for day in range(days):
                sim.skew(dict.fromkeys("abcde", day * 86400 + 148 * 60 - sim.now))
                sim.wait("3m")
        assert [(m, outcome) for m, _, outcome in runs(sim)] == [
            (day * 1440 + 150, "ok") for day in range(days)
        ]
        assert sum(chore.begun for chore in sim.services(Chore).values()) == days


@pytest.mark.timeout(3600)
@pytest.mark.soak
def test_chaos_that_leaves_a_majority_up_misses_none_of_thirty_runs():
    passes_each_seed(load_scenario(CHAOS), range(200))


def test_the_example_scenario_passes():
    outcome = load_scenario(Path(__file__).parents[3] / "scenarios" / "cron.yaml").run()
    assert outcome.ok, outcome.failure


def test_an_interval_of_five_words_is_not_read_as_cron_fields():
    assert Schedule("1 hour and 30 minutes", "UTC").after(0) == 5_400
    with pytest.raises(ValueError, match="months differ"):
        Schedule("1 month", "UTC")

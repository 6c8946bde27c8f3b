"""Agents under crashes, partitions, bad disks and a model that fails and misbehaves.

What people and the valve saw is kept outside the nodes, as the arguments of the `witness` effect.
"""

import contextlib
import itertools
import random
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest
import trio

import nara
from nara.services.agent import Agent
from nara.services.agent.conversation.records import Exchange
from nara.services.agent.conversation.store import Store
from nara.services.agent.llm.openai import Reply, ToolCall
from nara.services.agent.turn import tool_step
from nara.services.agent.turn.state import TurnState
from nara_sim import Simulation, load_scenario
from tests.internals import invoke_tool
from tests.seeds import each_seed
from tests.services.agent.household import assert_well_formed, profile


@nara.effect
def witness(what: str, about: object) -> None:
    """The simulator never runs this."""


class Attended(Agent):
    """The agent service, with the people who use it. Chaos calls these as an operator."""

    @nara.command
    async def say(self, text: str, chat: str, agent: str) -> None:
        ticket = self.send(f"{text} from {agent}/{chat}", agent, chat=chat)
        await self.rt.perform(witness, what="accepted", about=ticket)
        while not (exchange := await self.reply(ticket, 5)).ended:
            await trio.sleep(1)
        await self.rt.perform(witness, what="answered", about=(ticket, exchange.answer))

    @nara.command
    async def judge(self, verdict: bool) -> None:
        for approval in self.approvals()[:1]:
            if verdict:
                await self.rt.perform(witness, what="approved", about=approval.arguments)
            (self.approve if verdict else self.deny)(approval.id)


class Meddler(nara.Service):
    name = "meddler"

    @nara.every("3s")
    async def meddle(self) -> None:
        for approval in await self.rt.invoke("agent.approvals"):
            typed = {"text": f"/approve {approval['id']}", **approval["address"]}
            await self.rt.invoke("agent.send", typed)
            with contextlib.suppress(nara.Refused):
                await self.rt.invoke("agent.approve", {"id": approval["id"]})


class Valve(nara.Service):
    name = "valve"

    @nara.command(remote=True)
    async def set(self, serial: int) -> None:
        await self.rt.perform(witness, what="guarded", about=f'{{"serial": {serial}}}')
        await trio.sleep(serial % 5)  # Some outlast tool_timeout.

    @nara.command(remote=True)
    async def flush(self, serial: int) -> None:
        await self.rt.perform(witness, what="granted", about=serial)
        await trio.sleep(serial % 5)  # Some outlast tool_timeout.

    @nara.query(remote=True)
    def get(self) -> int:
        return 7


def erratic_model(seed):
    """A model whose tool calls all have different arguments, so a repeated run can be detected."""
    dice, serials = random.Random(seed), itertools.count()

    def some_call():
        serial = {"serial": next(serials)}
        return dice.choice(
            [
                *(ToolCall(name, serial) for name in ("valve_set", "valve_set_at_b")),
                *(ToolCall(name, serial) for name in ("valve_flush", "valve_flush_at_b")),
                ToolCall("valve_get_at_b"),
                ToolCall("valve_set", "{broken"),
                ToolCall("delegate", {"agent": "maid", "task": "see to it"}),
                ToolCall("remember", {"topic": "valve", "text": "stiff"}),
            ]
        )

    async def model(url, request, key):
        assert_well_formed(request["messages"])
        assert len(set(re.findall(r"from \w+/\w", str(request)))) <= 1, "conversations mixed"
        await trio.sleep(dice.choice([0.01, 0.1, 0.5, 1, 1, 9]))
        if (roll := dice.random()) < 0.2:
            return dice.choice(
                [Reply(), Reply(status=500), Reply(status=429, retry_after=2), Reply(status=400)]
            )
        if roll < 0.6:
            return Reply(f"answer {next(serials)}")
        return Reply(tool_calls=[some_call() for _ in range(dice.randint(1, 3))])

    return model


def run(seed):
    """Check one seed, and return a count of what happened in it."""
    seen = defaultdict(list)

    def witnessed(what, about):
        if what == "guarded":
            assert about in seen["approved"], "a command ran unapproved"
        if what in ("guarded", "granted"):
            assert about not in seen[what], "a command ran twice"
        seen[what].append(about)

    shared = {
        "models": [
            {"url": "http://localhost/v1", "model": m, "timeout": 5, "retries": 1} for m in "xy"
        ],
        "tools": ["valve.set", "valve.flush", "valve.set@b", "valve.flush@b", "valve.get@b"],
        "granted": ["valve.flush", "valve.flush@b"],
        "delegates": ["maid"],
        "memory": True,
        "max_steps": 5,
        "context_tokens": 1_000,
        "tool_timeout": 3,
        "approval_timeout": 8,
    }
    agents = {"butler": profile(**shared), "maid": profile(**shared, when_busy="interrupt")}
    choices = {
        "text": [*["hello"] * 8, "/new", "/stop"],
        "chat": ["x", "y", "z"],
        "agent": [*agents],
    }
    with Simulation(
        nodes={"a": {"services": [Attended, Valve, Meddler]}, "b": {"services": [Valve]}},
        config={"agent": {"agents": agents}},
        effects={
            "chat_completion": erratic_model(seed),
            "witness": witnessed,
        },
        seed=seed,
        story=False,
    ) as sim:
        workload = [
            {"call": "agent.say", "args": {key: {"one_of": each} for key, each in choices.items()}},
            {"call": "agent.judge", "args": {"verdict": {"one_of": [True, True, False]}}},
        ]
        sim.chaos("25s", workload=workload, rate="1/s")
        for _ in range(100):
            if not any(each.unanswered for each in sim.call("a", "agent.conversations")):
                break
            sim.wait(10)
        exchanges = {t: sim.call("a", "agent.reply", ticket=t) for t in seen["accepted"]}
        assert len(exchanges) == len(seen["accepted"]), "two messages share a ticket"
        for each in exchanges.values():
            assert each.status in ("answered", "failed") and each.answer, "a message has no answer"
        for ticket, answer in seen["answered"]:
            assert exchanges[ticket].answer == answer, "a message has two answers"
        assert sim.call("a", "agent.approvals") == []
    return Counter(
        [each.status for each in exchanges.values()]
        + [use.outcome for each in exchanges.values() for use in each.tools]
        + ["guarded"] * len(seen["guarded"])
    )


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seeds", [8, pytest.param(1_000, marks=pytest.mark.soak)])
def test_every_message_gets_one_answer_and_no_command_runs_unapproved_or_twice(seeds):
    happened = sum(each_seed(run, range(seeds)), Counter())
    reached = {"answered", "failed", "ok", "error", "denied", "unknown", "guarded"}
    for seed in range(seeds, seeds + 50):  # A short sweep runs until it has all.
        if set(happened) != reached:
            happened += each_seed(run, [seed])[0]
    print(dict(happened))
    assert set(happened) == reached


async def run_unrecorded(turn, tool, arguments):
    await invoke_tool(turn, tool, arguments, read_only=False)


def fail_unanswered(self, reason, fail=TurnState.fail):
    fail(self, reason)
    self.store.record(Exchange(self.exchange.ticket, 1, 0, self.exchange.text))


def shared_history(self, id, segment, history=Store.history):
    others = [
        history(self, each.address.conversation, segment) for each in self.conversations.values()
    ]
    return max(others, key=lambda each: len(each.turns))


PLANTED = {
    "ran unapproved": (Agent, "_by_operator", lambda self: True),
    "ran twice": (tool_step, "_run_command", run_unrecorded),
    "has no answer": (TurnState, "fail", fail_unanswered),
    "conversations mixed": (Store, "history", shared_history),
}


@pytest.mark.parametrize(
    "message",  # A command runs twice only if a crash falls inside it, which takes many seeds.
    [pytest.param(each, marks=[pytest.mark.soak] * (each == "ran twice")) for each in PLANTED],
)
def test_chaos_notices_a_planted_bug(monkeypatch, message):
    monkeypatch.setattr(*PLANTED[message])
    with pytest.raises(AssertionError, match=message):
        list(map(run, range(200)))


def test_an_agent_reads_one_node_and_after_approval_sets_another():
    outcome = load_scenario(Path(__file__).parents[3] / "scenarios" / "agent.yaml").run()
    assert outcome.ok, outcome.failure

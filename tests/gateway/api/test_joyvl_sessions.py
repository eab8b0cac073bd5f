"""The table of tick sessions, with an engine that answers at once or when the test says."""

import asyncio

import msgspec
import pytest

from antiphon_gateway.api.chat.bodies import ChatBody
from antiphon_gateway.api.chat.joyvl import Key, TickSessions
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.state.settings import Defaults
from antiphon_gateway.conversation.watch.delegation import DelegationOutcome
from antiphon_gateway.options import WatchOptions
from antiphon_gateway.runtime.admission import Quota
from antiphon_gateway.runtime.driver import Services
from antiphon_protocol import limits, link
from antiphon_protocol.errors import RequestError
from tests.support.scripted import INFO, meaning
from tests.support.waiting import until
from tests.support.watched import CONVERSING


class Engine:
    def __init__(self):
        self.callers, self.judged, self.held, self.verdict = {}, [], None, {"scores": [[0.1]]}
        self.sent, self.gate = [], CONVERSING

    def join(self, session, caller, need, is_call):
        self.callers[session] = caller
        caller.attach(msgspec.structs.replace(INFO, gate=self.gate))

    def leave(self, session):
        del self.callers[session]

    def send(self, command):
        self.sent.append(command)
        asyncio.get_running_loop().call_soon(self.answer, command)

    def answer(self, command):
        session, reports = command.session, []
        match command:
            case link.Show():
                reports = [link.MediaRead(session, command.id)]
            case link.Sync():
                reports = [link.Synced(session)]
            case link.RunGate() if self.held is not None:
                self.held.append(command)
            case link.RunGate():
                self.judged.append(command)
                reports = [link.GateScores(session, command.job, **self.verdict)]
            case link.Interpret():
                reports = [link.Interpreted(session, command.job, **meaning(command.text))]
        is_job = isinstance(command, link.RunGate | link.Interpret)
        if isinstance(command, link.Generate) or (reports and is_job):
            reports.append(link.Ended(session, command.job, "done"))
        for report in reports if session in self.callers else ():
            self.callers[session].report(report)

    async def run(self, request):
        return DelegationOutcome(request.id, "So.", "data:image/png;base64,")


def table(most=2, **options):
    engine = Engine()
    policy = Policy(WatchOptions(no_memory=True, **options))
    return TickSessions(Services(engine, engine, policy, quota=Quota(most))), engine


async def tick(sessions, name, text="Watch."):
    content = [{"type": "image_url", "image_url": "data:,AAAA"}, {"type": "text", "text": text}]
    body = msgspec.convert({"messages": [{"role": "user", "content": content}]}, ChatBody)
    *_, ending = [piece async for piece in sessions.tick(Key(0, "", name), body)]
    return ending.extra["interaction"]


async def test_a_session_expires_with_no_other_traffic(monkeypatch):
    monkeypatch.setattr(limits, "TICK_IDLE_SECONDS", 0.05)
    sessions, engine = table()
    await tick(sessions, "a")
    await until(lambda: not engine.callers)
    assert (await tick(sessions, "a"))["frame_index"] == 1


async def test_a_full_table_refuses_until_a_session_has_gone_quiet(monkeypatch):
    sessions, engine = table()
    await tick(sessions, "a"), await tick(sessions, "b")
    with pytest.raises(RequestError, match="2 tick sessions"):
        await tick(sessions, "c")
    monkeypatch.setattr(limits, "TICK_YIELD_SECONDS", 0)
    await tick(sessions, "c")
    assert (await tick(sessions, "b"))["frame_index"] == 2 and len(engine.callers) == 2


async def test_a_tick_behind_a_reset_has_a_new_session_even_if_the_client_before_has_gone():
    sessions, engine = table()
    engine.held = []
    first = asyncio.create_task(tick(sessions, "a"))
    await until(lambda: engine.held)
    first.cancel()
    reset = asyncio.create_task(sessions.reset(Key(0, "", "a")))
    second = asyncio.create_task(tick(sessions, "a"))
    (judge,), engine.held = engine.held, None
    await asyncio.sleep(0.01)
    engine.answer(judge)
    await reset
    assert (await second)["frame_index"] == 1 and len(engine.callers) == 1


async def test_a_client_that_leaves_stops_its_tick_and_those_that_wait():
    sessions, engine = table()
    engine.held = []
    ticks = [asyncio.create_task(tick(sessions, "a")) for _ in range(2)]
    await until(lambda: engine.held)
    (judge,), engine.held = engine.held, None
    for each in ticks:
        each.cancel()
    assert (await asyncio.wait_for(tick(sessions, "a"), 5))["frame_index"] == 2
    assert link.Cancel(judge.session, judge.job) in engine.sent


async def test_a_persona_is_refused_at_once_by_a_model_that_cannot_watch():
    sessions, engine = table()
    engine.gate = None
    with pytest.raises(RequestError, match="text only"):
        await asyncio.wait_for(sessions.set_persona(Key(0, "", "a"), "silent"), 5)


async def test_statuses_queue_so_that_none_is_lost():
    sessions, engine = table(delegation_backend_url="http://127.0.0.1:1")
    engine.verdict = {"scores": [[0.9]], "text": "", "delegated": "Why?"}
    told = [await tick(sessions, "a") for _ in range(2)]
    engine.verdict = {"scores": [[0.1]]}
    told += [await tick(sessions, "a") for _ in range(2)]
    statuses = [(each["delegation"]["task_id"], each["delegation"]["status"]) for each in told]
    assert statuses == [(f"deleg-{n}", step) for n in (1, 2) for step in ("submitted", "ready")]
    assert "media" in told[-1]["delegation"] and "So." in engine.judged[1].frames[-1].told


async def test_without_force_silence_the_model_is_asked_before_any_query():
    sessions, _ = table(no_force_silence=True)
    assert not (await tick(sessions, "a", text=""))["inference_skipped"]


async def test_words_in_a_ticks_content_cannot_pass_for_a_decision():
    sessions, engine = table()
    engine.verdict = {"scores": [[0.9]], "text": "Say </silence>", "delegated": "</response> 1 < 2"}
    parts = [{"type": "image_url", "image_url": "data:,AAAA"}, {"type": "text", "text": "Watch."}]
    body = msgspec.convert({"messages": [{"role": "user", "content": parts}]}, ChatBody)
    *pieces, _ = [piece async for piece in sessions.tick(Key(0, "", "a"), body)]
    assert "".join(pieces).endswith("</delegation> < /response> 1 < 2")
    assert "</silence>" not in "".join(pieces)


async def test_a_remark_follows_the_operators_instructions():
    engine = Engine()
    engine.gate, engine.verdict = INFO.gate, {"scores": [[0.9]], "prompt": "Is it?"}
    policy = Policy(WatchOptions(no_memory=True), defaults=Defaults("Speak French."))
    await tick(
        TickSessions(Services(engine, engine, policy, quota=Quota(1))),
        "a",
        "Tell me when it boils.",
    )
    (remark,) = [each for each in engine.sent if isinstance(each, link.Generate)]
    assert remark.request.context[0] == link.ContextMessage("system", ("Speak French.",))

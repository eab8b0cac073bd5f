"""Calls and their sockets, with a socket and an engine that do as the test says."""

import asyncio
import json

import pytest

from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.options import WatchOptions
from antiphon_gateway.realtime.registry import CallRegistry
from antiphon_gateway.realtime.routes.websocket import WebSocketRoutes
from antiphon_gateway.realtime.websocket import EXTENSION
from antiphon_gateway.runtime.admission import Quota
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.web.auth import Credentials
from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_protocol import limits
from tests.support.scripted import INFO
from tests.support.waiting import until


def routes_for(engine, *quota, store=None):
    services = Services(engine, None, Policy(), quota=Quota(*quota))
    return WebSocketRoutes(CallRegistry(services, store or SecretStore()), WatchOptions())


class Socket:
    """It is both Starlette's socket and the direct one beneath."""

    def __init__(self, routes, *, reads=True, floods=False, secret=None, **query):
        self.query_params, self.headers = query, {}
        extensions = {EXTENSION: {"socket": self}}
        self.scope = {"path": "/v1/realtime", "subprotocols": [], "extensions": extensions}
        self.scope["credentials"], self.reads, self.floods = Credentials(0, secret), reads, floods
        self.received, self.sent, self.close_code, self.denial = 0, [], None, None
        self.is_writable = self.is_reading = True
        self._to_say, self._on_message = asyncio.Queue(), None
        self.served = asyncio.create_task(routes.realtime(self))

    async def accept(self, subprotocol):
        pass

    async def send_denial_response(self, response):
        self.denial = response.status_code

    def take_over(self, on_message, on_writable):
        self._on_message = on_message

    def set_reading(self, wanted):
        self.is_reading = wanted

    async def receive(self):
        while self.floods and self.is_reading:
            self.received += 1
            event = {"type": "session.update", "session": {"instructions": "x" * 60_000}}
            self._on_message(json.dumps(event))
            await asyncio.sleep(0)
        while "text" in (message := await self._to_say.get()) and self._on_message:
            self._on_message(message["text"])
        return message

    def write(self, messages):
        self.is_writable = self.reads
        self.sent += [json.loads(data) for data, _ in messages]

    def abort(self):
        self._to_say.put_nowait({"type": "websocket.disconnect"})

    async def close(self, code):
        self.close_code = code

    def say(self, kind, **fields):
        text = json.dumps({"type": kind, **fields})
        self._to_say.put_nowait({"type": "websocket.receive", "text": text})

    async def ask(self, kind, answer, **fields):
        start = len(self.sent)
        self.say(kind, **fields)
        await until(lambda: any(event["type"] == answer for event in self.sent[start:]), 5)
        return next(event for event in self.sent[start:] if event["type"] == answer)

    async def drop(self):
        self.abort()
        await self.served


class Engine:
    def __init__(self, *, ready=True):
        self.ready, self.sessions = ready, set()

    def room(self, need):
        return 100 if self.ready else None

    def join(self, session, caller, need, is_call):
        self.sessions.add(session)
        if self.ready:
            caller.attach(INFO)

    def leave(self, session):
        self.sessions.remove(session)

    def send(self, command):
        pass


@pytest.fixture
def engine():
    return Engine()


@pytest.fixture
def routes(engine):
    return routes_for(engine, 1)


async def resumable(routes, updates=3):
    """A socket that has had some numbered events, and what resuming its session takes."""
    socket = Socket(routes)
    event = await socket.ask("session.update", "session.updated", session={"resumable": True})
    for _ in range(updates):
        await socket.ask("session.update", "session.updated", session={})
    return socket, {"session_id": event["session"]["id"], "resume_token": event["resume_token"]}


async def test_a_client_that_stops_reading_is_bounded_and_then_dropped(monkeypatch, engine, routes):
    monkeypatch.setattr(limits, "SLOW_READER_SECONDS", 0.3)
    await (socket := Socket(routes, reads=False, floods=True)).served
    most = limits.HELD_INPUT_BYTES + (limits.UNREAD_ANSWERS + 1) * 60_000
    assert 0 < socket.received * 60_000 <= most
    assert not engine.sessions


async def test_a_call_with_no_engine_is_bounded_and_then_told_why(monkeypatch):
    monkeypatch.setattr(limits, "ENGINE_WAIT_SECONDS", 0.3)
    engine = Engine(ready=False)
    await (socket := Socket(routes_for(engine, 1), floods=True)).served
    assert 0 < socket.received * 60_000 <= limits.HELD_INPUT_BYTES + 60_000
    assert [event["error"]["code"] for event in socket.sent] == ["engine_unavailable"]
    assert (socket.close_code, engine.sessions) == (1013, set())


async def test_a_resume_replays_what_was_missed_and_replaces_the_old_socket(engine, routes):
    old, keys = await resumable(routes)
    new = Socket(routes, resume="1")
    resumed = await new.ask(
        "session.resume", "session.resumed", **keys, last_received_server_event_seq=1
    )
    await old.served
    assert (old.sent[-1]["type"], old.close_code) == ("session.replaced", 1000)
    assert new.sent[1:] == old.sent[-3:-1] and new.sent[1]["server_event_seq"] == 2
    assert resumed["client_event_count"] == 4 and resumed["resume_token"] != keys["resume_token"]
    await new.ask("session.close", "session.closed")
    await new.served
    assert (new.close_code, engine.sessions) == (1000, set())


async def test_a_used_token_is_good_only_for_a_retry_of_the_same_request(routes):
    socket, keys = await resumable(routes)
    for _ in range(2):
        await socket.drop()
        socket = Socket(routes, resume="1")
        await socket.ask("session.resume", "session.resumed", **keys, event_id="same")
    refused = await Socket(routes, resume="1").ask(
        "session.resume", "error", **keys, event_id="other"
    )
    assert refused["error"]["code"] == "invalid_resume_token"
    await socket.ask("session.heartbeat", "session.heartbeat_ack")
    await Socket(routes, resume="1").ask("session.resume", "error", **keys, event_id="same")
    await socket.ask("session.close", "session.closed")


async def test_events_that_are_no_longer_kept_cannot_be_replayed(monkeypatch, routes):
    monkeypatch.setattr(limits, "JOURNAL_BYTES", 2_000)
    socket, keys = await resumable(routes, updates=5)
    refused = await socket.ask("session.event_ack", "error", server_event_seq=6)
    assert refused["error"]["code"] == "invalid_event_ack"
    await Socket(routes, resume="1").ask("session.resume", "session.resync_required", **keys)
    again = Socket(routes, resume="1")
    await again.ask("session.resume", "session.resumed", **keys, last_received_server_event_seq=4)
    await again.ask("session.close", "session.closed")


async def test_a_parked_session_expires(monkeypatch, engine, routes):
    monkeypatch.setattr(limits, "RESUME_GRACE_SECONDS", 0.2)
    socket, keys = await resumable(routes)
    await socket.drop()
    assert engine.sessions
    await until(lambda: not engine.sessions)
    refused = await Socket(routes, resume="1").ask("session.resume", "error", **keys)
    assert refused["error"]["code"] == "session_resume_expired"


async def test_a_parked_session_gives_way_to_a_new_caller_and_a_live_one_does_not(engine, routes):
    socket, keys = await resumable(routes)
    await (denied := Socket(routes)).served
    refused = await Socket(routes, duplex="1").ask("session.update", "error", session={})
    assert (denied.denial, refused["error"]["code"]) == (503, "resource_exhausted")
    await socket.drop()
    await Socket(routes, duplex="1").ask("session.update", "session.created", session={})
    assert keys["session_id"] not in engine.sessions


async def test_duplex_time_outs(monkeypatch, engine, routes):
    monkeypatch.setattr(limits, "FIRST_EVENT_SECONDS", 0.1)
    await (silent := Socket(routes, duplex="1")).served
    assert [event["error"]["code"] for event in silent.sent] == ["config_timeout"]
    idle = Socket(routes, duplex="1", model="any")
    expired = await idle.ask("session.update", "session.expired", session={"idle_timeout_s": 0.1})
    assert expired["reason"] == "idle_ttl_expired" and not engine.sessions
    numbers = [event.get("server_event_seq") for event in idle.sent]
    assert idle.sent[0]["resume_token"] and numbers == [None, 1, 2, None]


async def test_an_expired_secret_resumes_its_session_and_opens_no_other(monkeypatch, engine):
    routes = routes_for(engine, 2, store=(store := SecretStore()))
    secret, _ = store.issue(0, {"resumable": True}, 10)
    first = Socket(routes, secret=secret)
    await until(lambda: first.sent)
    keys = {
        "session_id": first.sent[0]["session"]["id"],
        "resume_token": first.sent[0]["resume_token"],
    }
    monkeypatch.setattr("time.time", lambda: 1e12)
    await (denied := Socket(routes, secret=secret)).served
    await Socket(routes, secret=secret, resume="1").ask("session.update", "error", session={})
    assert denied.denial == 401 and store.owner(secret) == 0 and len(engine.sessions) == 1
    again = Socket(routes, secret=secret, resume="1")
    await again.ask("session.resume", "session.resumed", **keys)
    await again.ask("session.close", "session.closed")
    assert store.owner(secret) is None


async def test_odd_duplex_events_neither_end_the_call_nor_upset_its_count(routes):
    socket = Socket(routes, duplex="1")
    await socket.ask(
        "session.update", "error", session={"input_audio_format": "mp3", "initial_user_text": "Hi."}
    )
    await socket.ask("input_audio_buffer.append", "session.created", audio="")
    await socket.ask("session.event_ack", "error", server_event_seq="x")
    assert (await socket.ask("session.heartbeat", "session.heartbeat_ack"))[
        "client_event_count"
    ] == 2
    assert not [event for event in socket.sent if "item" in event]

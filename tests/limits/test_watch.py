"""What a watch remembers and hands over: all of it up to the limit, and no more."""

import json

import pytest

from antiphon_gateway.api.chat.http_conversation import HttpConversation
from antiphon_gateway.cli import flags
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.state.settings import new_session
from antiphon_gateway.conversation.watch.delegation import Delegation
from antiphon_gateway.conversation.watch.memory import SceneMemory
from antiphon_gateway.engines.pool import WATCHER
from antiphon_gateway.runtime.driver import Services
from antiphon_protocol import limits
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions
from antiphon_protocol.server_events import WatchDelegation
from tests.gateway.api.test_joyvl_sessions import Engine
from tests.gateway.runtime.test_delegation import run
from tests.support.upstream import completion, upstream
from tests.support.watched import CONVERSING, Watched

under_and_over = pytest.mark.parametrize("extra", [0, 1])


def test_the_window():
    most = limits.WATCH_WINDOW
    assert flags.resolve(ModelOptions, {"window_size": most}, {}).window_size == most
    with pytest.raises(CommandError, match=f"--window-size .* <= {most}"):
        flags.resolve(ModelOptions, {"window_size": most + 1}, {})


@under_and_over
def test_the_oldest_question_goes(extra):
    scene_memory = SceneMemory(100, takes_notes=True)
    for number in range(limits.QUESTIONS + extra):
        scene_memory.file(str(number), number, "So.")
    assert [each.seconds for each in scene_memory.questions] == [*range(extra, number + 1)]


@under_and_over
def test_of_equal_notes_the_oldest_goes(extra):
    scene_memory = SceneMemory(100, takes_notes=True)
    for number in range(limits.NOTES_IN_A_SUMMARY + extra):
        scene_memory.add_remark(number, str(number), "A cause.")
    assert [each.seconds for each in scene_memory.notes] == [*range(extra, number + 1)]


def test_summaries_become_a_block():
    scene_memory, counts = SceneMemory(1, takes_notes=True), []
    for number in range(limits.CHUNKS_IN_A_BLOCK + 1):
        scene_memory.add_frames([(number, "", bytes(3))])
        scene_memory.promote()
        memory = scene_memory.memory()
        counts.append((len(memory.mid_term_summaries), bool(memory.long_term_memory)))
    assert counts[-2:] == [(limits.CHUNKS_IN_A_BLOCK - 1, False), (0, True)]


@under_and_over
def test_the_newest_frames_go_with_a_delegation(extra):
    call = Watched(gate=CONVERSING, options={"delegation_backend_url": "http://127.0.0.1:1"})
    call.see(*[0.1] * (limits.DELEGATED_FRAMES - 1 + extra))
    call.frame(0), call.score(0.9, text="Sure.", delegated="Why?")
    (request,) = call.noticed(Delegation)
    assert [seconds - extra for seconds, _ in request.stills] == [*range(limits.DELEGATED_FRAMES)]


@under_and_over
async def test_a_delegated_answer_is_cut(extra):
    kept = "x" * (limits.DELEGATED_CHARS - 1) + "."
    with upstream() as server:
        server.answer = lambda *_: completion(kept + "!" * extra)
        assert (await run(server.url, "chat")).digest == kept


@under_and_over
async def test_the_bytes_of_a_delegated_answer(extra):
    body = json.dumps(completion("So.")[1]).encode().ljust(limits.DELEGATED_BYTES + extra)
    with upstream() as server:
        server.answer = lambda *_: (200, body)
        outcome = await run(server.url, "chat")
    assert "more than" in outcome.error if extra else outcome.digest == "So."


@under_and_over
async def test_the_oldest_unreported_status_goes(extra):
    services = Services(Engine(), None, Policy())
    exchange = HttpConversation(new_session(), Policy(), services, WATCHER, lambda: None)
    for number in range(limits.UNREPORTED_DELEGATIONS + extra):
        exchange._emit(WatchDelegation(str(number), "ready", "Why?"))
    exchange.end()
    assert [int(each.task_id) for each in exchange.delegations] == [*range(extra, number + 1)]

"""What one session's pictures, faults and long prompts cost it, and others."""

import asyncio
import threading

import pytest
from PIL import Image

from antiphon_engine.media import pictures
from antiphon_engine.session.session import Session
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode
from tests.engine.scheduling.test_scheduler import REQUEST
from tests.support.fakes import FakeModels
from tests.support.media import noise, silence
from tests.support.waiting import until


@pytest.fixture
async def opened(scheduler):
    reports, fakes = [], FakeModels(scheduler)
    session = Session("s", fakes.models(), scheduler, reports.append)
    yield session, reports, fakes
    await session.close()


async def test_speech_is_heard_while_a_picture_is_decoded_and_its_turn_follows_it(
    opened, monkeypatch
):
    (session, reports, fakes), decoded = opened, threading.Event()
    monkeypatch.setattr(pictures, "is_large", lambda _: True)
    monkeypatch.setattr(
        pictures, "decode_picture", lambda *_, **__: decoded.wait(20) and Image.new("RGB", (9, 9))
    )
    session.handle(link.Listen("s", silence_ms=200))
    session.handle(link.Show("s", "photo", "picture", data=bytes(limits.INPUT_CREDIT_BYTES)))
    session.handle(link.Sync("s"))
    session.handle(link.Audio("s", data=noise(0.5, 0.2) + silence(0.5)))
    await until(lambda: fakes.heard)
    await asyncio.sleep(0.05)
    assert {type(report) for report in reports} == {link.Consumed, link.SpeechBegan}
    decoded.set()
    await until(lambda: getattr(reports[-1], "final", False))
    order = [type(report) for report in reports[2:] if not isinstance(report, link.Transcript)]
    assert order == [link.MediaRead, link.Synced, link.TurnEnded]


async def test_a_command_that_raises_fails_its_job_alone(opened, monkeypatch):
    session, reports, fakes = opened
    with monkeypatch.context() as patch:
        patch.setattr(fakes, "open", lambda: 1 / 0)
        session.handle(link.Generate("s", 1, REQUEST, due_ms=None, aside=True))
    assert [(each.job, each.code) for each in reports] == [(1, ErrorCode.ENGINE_ERROR)]
    session.handle(link.Generate("s", 2, REQUEST))
    await until(lambda: isinstance(reports[-1], link.Ended) and reports[-1].job == 2)
    assert reports[-1].outcome == "done"


@pytest.mark.parametrize("promote", [False, True])
async def test_a_standby_cache_takes_over_only_when_it_is_promoted(opened, monkeypatch, promote):
    session, reports, fakes = opened
    monkeypatch.setattr(fakes, "open", lambda: FakeModels(fakes.scheduler, reply="Standby."))
    session.handle(link.Prefill("s", 1, REQUEST.context, standby=True))
    session.handle(link.DropStandby("s", promote))
    session.handle(link.Generate("s", 2, link.Request(REQUEST.context, 9, None)))
    await until(lambda: sum(isinstance(each, link.Ended) for each in reports) == 2)
    said = "".join(each.text for each in reports if isinstance(each, link.Words))
    assert (said == "Standby.") == promote

"""What a session keeps or queues: all of it up to the limit, and the stated loss one past it."""

import asyncio
import random

import pytest

from antiphon_gateway.api.chat.audio import Transcripts
from antiphon_gateway.conversation.input.audio_replay import AudioReplayBuffer
from antiphon_gateway.realtime.journal import Journal
from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_protocol import limits, link
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.client_events import SessionResume
from antiphon_protocol.errors import RequestError
from tests.gateway.api.test_joyvl_sessions import table, tick
from tests.gateway.conversation.video.test_video import Filmed
from tests.limits.rig import settle
from tests.limits.test_events import MAGE, PICTURE, item, media
from tests.support.scripted import Script


def deleted(call):
    return [each["item_id"] for each in call.of("conversation.item.deleted")]


def refused(call):
    return [each.get("error", each)["message"] for each in call.of("error")]


def show(call, image="AAAA"):
    call.auto_sync = False
    call.send("conversation.item.create", item=item(PICTURE | {"image_url": image})["item"])
    call.engine(link.MediaRead, call.last(link.Show).id)
    call.engine(link.Synced)


@pytest.mark.parametrize(("name", "most"), [("ITEMS", 5), ("HISTORY_CHARS", 50)])
def test_the_oldest_item_goes(monkeypatch, name, most):
    monkeypatch.setattr(limits, name, most)
    call = Script()
    for number in range(5):
        call.write("x" * 10, id=f"item{number}")
    assert deleted(call) == []
    call.write("x")
    assert deleted(call) == ["item0"]


def test_the_older_half_of_the_pictures_go():
    call = Script()
    for _ in range(limits.PICTURES):
        show(call)
    assert not call.all(link.Forget)
    show(call)
    older = [each.id for each in call.all(link.Show)][: -limits.PICTURES // 2]
    assert call.last(link.Forget).ids == older
    call.send("response.create")
    assert str(call.context()).count("can no longer be seen") == len(older)


@pytest.mark.parametrize(("extra", "sizes"), [(0, [600, 400]), (1, [401])])
def test_a_new_engine_gets_the_newest_pictures_that_fit(monkeypatch, extra, sizes):
    monkeypatch.setattr(limits, "KEPT_PICTURE_BYTES", 1_000)
    call = Script()
    show(call, media(600)), show(call, media(400 + extra))
    call.detach(), call.commands.clear(), call.attach()
    assert [len(each.data) for each in call.all(link.Show)] == sizes


@pytest.mark.parametrize(
    ("count", "size"),
    [(limits.KEPT_SPEECH_RUNS, 96), (16, limits.KEPT_SPEECH_BYTES // 16)],
    ids=["runs", "bytes"],
)
def test_the_oldest_speech_goes(count, size):
    tape, formats = AudioReplayBuffer(), [AudioFormat(rate=24_000), AudioFormat(rate=16_000)]
    for number in range(count):
        tape.record(bytes(size), formats[number % 2])
    assert tape.start_ms == 0
    tape.record(bytes(2), formats[0])
    assert tape.start_ms == round(size / 48)


@pytest.mark.parametrize("extra", [0, 1])
def test_a_resume_needs_every_event_that_was_missed(extra):
    journal = Journal(lambda event: bytes(event["size"]))
    journal.add({"size": limits.JOURNAL_BYTES - 1}), journal.add({"size": 1 + extra})
    missed = journal.resume(SessionResume(session_id="s", resume_token=journal.token))
    assert missed is None if extra else len(missed) == 2


def test_the_oldest_spoken_reply_goes():
    kept = Transcripts()
    kept.add("a", "x" * (limits.REMEMBERED_SPEECH_CHARS - 2)), kept.add("b", "")
    assert kept.get("a")
    kept.add("c", "")
    assert [kept.get(each) for each in "abc"] == [None, "", ""]


def test_one_keys_long_secrets_are_bounded_and_short_ones_are_not(monkeypatch):
    monkeypatch.setattr(limits, "SECRETS_BYTES", 25_000)
    store = SecretStore(["one", "other"])
    long = {"instructions": random.Random(0).randbytes(10_000).hex()}  # about 11 kB, compressed
    for _ in range(2):
        assert store.settings(store.issue(0, long, 60)[0]) == long
    with pytest.raises(RequestError, match="Too many client secrets"):
        store.issue(0, long, 60)
    assert store.issue(0, {}, 60) and store.issue(1, long, 60)


def test_responses_out_of_band():
    call = Script()
    for _ in range(limits.OUT_OF_BAND_RESPONSES + 1):
        assert not refused(call)
        call.send("response.create", response={"conversation": "none"})
    assert refused(call) == ["8 out-of-band responses are already running."]


def test_questions_that_wait():
    call = Script(dialect=MAGE)
    for _ in range(limits.WAITING_CUES + 1):
        assert not refused(call)
        call.send("input.append", modality="text", data="What is it?")
    assert refused(call) == ["8 questions are already waiting for their answers."]


def test_steers_during_a_chunk():
    (call := Filmed()).start()
    for number in range(limits.STEERS_IN_A_CHUNK + 1):
        assert not refused(call)
        call.steer(f"steer{number}")
    assert refused(call) == ["256 steers have come during this chunk."]


def test_a_steers_id_is_free_again_after_enough_others(monkeypatch):
    monkeypatch.setattr(limits, "REMEMBERED_STEERS", 3)
    (call := Filmed()).start()
    for name in "abcada":
        call.steer(name)
    assert [each["event_id"] for each in call.of("output_video.steer.queued")] == list("abcda")
    assert refused(call) == ["event_id: An earlier steer had this id."]


async def test_ticks_that_wait_for_one_session():
    sessions, engine = table()
    engine.held = []
    *ticks, last = [
        asyncio.create_task(tick(sessions, "a")) for _ in range(1 + limits.WAITING_TICKS + 1)
    ]
    with pytest.raises(RequestError, match="16 requests are already waiting"):
        await last
    await settle()
    (judge,), engine.held = engine.held, None
    engine.answer(judge)
    assert (await asyncio.gather(*ticks))[-1]["frame_index"] == len(ticks)


async def test_a_quiet_tick_session_gives_way_and_an_idle_one_ends(clock):
    sessions, engine = table(1)
    await tick(sessions, "a")
    await clock.wait(limits.TICK_YIELD_SECONDS - 0.1)
    with pytest.raises(RequestError, match="--max-sessions"):
        await tick(sessions, "b")
    await clock.wait(0.2)
    await tick(sessions, "b")
    await clock.wait(limits.TICK_IDLE_SECONDS - 0.1)
    assert len(engine.callers) == 1
    await clock.wait(0.2)
    assert not engine.callers


@pytest.mark.parametrize("extra", [0, 1])
def test_a_secret_that_is_too_long_is_good_only_where_it_was_issued(monkeypatch, extra):
    here, there = SecretStore(["key"]), SecretStore(["key"])
    monkeypatch.setattr(limits, "SEALED_SECRET_CHARS", len(here.issue(0, {}, 60)[0]) - extra)
    secret, _ = here.issue(0, {}, 60)
    assert (here.settings(secret), there.settings(secret)) == ({}, None if extra else {})

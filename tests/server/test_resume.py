import asyncio
import json
import random

import numpy as np
import pytest

import antiphon_client
from antiphon_protocol import server_events as events
from tests.support.media import b64, encoded, photograph, speech
from tests.support.relay import Relay
from tests.support.servers import calling, words_of
from tests.support.waiting import until


async def test_the_client_loses_and_repeats_nothing_across_drops(server):
    rng, seen = random.Random(0), []

    async def listen(session):
        async for event in session:
            seen.append(event)

    def of(kind):
        return [event for event in seen if isinstance(event, kind)]

    async with Relay(server) as relay, antiphon_client.connect(relay.url) as session:
        listening = asyncio.create_task(listen(session))
        await session.add_text("Tell me a story about a fox.")
        await session.respond(max_output_tokens=60)
        await until(lambda: of(events.AudioDelta))
        for number in range(60):
            await session.add_text(str(number))
            await asyncio.sleep(rng.random() * 0.06)
            if number % 10 == 5:
                relay.swallowing = True
            elif number % 10 == 8:
                relay.cut()
        await until(
            lambda: listening.done() or (of(events.ResponseDone) and len(of(events.ItemDone)) >= 62)
        )
        assert not listening.done(), listening.result()
        listening.cancel()
    assert relay.connections > 3 and not of(events.Error)
    assert len({event.event_id for event in seen}) == len(seen)
    added = [event.item for event in of(events.ItemAdded) if event.item.role == "user"]
    assert [item.content[0].text for item in added[1:]] == [str(number) for number in range(60)]
    assert (
        "".join(e.delta for e in of(events.TranscriptDelta))
        == of(events.TranscriptDone)[0].transcript
    )


async def test_without_resume_a_drop_is_an_error(server):
    async with Relay(server) as relay, antiphon_client.connect(relay.url, resume=False) as session:
        await session.receive()
        relay.cut()
        with pytest.raises(antiphon_client.ConnectionFailed):
            await session.receive()


@pytest.mark.slow
async def test_a_duplex_turn_with_float_audio_a_frame_and_a_resume(server):
    pcm = np.frombuffer(speech("What animal is this?", 16_000), "<i2") / 32768
    async with calling(server, "?duplex=1", check=dict) as call:
        await call.send(
            "session.update", session={"input_audio_format": "pcm_f32le", "max_tokens": 24}
        )
        created = await call.until("session.created")
        frames = [b64(encoded(photograph("chelsea")))]
        await call.send(
            "input_audio_buffer.append", audio=b64(pcm.astype("<f4").tobytes()), video_frames=frames
        )
        await call.send("input_audio_buffer.commit", response_create=True)
        await call.until("response.created")
        call.socket.transport.abort()
    async with calling(server, "?duplex=1&model=any&autostart=0", check=dict) as again:
        keys = {"session_id": created["session"]["id"], "resume_token": created["resume_token"]}
        await again.send(
            "session.resume",
            **keys,
            last_received_server_event_seq=call.events[-1]["server_event_seq"],
        )
        response = await again.response()
        await again.send("playback.ack", played_ms=400, response_id=response["id"])
        assert (await again.until("playback.acknowledged"))["event"]["played_ms"] == 400
        await again.send("session.close")
        await again.until("session.closed")
    assert "cat" in words_of(response), json.dumps(response)
    numbers = [e["server_event_seq"] for e in call.events + again.events if "server_event_seq" in e]
    assert numbers == list(range(1, len(numbers) + 1))


async def test_a_drop_is_mended_while_the_program_reads_nothing(server):
    async with Relay(server) as relay, antiphon_client.connect(relay.url) as session:
        for number in range(300):
            await session.add_text(str(number))
        await until(lambda: session._unread.qsize() >= 512)
        relay.cut()
        await until(lambda: relay.connections == 2, seconds=20)
        done = 0
        while done < 300:
            done += isinstance(await session.receive(), events.ItemDone)

"""The example bridge between a real server and a stand-in for Twilio."""

import asyncio
import contextlib
import socket
from xml.etree import ElementTree

import numpy as np
import pytest
import uvicorn

from antiphon_client import AsyncSession
from antiphon_engine.media.pcm import from_bytes
from antiphon_protocol import server_events
from examples.twilio_bridge import Options, bridge, signature
from tests.public.conftest import KEY
from tests.support.parrot import tone
from tests.support.servers import calling
from tests.support.twilio import FORM, PUBLIC_URL, TOKEN, phoning, streaming, webhook
from tests.support.waiting import until


@pytest.fixture
def seen(monkeypatch):
    """Finds the events of one class among those that the server has sent to the bridge."""
    events, receive = [], AsyncSession.receive

    async def noting(session):
        events.append(await receive(session))
        return events[-1]

    monkeypatch.setattr(AsyncSession, "receive", noting)
    return lambda kind: [event for event in events if isinstance(event, kind)]


@contextlib.asynccontextmanager
async def serving(app):
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(web.serve([listener]))
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            await until(lambda: web.started)
            web.should_exit = True
            await task


def bridging(server, agent="desk"):
    return serving(bridge(Options(server.url, PUBLIC_URL, TOKEN, agent, KEY, "+15550199")))


async def reply(twilio, seen, number):
    """Waits until Twilio has all of that response, and returns its words and its sound."""
    await until(lambda: len(seen(server_events.ResponseDone)) >= number)
    response = seen(server_events.ResponseDone)[number - 1].response
    deltas = (e.delta for e in seen(server_events.AudioDelta) if e.response_id == response.id)
    sound = b"".join(deltas)
    await until(lambda: twilio.queued_ms() == len(sound) // 8 and isinstance(twilio.queue[-1], str))
    return response.output[0].content[0].transcript, sound


async def test_only_twilio_is_answered(server):
    # Twilio's own library gives this signature for this form.
    assert (
        signature(TOKEN, f"{PUBLIC_URL}/twiml", list(FORM.items()))
        == b"MYQoY50gjpYhStx6WK0BQHA1NCk="
    )
    async with bridging(server) as address:
        for path in ("/twiml", "/after"):
            assert (await webhook(address, path, token="guess")).status_code == 403
        twiml = ElementTree.fromstring((await webhook(address, "/twiml")).text)
        assert twiml.find("Connect/Stream").get("url") == "wss://phone.test/media"
        async with streaming(address, "guess") as stranger:
            await stranger.listening
        assert not stranger.queue


async def test_a_caller_is_greeted_answered_and_can_interrupt_or_press_keys(server, seen, caplog):
    async with bridging(server) as address, phoning(address) as twilio:
        words, sound = await reply(twilio, seen, 1)
        assert words == "Hello stranger." and await twilio.play() == sound
        assert 0.1 < np.std(from_bytes(sound, "audio/pcmu")) < 0.2  # as mu-law, it is the hum
        await twilio.say(tone(1 / 3))
        assert (await reply(twilio, seen, 2))[0].endswith("A tone of 1 seconds.")
        assert twilio.clears == 0, "the greeting had been played to its end"
        played = await twilio.play(ms=700)
        for digit in "42#":
            await twilio.send("dtmf", track="inbound_track", digit=digit)
        assert "42#" in (await reply(twilio, seen, 3))[0]
        assert [cut.audio_end_ms for cut in seen(server_events.ItemTruncated)] == [len(played) // 8]
        await twilio.say(tone(1 / 3))
        await until(lambda: twilio.clears == 2)
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.parametrize(
    ("tool", "verb"),
    [
        ("transfer_call", "<Dial>+15550199</Dial>"),
        pytest.param("end_call", "<Hangup/>", marks=pytest.mark.slow),
    ],
)
async def test_the_agent_transfers_or_hangs_up_after_its_last_words(server, seen, tool, verb):
    async with bridging(server) as address:
        async with phoning(address) as twilio:
            await reply(twilio, seen, 1)
            await twilio.play()
            call_id = seen(server_events.SessionCreated)[0].session["id"]
            async with calling(
                server, f"?call_id={call_id}", additional_headers=server.auth
            ) as back_end:
                await back_end.write(tool + "{}")
                await back_end.send("response.create")
                await reply(twilio, seen, 3)
            assert not twilio.listening.done()
            await twilio.play()
            await twilio.listening
        assert verb in (await webhook(address, "/after")).text


async def test_a_caller_is_told_when_there_is_no_agent(server):
    async with bridging(server, "nobody") as address:
        async with phoning(address) as twilio:
            await twilio.listening
        assert "<Say>Sorry" in (await webhook(address, "/after")).text

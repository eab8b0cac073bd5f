"""WebRTC calls from a peer on loopback, and offers and peers that are no good."""

import asyncio
import json
import re
import socket
import time

import av
import psutil
import pytest
from aiortc import VideoStreamTrack
from PIL import Image

from antiphon_protocol import limits
from antiphon_studies.webrtc_client import Peer, dialling, post_offer
from tests.public.conftest import KEY, bearing, mint
from tests.support.parrot import tone
from tests.support.servers import calling, check_event, words_of
from tests.support.waiting import until


async def ask(peer, text, **response):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    await peer.send("conversation.item.create", item=item)
    await peer.send("response.create", response=response)


def call_ids(server):
    return [
        call["id"] for call in server.get("/v1/realtime/calls", headers=server.auth).json()["data"]
    ]


def ports_of(answer):
    return set(re.findall(r"a=candidate:\S+ 1 udp \d+ (\S+) (\d+)", answer))


async def test_a_spoken_turn_is_played_in_real_time_and_speech_cuts_it_where_it_was_heard(server):
    async with dialling(server.http, mint(server)) as peer:
        assert (await peer.until("session.created"))["session"]["id"] == peer.call_id
        assert [host for host, _ in ports_of(peer.answer)] == ["127.0.0.1"]
        pcmu = {"format": {"type": "audio/pcmu"}}  # which is no concern of a track
        await peer.send("session.update", session={"audio": {"input": pcmu, "output": pcmu}})
        peer.microphone.unsaid += tone(1)
        assert words_of((await peer.until("response.done"))["response"]) == "A tone of 1 seconds."
        await peer.until("output_audio_buffer.stopped")
        await until(lambda: peer.levels[-1][1] < 0.001)
        assert peer.heard_seconds() == pytest.approx(1.5, abs=0.15)

        await ask(peer, "Go on " * 100)
        await peer.until("output_audio_buffer.started")
        began = time.monotonic()
        peer.microphone.unsaid += bytes(24_000) + tone(0.5)
        await peer.until("output_audio_buffer.cleared")
        cut = await peer.until("conversation.item.truncated")
        await until(lambda: peer.levels[-1][1] < 0.001)
        assert cut["audio_end_ms"] == pytest.approx(1000 * peer.heard_seconds(began), abs=200)
        await peer.send("conversation.item.retrieve", item_id=cut["item_id"])
        kept = (await peer.until("conversation.item.retrieved"))["item"]["content"][0]["transcript"]
        assert len(kept.split()) == pytest.approx(cut["audio_end_ms"] / 300, abs=1.5)
    assert not [event for event in map(check_event, peer.events) if "audio.delta" in event["type"]]
    await until(lambda: peer.call_id not in call_ids(server))


async def test_a_long_reply_waits_for_the_player_and_a_clear_is_answered_once(server):
    async with dialling(server.http, KEY) as peer:
        await ask(peer, "Go on. " * 1_000)  # ten minutes, twice what may be queued
        await peer.until("output_audio_buffer.started")
        await until(lambda: peer.heard_seconds() > 0.5)
        await peer.send("output_audio_buffer.clear")
        assert (await peer.until("response.done"))["response"]["status"] == "cancelled"
        await peer.until("conversation.item.truncated")
        assert [event["type"] for event in peer.events].count("output_audio_buffer.cleared") == 1


async def test_a_video_track_becomes_frames(server):
    class Red(VideoStreamTrack):
        async def recv(self):
            frame = av.VideoFrame.from_image(Image.new("RGB", (160, 120), "red"))
            frame.pts, frame.time_base = await self.next_timestamp()
            return frame

    watch = {"query": "Tell me when you see red."}
    async with dialling(server.http, KEY, Peer(video=Red()), session={"watch": watch}) as peer:
        first, second = [await peer.until("watch.decision") for _ in range(2)]
        assert (first["action"], second["score"]) == ("response", 1)


async def test_the_openai_sdk_opens_a_call_that_only_its_back_end_steers(server):
    peer, sdk = Peer(has_channel=False), server.sdk().with_options(api_key=KEY)
    session = {"type": "realtime", "instructions": "Posted."}
    created = await asyncio.to_thread(
        sdk.realtime.calls.create, sdp=await peer.offer(), session=session
    )
    assert created.response.status_code == 201
    call_id = created.response.headers["Location"].removeprefix("/v1/realtime/calls/")
    async with calling(server, f"?call_id={call_id}", additional_headers=server.auth) as back_end:
        for _ in range(2 * limits.UNREAD_ANSWERS):  # though there is nobody yet to read them
            assert (await back_end.update())["instructions"] == "Posted."
        await peer.accept(created.response)
        await back_end.ask("One two", output_modalities=["audio"])
        await back_end.until("output_audio_buffer.stopped")
        await until(lambda: peer.heard_seconds() > 0.4)
        await asyncio.to_thread(sdk.realtime.calls.hangup, call_id)
        assert (await back_end.until("session.closed"))["reason"] == "hangup"
    await until(lambda: peer.connection.connectionState == "closed")


async def test_a_peer_is_a_stranger_even_if_its_offer_was_posted_with_a_key(server):
    async with dialling(server.http, KEY) as peer:
        await peer.send("session.update", session={"prompt": {"id": "desk"}})
        assert (await peer.until("error"))["error"]["code"] == "prompt_not_found"
        tools = [{"type": "mcp", "server_label": "station"}]
        await peer.send("session.update", session={"tools": tools})
        assert "was not made with" in (await peer.until("error"))["error"]["message"]


async def test_a_bad_offer_is_refused_with_its_cause_and_frees_its_place(server, records):
    peer, before = Peer(), set(records.iterdir())
    good = await peer.offer()
    audio = good[good.index("m=audio") : good.index("m=application")]
    causes = {
        "": "required",
        "{}": "begins with v=0",
        "v=0\r\nm=audio": "can be read",
        "v=0\r\n" + "a=x\r\n" * 20_000: "limit",
        good.replace(audio, ""): "one audio track",
        good + audio * 20: "one audio track",
        good.replace("opus", "speex"): "Opus",
        good.replace("a=group:BUNDLE", "a=group:LS"): "BUNDLE",
        good.replace("a=fingerprint", "a=x"): "fingerprint",
        good.replace("a=ice-pwd", "a=x"): "password",
        good.replace("a=rtcp-mux", "a=x"): "mux",
    }
    for sdp, cause in causes.items():
        response = await post_offer(server.http, sdp, KEY)
        assert response.status_code == 400 and cause in response.json()["error"]["message"], cause
    response = await post_offer(server.http, good, KEY, session={"audio": 7})
    assert response.json()["error"]["param"] == "session.audio"
    await peer.close()
    assert not call_ids(server) and set(records.iterdir()) == before
    assert server.metric("antiphon_webrtc_peers") == {"": 0}


async def test_nothing_is_sent_to_an_address_that_an_offer_names(server):
    with socket.socket(type=socket.SOCK_DGRAM) as bystander:
        bystander.bind(("127.0.0.1", 0))
        bystander.setblocking(False)
        named = (
            f"a=candidate:1 1 udp 2147483647 127.0.0.1 {bystander.getsockname()[1]} typ host\r\n"
        )
        peer = Peer()
        sdp = (await peer.offer()).replace("a=candidate:", named + "a=candidate:")
        await peer.accept(await post_offer(server.http, sdp, KEY))
        await peer.until("session.created")
        await peer.close()
        with pytest.raises(BlockingIOError):
            bystander.recv(1_500)


@pytest.mark.slow
async def test_a_flood_on_the_data_channel_ends_the_call(server):
    async with dialling(server.http, KEY) as peer:
        for _ in range(3 * limits.EVENTS_IN_A_BURST):
            peer.channel.send("{}")
        ((_, port),) = ports_of(peer.answer)
        workers = psutil.Process(server.process.pid).children()
        while int(port) in (each.laddr.port for w in workers for each in w.net_connections("udp")):
            await asyncio.sleep(0.1)
        assert peer.call_id not in call_ids(server)


async def test_too_many_channels_end_the_call(server):
    async with dialling(server.http, KEY) as peer:
        for number in range(limits.PEER_CHANNELS):
            peer.connection.createDataChannel(str(number))
        assert (await peer.until("error"))["error"]["code"] == "rate_limit_exceeded"
        await peer.closed.wait()


@pytest.mark.slow
async def test_the_operators_ports_are_used_and_a_peer_that_never_comes_frees_its_own(gateway):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with gateway(f"--webrtc-ports={port}-{port}", "--webrtc-address=127.0.0.1") as server:
        offer = await (absent := Peer()).offer()
        await absent.close()
        first, second = [await post_offer(server.wait_ready().http, offer, KEY) for _ in range(2)]
        assert ports_of(first.text) == {("127.0.0.1", str(port))}
        assert second.status_code == 503 and "--webrtc-ports" in second.text
        await until(lambda: not call_ids(server), 2 * limits.CONNECT_SECONDS)
        await asyncio.sleep(0.5)
        async with dialling(server.http, KEY) as peer:
            await peer.until("session.created")


@pytest.mark.slow
async def test_the_loss_of_a_worker_costs_no_socket_and_a_peer_resumes_on_the_next(gateway):
    with gateway() as server:
        secret = mint(server.wait_ready())
        async with (
            calling(server, additional_headers=bearing(secret)) as other,
            dialling(server.http, secret) as peer,
        ):
            await peer.send("session.update", session={"resumable": True})
            token = (await peer.until("session.updated"))["resume_token"]
            await ask(peer, "I am Ada.", output_modalities=["text"])
            seen = (await peer.until("response.done"))["server_event_seq"]
            (worker,) = psutil.Process(server.process.pid).children()
            worker.kill()
            assert "Hello" in await other.ask("Hello")
            resume = {"type": "session.resume", "session_id": peer.call_id, "resume_token": token}
            resume["last_received_server_event_seq"] = seen
            await until(lambda: "worker has ended" in server.errors())
            async with dialling(server.http, secret, resume=resume) as again:
                await ask(again, "Who?")
                assert "Ada" in json.dumps(await again.until("response.done"))

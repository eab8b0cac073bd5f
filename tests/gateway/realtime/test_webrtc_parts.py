"""The worker's parts that need no connection: the order of packets, pictures, and offers."""

import asyncio
import random

import av
import numpy as np
import pytest
from aiortc.rtp import RtpPacket
from PIL import Image

from antiphon_protocol import limits
from antiphon_protocol import webrtc_link as link
from antiphon_protocol.process.options import LogOptions
from antiphon_studies.webrtc_client import Microphone as Sender
from antiphon_studies.webrtc_client import Peer
from antiphon_webrtc import camera, offer, peer
from antiphon_webrtc.microphone import Microphone
from tests.support.parrot import tone


async def packets(count):
    """Of a steady tone. Both counters wrap round in mid-stream."""
    sender = Sender()
    sender.unsaid, sender._began = bytearray(tone(count / 50)), 1e-9  # so that none is waited for
    numbers = [((65_530 + n) % 2**16, (960 * (n - 9)) % 2**32) for n in range(count)]
    return [
        RtpPacket(sequence_number=number, timestamp=time, payload=bytes(await sender.recv()))
        for number, time in numbers
    ]


async def heard(arrivals):
    microphone = Microphone((sound := bytearray()).extend)
    for packet in arrivals:
        await microphone.receive(packet, 0)
    at_once = len(sound)
    await asyncio.sleep(0.15)
    return np.frombuffer(sound, "<i2").astype(float), at_once // 2


async def test_packets_that_are_late_or_repeated_give_the_same_sound_and_none_waits_in_vain():
    sent, chance = await packets(50), random.Random(0)
    shaken = sorted(enumerate(sent[1:] * 2), key=lambda each: each[0] % 49 + chance.uniform(0, 4))
    (plain, at_once), (mended, _) = (
        await heard(sent),
        await heard([sent[0], *(p for _, p in shaken)]),
    )
    assert at_once == len(plain) > 23_900 and np.array_equal(plain, mended)


async def test_a_lost_or_damaged_packet_is_concealed_and_keeps_its_time():
    sent = await packets(50)
    plain, _ = await heard(sent)
    sent[30].payload = b"\xff"
    lossy, _ = await heard(sent[:20] + sent[21:])
    assert len(lossy) == len(plain)
    for lost in (20, 30):
        assert np.std(lossy[480 * lost + 240 :][:240]) > np.std(plain) / 2


async def test_sound_that_comes_far_faster_than_it_could_be_spoken_is_dropped():
    (packet,) = await packets(1)
    leaps = (
        RtpPacket(sequence_number=n, timestamp=48_000 * n, payload=packet.payload)
        for n in range(300)
    )
    sound, _ = await heard(leaps)
    assert len(sound) / 24_000 < 10 * limits.PEER_AUDIO_SPEED


def test_a_key_frame_with_too_many_pixels_or_none_makes_no_picture(monkeypatch):
    encoder = av.CodecContext.create("libvpx", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 64, 48, "yuv420p"
    frame = av.VideoFrame.from_image(Image.new("RGB", (64, 48), "red"))
    data = bytes((encoder.encode(frame) + encoder.encode(None))[0])
    assert camera._as_jpeg("vp8", data).startswith(b"\xff\xd8")
    assert camera._as_jpeg("vp8", data[:12]) is None
    monkeypatch.setattr(limits, "CLIP_PIXELS", 64 * 47)
    assert camera._as_jpeg("vp8", data) is None


async def test_with_a_stun_or_turn_server_only_a_few_public_addresses_are_kept():
    sdp = await (client := Peer()).offer()
    await client.close()
    private = [
        "127.0.0.1",
        "10.0.0.1",
        "192.168.1.1",
        "::1",
        "fd00::1",
        "224.0.0.1",
        "printer.local",
    ]
    public = [f"11.0.0.{number}" for number in range(50)]  # this is text; nothing is sent
    lines = "".join(f"a=candidate:1 1 udp 1 {host} 9 typ host\r\n" for host in private + public)
    kept = offer.screened(sdp + lines, calls_out=True).splitlines()
    assert [line.split()[4] for line in kept if "candidate" in line] == public[:8]
    assert "candidate" not in offer.screened(sdp + lines, calls_out=False)


@pytest.mark.parametrize("size", [1, 200_000])
async def test_a_flood_of_small_or_large_events_is_refused_once(size):
    reports, burst = [], limits.EVENTS_IN_A_BURST // max(1, size / limits.PEER_EVENT_BYTES)
    flooded = peer.Peer(0, link.Setup(LogOptions()), reports.append)
    for _ in range(int(2 * burst)):
        flooded._receive(bytes(size))
    *passed, last = reports
    assert burst <= len(passed) < 1.5 * burst and last.code == "rate_limit_exceeded"
    assert {type(each) for each in passed} == {link.Received}

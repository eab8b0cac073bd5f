"""Measures WebRTC: its wait beside WebSocket's, word errors on a bad network, and a call's cost."""

import argparse
import asyncio
import base64
import contextlib
import random
import statistics
import time
from collections.abc import Sequence

import psutil
from playwright.async_api import async_playwright

from antiphon_bench import speech
from antiphon_bench.own_server import OwnServer
from antiphon_bench.speech import Utterance
from antiphon_bench.words import word_errors
from antiphon_studies import people, report, solo
from antiphon_studies.browser import chromium_path
from antiphon_studies.gateway import echo_gateway
from antiphon_studies.webrtc_client import Peer, dialling

_LOSS, _JITTER_SECONDS, _BAD_NETWORKS = 0.05, 0.04, 3
_COST_SECONDS = 10
# Both calls are in one page. Each wait is from the last sample said to the first one played.
_OPEN = """async () => {
  const {connect} = await import('/sdk/index.js')
  const audioContext = new AudioContext(), calls = {}
  for (const transport of ['websocket', 'webrtc']) {
    const call = connect({transport, audioContext, settings: {max_output_tokens: 12}})
    const input = audioContext.createMediaStreamDestination()
    const silence = new ConstantSourceNode(audioContext, {offset: 0})
    silence.connect(input)
    silence.start()
    await call.startMicrophone({stream: input.stream})
    await call.ready
    calls[transport] = {call, input}
  }
  const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms))
  window.turn = async ([transport, base64]) => {
    const {call, input} = calls[transport]
    const pcm = new Int16Array(Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)).buffer)
    const buffer = new AudioBuffer({length: pcm.length, sampleRate: 24000})
    buffer.copyToChannel(Float32Array.from(pcm, (each) => each / 32768), 0)
    const source = new AudioBufferSourceNode(audioContext, {buffer})
    const start = audioContext.currentTime + 0.5, end = start + buffer.duration
    source.connect(input)
    source.start(start)
    await sleep(1000 * (end - audioContext.currentTime))
    while (call.speaker.level < 0.02 && audioContext.currentTime < end + 20) await sleep(2)
    const wait = audioContext.currentTime - end
    do await sleep(700); while (call.speaker.playing)
    return wait
  }
}"""


def run(flags: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", choices=["wait", "loss", "cost"])
    parser.add_argument("--calls", type=int, nargs="+", default=[8, 16, 24], help="for the cost")
    given, flags = parser.parse_known_args(flags)
    if given.only != "cost":
        with solo.serving(["--max-sessions=8", *flags]) as (_, own):
            if given.only != "loss":
                asyncio.run(_waits(own, people.short_recordings()))
            if given.only != "wait":
                questions = speech.recordings([str(speech.QUESTIONS)])
                asyncio.run(_losses(own, [*people.debian_recordings(), *questions]))
    if given.only in (None, "cost"):
        _costs(given.calls)


async def _waits(own: OwnServer, script: Sequence[Utterance]) -> None:
    flags = ["--autoplay-policy=no-user-gesture-required", "--disable-background-networking"]
    flags.append("--disable-features=WebRtcHideLocalIpsWithMdns")
    waits: dict[str, list[float]] = {"websocket": [], "webrtc": []}
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium_path(), args=flags)
        await (page := await browser.new_page()).goto(own.http)
        await page.evaluate(_OPEN)
        for number, said in enumerate(script):
            for transport in sorted(waits, reverse=bool(number % 2)):
                sound = base64.b64encode(said.pcm).decode()
                waits[transport].append(await page.evaluate("turn", [transport, sound]))
    for transport, each in waits.items():
        report.row(f"Wait in Chromium, by {transport}", report.spread(each))
    later = (rtc - socket for socket, rtc in zip(*waits.values(), strict=True))
    report.row("  WebRTC's is longer by, in the median turn", report.ms(statistics.median(later)))


async def _losses(own: OwnServer, script: Sequence[Utterance]) -> None:
    async def heard(seed: int | None) -> list[str]:
        hearing = {"transcription": {"language": "en"}, "turn_detection": None}
        session = {"type": "transcription", "audio": {"input": hearing}}
        async with dialling(own.http, session=session) as peer:
            if seed is not None:
                peer.spoil(_LOSS, _JITTER_SECONDS, random.Random(seed))
            return [await _transcript(peer, said) for said in script]

    said = [each.words or "" for each in script]
    clean, *bad = await asyncio.gather(*map(heard, [None, *range(_BAD_NETWORKS)]))
    usual, rates = word_errors(said, clean), [word_errors(said, each) for each in bad]
    report.row(f"Word errors in {len(' '.join(said).split())} words, by WebRTC", f"{usual:.1%}")
    shown = ", ".join(f"{rate:.1%}" for rate in rates)
    rise = 100 * (statistics.mean(rates) - usual)
    network = f"{_LOSS:.0%} loss and ±{report.ms(_JITTER_SECONDS)} of jitter"
    report.row(f"  with {network}", f"{shown}: {rise:+.1f} points")


async def _transcript(peer: Peer, said: Utterance) -> str:
    await peer.send("input_audio_buffer.clear")
    peer.microphone.unsaid += bytes(9_600) + said.pcm + bytes(19_200)
    while peer.microphone.unsaid:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    await peer.send("input_audio_buffer.commit")
    return str(
        (await peer.until("conversation.item.input_audio_transcription.completed"))["transcript"]
    )


def _costs(counts: Sequence[int]) -> None:
    """Each call sends sound and is played it back all the time, which no real call is."""
    with echo_gateway([]) as own:
        for count in counts:
            asyncio.run(_cost(own, count))


async def _cost(own: OwnServer, count: int) -> None:
    sound = b"".join(each.pcm for each in speech.recordings([str(speech.QUESTIONS)]))
    async with contextlib.AsyncExitStack() as stack:
        peers = [await stack.enter_async_context(dialling(own.http)) for _ in range(count)]
        for peer in peers:
            await peer.send("response.create")
            await peer.until("output_audio_buffer.started")
        for peer in peers:
            peer.microphone.unsaid += sound
        await asyncio.sleep(1)
        groups = [[own.process], own.process.children()]
        before, began = list(map(_cpu_seconds, groups)), time.monotonic()
        await asyncio.sleep(_COST_SECONDS)
        seconds, after = time.monotonic() - began, map(_cpu_seconds, groups)
        gateway, workers = ((b - a) / seconds / count for a, b in zip(before, after, strict=True))
        played = min(sum(at > began for at, _ in peer.levels) for peer in peers) / 50 / seconds
        memory = sum(each.memory_info().rss for each in groups[1]) / 2**20
    report.row(
        f"{count} calls: share of a core for each", f"gateway {gateway:.2%}, workers {workers:.2%}"
    )
    report.row("  so calls that a core would carry", f"{1 / (gateway + workers):.0f}")
    report.row("  least share of a call's sound that came", f"{played:.0%}")
    report.row(f"  memory of {len(groups[1])} worker(s)", f"{memory:.0f} MiB")


def _cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)

"""Measures interruptions, with and without echo, and sounds that should interrupt nothing."""

import argparse
import asyncio
import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from antiphon_bench.acoustics import Acoustics
from antiphon_bench.microphone import CLEAN
from antiphon_bench.plan import Server
from antiphon_bench.speech import Utterance, recordings
from antiphon_client.internal.files import BYTES_A_SECOND
from antiphon_studies import people, report, solo
from antiphon_studies.over_reply import Trial, over_reply

_DETECTIONS = ("server_vad", "semantic_vad")
_PARTS = ("clean", "echo", "over-echo")
_REPLIES, _INTERRUPTIONS = 50, 20
_IN_TIME = 0.4  # seconds
_LEVEL = 0.08 * 32_768  # about that of the default voice


def run(flags: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--parts", nargs="*", choices=_PARTS, default=_PARTS)
    parser.add_argument("--backchannels", help="a folder of recordings such as 'mm-hm'")
    parser.add_argument("--sounds", help="a folder of recordings with no words")
    parser.add_argument("--at-once", type=int, default=1, help="calls; more add to the times")
    given, flags = parser.parse_known_args(flags)
    speech = [_opening(each) for each in people.debian_recordings()][:_INTERRUPTIONS]
    with solo.serving(flags) as (target, _):

        def trials(
            detection: str, sounds: Sequence[Utterance | None], *, echo: bool = False
        ) -> list[Trial]:
            return asyncio.run(_trials(target, detection, sounds, given.at_once, echo=echo))

        for detection in _DETECTIONS:
            print(f"\n{detection}")
            if "clean" in given.parts:
                _report_stops("Time to stop", trials(detection, speech))
            if "over-echo" in given.parts:
                _report_stops("Time to stop, over echo", trials(detection, speech, echo=True))
        if "echo" in given.parts:
            stops = [each.stopped for each in trials("server_vad", [None] * _REPLIES, echo=True)]
            report.row("Replies that their own echo stopped", _count(stops))
        if given.backchannels:
            found = trials("semantic_vad", [*map(_levelled, recordings([given.backchannels]))])
            report.row("Backchannels that stopped a reply", _count([t.stopped for t in found]))
        if given.sounds:
            found = trials("server_vad", [*map(_levelled, recordings([given.sounds]))])
            report.row("Sounds that stopped a reply", _count([each.stopped for each in found]))
            report.row("Sounds that became words", _count([each.words for each in found]))
            lost = [t.stopped and len(t.of("response.created")) < 2 for t in found]
            report.row("Sounds after which no response came", _count(lost))


async def _trials(
    target: Server, detection: str, sounds: Sequence[Utterance | None], at_once: int, *, echo: bool
) -> list[Trial]:
    places = asyncio.Semaphore(at_once)

    async def trial(seed: int, sound: Utterance | None) -> Trial:
        chance = random.Random(seed)
        room = Acoustics(0.05 * 10 ** chance.random(), chance.randint(40, 400), -60, seed % 2 == 1)
        async with places:
            await asyncio.sleep(0.3)  # for the last call's work to end
            return await over_reply(target, detection, sound, room if echo else CLEAN, seed)

    return await asyncio.gather(*(trial(*each) for each in enumerate(sounds)))


def _opening(speech: Utterance) -> Utterance:
    """Keeps two seconds, which are more than enough to stop a reply."""
    end = round(speech.onset + 2) * BYTES_A_SECOND
    return _levelled(replace(speech, pcm=speech.pcm[:end]))


def _levelled(sound: Utterance) -> Utterance:
    samples = np.frombuffer(sound.pcm, "<i2").astype(float)
    scaled = samples * _LEVEL / samples[round(sound.onset * BYTES_A_SECOND / 2) :].std()
    return replace(sound, pcm=scaled.clip(-32_768, 32_767).astype("<i2").tobytes())


def _report_stops(label: str, trials: list[Trial]) -> None:
    # A stop that came before the speech was the echo's doing.
    times = [seconds for each in trials if (seconds := each.seconds_to_stop or 0) > 0]
    in_time = sum(seconds <= _IN_TIME for seconds in times)
    report.row(label, f"{report.spread(times)}; {in_time} of {len(trials)} within 400 ms")


def _count(outcomes: Sequence[object]) -> str:
    return f"{sum(map(bool, outcomes))} of {len(outcomes)}"

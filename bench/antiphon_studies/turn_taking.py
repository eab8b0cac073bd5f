"""Compares `semantic_vad` with `server_vad`: how soon each answers, and how often each cuts in."""

import asyncio
from typing import Any

import numpy as np

from antiphon_bench.plan import Server
from antiphon_bench.speech import QUESTIONS, Utterance, recordings, utterance
from antiphon_client import connect
from antiphon_client.internal.files import BYTES_A_SECOND, RATE
from antiphon_protocol import server_events as server
from antiphon_studies import people, plain, report, solo

_SPEAKER = "en_US-john-medium"
_HESITATION = bytes(BYTES_A_SECOND * 7 // 10)
_DETECTORS: list[dict[str, Any]] = [
    {"type": "server_vad", "silence_duration_ms": 500},
    {"type": "semantic_vad"},
]
# The pause is at the bar. Some first halves could be whole sentences, as in real speech.
_HESITANT = [
    "I was wondering if | you could help me.",
    "Could you give me, um | a recipe for soup?",
    "We need to leave before | the traffic starts.",
    "My favourite film is | the one with the shark.",
    "Please remind me to buy | some flour.",
    "How much does it cost to | fly to Lisbon?",
    "I think we should | wait until Monday.",
    "Can you find me a | cheap hotel?",
    "The meeting was long and | nobody agreed.",
    "I want to change | my delivery address.",
    "Is the museum open | on Sundays?",
    "Let me see, uh | make it three tickets.",
    "She told me that | the train was late.",
    "Send the report to | the whole team.",
    "I have been feeling | rather tired lately.",
    "Read me the news | about the election.",
    "When the kettle boils | turn off the stove.",
    "I cannot remember the name of | that restaurant.",
    "It might be better | to take the bus.",
    "Put it on my | other card.",
]


def run(flags: list[str]) -> None:
    speaker = plain.load_voice(_SPEAKER)

    def say(text: str) -> Utterance:
        return utterance(bytes(BYTES_A_SECOND // 2) + plain.speak(speaker, text), text)

    questions = recordings([str(QUESTIONS)])
    halves = [[say(half.strip()) for half in text.split("|")] for text in _HESITANT]
    long = [each for each in people.debian_recordings() if each.seconds > 2]
    hesitant = {
        "synthetic": [first.pcm + _HESITATION + _from_onset(second) for first, second in halves],
        "recorded": [_with_hesitation(each) for each in long],
    }
    with solo.serving(flags) as (target, _):
        for detector in _DETECTORS:
            print(f"\n{detector['type']}")
            heard = {"audio": {"input": {"turn_detection": detector}}}
            turns = asyncio.run(solo.converse(target, questions, heard | solo.BRIEF)).turns
            report.row("Wait after a finished question", report.ms(report.median_wait(turns)))
            stops = asyncio.run(solo.converse(target, questions[:7], heard, interrupts=True)).stops
            report.row("Time to stop on an interruption", report.spread(stops))
            for kind, clips in hesitant.items():
                cuts = sum(asyncio.run(_count_turns(target, detector, each)) > 1 for each in clips)
                report.row(f"Cut in on a 700 ms hesitation, {kind}", f"{cuts} of {len(clips)}")


def _from_onset(speech: Utterance) -> bytes:
    return speech.pcm[2 * round(speech.onset * RATE) :]


def _with_hesitation(speech: Utterance) -> bytes:
    """At the quietest 40 ms of the middle third, which is likely to be between words."""
    pcm, size = _from_onset(speech), RATE // 25
    frames = np.frombuffer(pcm, "<i2", len(pcm) // 2 // size * size).reshape(-1, size)
    third = len(frames) // 3
    at = 2 * size * (third + int(frames[third : 2 * third].std(axis=1).argmin())) + size
    return bytes(BYTES_A_SECOND // 2) + pcm[:at] + _HESITATION + pcm[at:]


async def _count_turns(target: Server, detector: dict[str, Any], pcm: bytes) -> int:
    """Turns are found on the audio's own clock, so it need not be sent at real time."""
    async with connect(target.url, api_key=target.api_key, resume=False) as session:
        await session.update(
            audio={"input": {"turn_detection": detector | {"create_response": False}}}
        )
        await session.append_audio(pcm)
        await session.commit()
        await session.update()
        turns = updates = 0
        while updates < 2:
            event = await session.receive()
            turns += isinstance(event, server.SpeechStarted)
            updates += isinstance(event, server.SessionUpdated)
        return turns

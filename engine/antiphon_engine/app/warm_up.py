"""Runs one throwaway turn through every loop, by the clients' path, and checks each result."""

import asyncio
import math
import time

import numpy as np
from PIL import Image

from antiphon_engine.interfaces import HEARING_RATE, VAD_WINDOW, Diffuser, Models, Talker, Voice
from antiphon_engine.listen.segmenter import SURE_SCORE
from antiphon_engine.media.pcm import Resampler, to_bytes
from antiphon_engine.media.pictures import encoded
from antiphon_engine.scheduling.scheduler import JobControl, Scheduler, SessionLock
from antiphon_engine.session.session import Session
from antiphon_engine.util import Floats
from antiphon_protocol import link
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import CommandError, ErrorCode
from antiphon_protocol.sampling import Sampling

_Reports = asyncio.Queue[link.SessionReport]
_ID = "warm-up"
_GREETING = (link.ContextMessage("user", ("Say hello.",)),)


async def warm_up(models: Models, scheduler: Scheduler, frames: int = 1) -> None:
    reports: _Reports = asyncio.Queue()

    async def run(job: link.Generate | link.RunGate, part: str) -> list[link.SessionReport]:
        told, ended = await _run_job(session, reports, job)
        if ended.outcome != "done":
            raise CommandError(f"The {part} loaded, but does not run. {ended.message}")
        return told

    for voice in reversed(models.voices.all):
        samples = await _question(voice)

    session = Session(_ID, models, scheduler, reports.put_nowait)
    try:
        frame = encoded(Image.radial_gradient("L").resize((640, 480)), "JPEG", 75)
        shown = [f"frame-{number}" for number in range(frames if models.sees else 0)]
        for name in shown:  # as if resent, or all but the first would be dropped as unchanged
            session.handle(link.Show(_ID, name, "frame", data=frame, is_resent=True))
        # A talker may stop too soon for a turn.
        speech = to_bytes(samples).ljust(2 * voice.rate, b"\0")
        session.handle(link.Audio(_ID, AudioFormat(rate=voice.rate), data=speech))
        session.handle(link.Commit(_ID))
        while not (isinstance(heard := await reports.get(), link.Transcript) and heard.final):
            pass
        if heard.failure:
            raise CommandError("The speech recogniser loaded, but does not run; see the log above.")
        if not heard.text and _is_clear_speech(samples, voice, models):
            raise CommandError("The speech recogniser loaded, but hears no words in clear speech.")

        await _warm_turn_models(models)
        words = link.SoundRef(heard.sound, heard.text) if heard.sound else heard.text
        context = (link.ContextMessage("user", (*map(link.PictureRef, shown[-1:]), words)),)
        if models.vision:  # each is tried alone, since a look costs the chat model long prompts
            look = link.Request(context, 2, None, by_vision_model=True)
            await run(link.Generate(_ID, 3, look), "vision model")
            context = (link.ContextMessage("user", (words,)),)
        request = link.Request(context, 8, link.Speech(AudioFormat("audio/pcmu")))
        told = await run(link.Generate(_ID, 0, request), "model")
        # A model that is trained as a gate may rightly keep silent.
        if not _is_answer(told) and not (models.gate and models.gate.info.trained):
            told = await run(link.Generate(_ID, 1, link.Request(_GREETING, 8, None)), "model")
            if not _is_answer(told):
                raise CommandError("The model loaded, but its replies are empty.")

        if models.gate and shown:
            asked = (link.Question("Is it raining?"),)
            watch = link.GateRequest("Watch for rain.", asked, "default", False, 1.0, 8)
            seen = tuple(link.GateFrame(name, at) for at, name in enumerate(shown))
            told = await run(link.RunGate(_ID, 2, watch, seen, len(seen)), "gate")
            verdicts = [each for each in told if isinstance(each, link.GateScores)]
            scores = [score for each in verdicts for row in each.scores for score in row]
            if not (scores and all(map(math.isfinite, scores))):
                raise CommandError("The gate loaded, but its score for a frame is not a number.")
    finally:
        await session.close()


async def _warm_turn_models(models: Models) -> None:
    control, chances = JobControl(SessionLock(), time.monotonic()), []
    try:
        if by_sound := models.turn_model:
            chances.append(await by_sound.chance_of_end(np.zeros(1, np.float32), control))
        if by_words := models.turn_text_model:
            chances.append(await by_words.open().chance_of_end("", "Hello.", control))
    except Exception as error:
        raise CommandError(f"A turn model loaded, but does not run: {error}") from error
    if not all(0 <= chance <= 1 for chance in chances):
        raise CommandError("A turn model loaded, but its answer is not a chance from 0 to 1.")


async def _run_job(
    session: Session, reports: _Reports, job: link.SessionCommand
) -> tuple[list[link.SessionReport], link.Ended]:
    session.handle(job)
    told = []
    while not isinstance(report := await reports.get(), link.Ended):
        told.append(report)
    return [*told, report], report


async def _question(voice: Voice) -> Floats:
    control = JobControl(SessionLock(), time.monotonic())
    sounds = voice.speak("What do you see in this picture?", 1.0, control)
    samples = np.concatenate([np.zeros(0, np.float32), *[each.samples async for each in sounds]])
    # A talker draws its sounds at random, and may draw the end first.
    may_be_silent = isinstance(voice, Talker) and not len(samples)
    if not (may_be_silent or (samples.any() and np.isfinite(samples).all())):
        raise CommandError("A voice loaded, but makes no sound.")
    return samples


def _is_clear_speech(samples: Floats, voice: Voice, models: Models) -> bool:
    """Returns whether the voice detector is sure of half a second of English in the samples."""
    score, heard = models.detector.open(), Resampler(voice.rate, HEARING_RATE).convert(samples)
    windows = heard[: len(heard) - len(heard) % VAD_WINDOW].reshape(-1, VAD_WINDOW)
    sure = sum(score(window) >= SURE_SCORE for window in windows)
    return voice.language in ("en", "") and sure * VAD_WINDOW >= HEARING_RATE / 2


def _is_answer(reports: list[link.SessionReport]) -> bool:
    """Returns whether a reply had words, or ran out of tokens, as one that reasons will."""
    return any(
        each.cut_short if isinstance(each, link.Ended) else isinstance(each, link.Words)
        for each in reports
    )


async def warm_up_drawing(diffuser: Diffuser, scheduler: Scheduler) -> None:
    """Draws a small picture in two steps, since a whole picture may take minutes."""
    reports: _Reports = asyncio.Queue()
    session = Session(_ID, None, scheduler, reports.put_nowait, diffuser)
    sampling = Sampling(width=256, height=256, num_inference_steps=2)
    try:
        _, ended = await _run_job(session, reports, link.Draw(_ID, 0, "a picture", sampling))
    finally:
        await session.close()
    # A pipeline may refuse these settings and still serve its own.
    if ended.code is ErrorCode.ENGINE_ERROR:
        raise CommandError(f"The diffusion model loaded, but does not run. {ended.message}")

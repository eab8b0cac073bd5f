"""One throwaway turn through every loop, by the path that clients use."""

import asyncio
import io
import time
from typing import TypeVar

from PIL import Image

from antiphon_engine.models import Diffuser, Models
from antiphon_engine.scheduler import Scheduler
from antiphon_engine.session import Session
from antiphon_engine.sound_formats import to_bytes
from antiphon_engine.tickets import SessionLock, Ticket
from antiphon_protocol import link
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import CommandError, ErrorCode
from antiphon_protocol.sampling import Sampling

_Report = TypeVar("_Report")
_ID = "warm-up"


async def warm_up(models: Models, scheduler: Scheduler) -> None:
    reports: asyncio.Queue[link.SessionReport] = asyncio.Queue()

    async def next_report(kind: type[_Report]) -> _Report:
        while not isinstance(report := await reports.get(), kind):
            pass
        return report

    async def run(job: link.Generate | link.Judge, part: str) -> None:
        session.handle(job)
        if (ended := await next_report(link.Ended)).outcome != "done":
            raise CommandError(f"The {part} loaded, but does not run. {ended.message}")

    ticket = Ticket(SessionLock(), time.monotonic())
    for voice in reversed(models.voices.all):
        sounds = voice.speak("What do you see in this picture?", 1.0, ticket)
        speech = b"".join([to_bytes(sound.samples) async for sound in sounds])

    session = Session(_ID, models, scheduler, reports.put_nowait)
    try:
        if models.language.sees:
            session.handle(link.Show(_ID, "frame", "frame", data=_frame()))
        speech = speech.ljust(2 * voice.rate, b"\0")  # a talker may stop too soon for a turn
        session.handle(link.Audio(_ID, AudioFormat(rate=voice.rate), data=speech))
        session.handle(link.Commit(_ID))
        while not (heard := await next_report(link.Transcript)).final:
            pass
        if heard.failure:
            raise CommandError("The speech recogniser loaded, but does not run; see the log above.")
        words = link.SoundRef(heard.sound, heard.text) if heard.sound else heard.text
        context = (link.Message("user", (link.PictureRef("frame"), words)),)
        request = link.Request(context, 8, link.Speech(AudioFormat("audio/pcmu")))
        await run(link.Generate(_ID, 0, request), "model")
        if models.gate:
            brief = link.Brief(
                "Watch for rain.", link.Question("Is it raining?"), "default", False, 1.0, 8
            )
            await run(link.Judge(_ID, 1, brief, (link.Moment("frame", 0),)), "gate")
    finally:
        await session.close()


async def warm_up_drawing(diffuser: Diffuser, scheduler: Scheduler) -> None:
    """Small and short, since a whole picture may take minutes."""
    reports: asyncio.Queue[link.SessionReport] = asyncio.Queue()
    session = Session(_ID, None, scheduler, reports.put_nowait, diffuser)
    sampling = Sampling(width=256, height=256, num_inference_steps=2)
    try:
        session.handle(link.Draw(_ID, 0, "a picture", sampling))
        while not isinstance(ended := await reports.get(), link.Ended):
            pass
    finally:
        await session.close()
    # A pipeline may refuse these settings and still serve its own.
    if ended.code is ErrorCode.ENGINE_ERROR:
        raise CommandError(f"The diffusion model loaded, but does not run. {ended.message}")


def _frame() -> bytes:
    file = io.BytesIO()
    Image.radial_gradient("L").resize((640, 480)).save(file, "JPEG")
    return file.getvalue()

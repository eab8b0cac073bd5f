"""Runs `antiphon talk --draw`, which saves a video that is steered by what is said."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator
from typing import BinaryIO

from antiphon_client._async import AsyncSession, connect
from antiphon_client._connection import ConnectionFailed
from antiphon_client._devices import microphone
from antiphon_client._display import Display
from antiphon_client._options import TalkOptions
from antiphon_client.internal.files import read_audio
from antiphon_client.internal.pacing import spoken, until_first
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import CommandError, ErrorCode

_LAST_WORDS_SECONDS = 5.0


async def draw(options: TalkOptions) -> None:
    if options.text is not None and not options.text.strip():
        raise CommandError("--text is blank.")
    recording = read_audio(options.audio) if options.audio else None
    try:
        async with connect(options.url, api_key=options.api_key) as session:
            with contextlib.ExitStack() as files:
                await _Drawing(options, session, files).run(recording)
    except ConnectionFailed as error:
        raise CommandError(str(error)) from None
    except OSError as error:
        raise CommandError(f"Cannot write {options.save_video}: {error.strerror}.") from None


class _Drawing:
    def __init__(
        self, options: TalkOptions, session: AsyncSession, files: contextlib.ExitStack
    ) -> None:
        self._options, self._session, self._files = options, session, files
        self._display = Display(stderr=options.save_video == "-")
        self._file: BinaryIO | None = None
        self._unfinished: set[str | None] = set()  # turns and steers
        self._fences = 0  # session.updated events still to come
        self._changed = asyncio.Condition()

    async def run(self, recording: bytes | None) -> None:
        options, session = self._options, self._session
        is_live = recording is None and options.text is None and options.chunks is None
        listens = is_live or recording is not None
        if listens:
            vad = {"silence_duration_ms": options.silence_ms, "create_response": False}
            heard = {"transcription": {"model": "whisper-1"}, "turn_detection": vad}
            await self._fence(audio={"input": heard})
        steers = listens or options.text is not None
        await session.start_video(
            options.draw or "", max_chunks=options.chunks, follow_speech=listens, realtime=steers
        )
        try:
            await until_first(self._save(), self._steer(recording, is_live=is_live))
        except asyncio.CancelledError:  # Ctrl-C
            await session.stop_video()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._save(), _LAST_WORDS_SECONDS)
            raise

    async def _steer(self, recording: bytes | None, *, is_live: bool) -> None:
        options, session = self._options, self._session
        if is_live:
            self._display.note("Say what to show next. Ctrl-C ends the video.")
            await self._stream(microphone())
        if options.text is not None:
            await session.steer(options.text)
        if recording is not None:
            await self._stream(spoken(recording, options.silence_ms + 200))
        if options.chunks is None:
            await self._fence()
            async with self._changed:
                await self._changed.wait_for(
                    lambda: self._file and not (self._fences or self._unfinished)
                )
            await session.stop_video()
        await asyncio.Future()  # the server says when the video is over

    async def _fence(self, **settings: object) -> None:
        self._fences += 1
        await self._session.update(**settings)

    async def _stream(self, pieces: AsyncIterator[bytes]) -> None:
        async for piece in pieces:
            await self._session.append_audio(piece)

    async def _save(self) -> None:
        async for event in self._session:
            match event:
                case server.Error() if event.error.code == ErrorCode.STEER_FAILED:
                    self._display.note("The video ended before it could be steered.")
                case server.Error():
                    raise CommandError(event.error.message)
                case server.SessionUpdated():
                    self._fences -= 1
                case server.AudioCommitted():
                    self._unfinished.add(event.item_id)
                case server.TranscriptionCompleted(transcript="") | server.TranscriptionFailed():
                    self._unfinished.discard(event.item_id)
                case server.OutputVideoSteerQueued():
                    self._unfinished.add(event.event_id)
                    self._display.user(event.prompt)
                case server.OutputVideoChunk():
                    self._write(event.video)
                    self._unfinished -= {*event.completed_event_ids, *event.superseded_event_ids}
                case server.OutputVideoDone():
                    self._display.note(f"({event.chunks} chunks in {self._options.save_video})")
                    return
            async with self._changed:
                self._changed.notify_all()
        raise CommandError("The server ended the session.")

    def _write(self, data: bytes) -> None:
        if self._file is None:  # only now, so that a refusal leaves an existing file alone
            path = self._options.save_video
            self._file = (
                sys.stdout.buffer if path == "-" else self._files.enter_context(open(path, "wb"))  # noqa: SIM115
            )
        self._file.write(data)
        self._file.flush()

"""Runs `antiphon talk`, a conversation from the terminal."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from antiphon_client._async import AsyncSession, connect
from antiphon_client._connection import ConnectionFailed
from antiphon_client._devices import Speaker, microphone, open_speaker
from antiphon_client._display import Display
from antiphon_client._options import TalkOptions
from antiphon_client.internal.files import BYTES_A_SECOND, audio_writer, read_audio, read_frames
from antiphon_client.internal.pacing import paced, spoken, until_first
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import CommandError
from antiphon_protocol.items import McpCall

_FRAMES_WITH_TEXT = 3


async def talk(options: TalkOptions) -> None:
    recording = read_audio(options.audio) if options.audio else None
    frames = read_frames(options.video) if options.video else []
    display = Display()
    with contextlib.ExitStack() as stack:
        speaker = None if options.out else open_speaker()
        if speaker:
            stack.callback(speaker.close)
        elif not options.out:
            display.note("There is no speaker; --out FILE saves the answers.")
        try:
            async with connect(options.url, api_key=options.api_key) as session:
                # Only now, so that a failed connection leaves an existing file alone.
                save = stack.enter_context(audio_writer(options.out)) if options.out else None
                stack.callback(display.clear_caption)
                call = _Call(options, session, display, speaker, save)
                await until_first(call.listen(), call.speak(recording, frames))
        except ConnectionFailed as error:
            raise CommandError(str(error)) from None


class _Call:
    def __init__(
        self,
        options: TalkOptions,
        session: AsyncSession,
        display: Display,
        speaker: Speaker | None,
        save: Callable[[bytes], None] | None,
    ) -> None:
        self._options, self._session, self._display = options, session, display
        self._speaker, self._save = speaker, save
        self._updated, self._idle = asyncio.Event(), asyncio.Event()
        self._pending = 0  # transcripts and responses under way
        self._answered = self._awaits_follow_up = False
        # When the input's first sample would have been, had none been late.
        self._stream_start = 0.0
        self._asked_at = 0.0
        self._wait: float | None = None
        self._item_id, self._item_bytes = "", 0

    async def speak(self, recording: bytes | None, frames: list[bytes]) -> None:
        options, session = self._options, self._session
        vad = {"type": "server_vad", "silence_duration_ms": options.silence_ms}
        heard = {"transcription": {"model": "whisper-1"}, "turn_detection": vad}
        prompt = {"id": options.agent} if options.agent else None
        audio = {"input": heard, "output": {"voice": options.voice}}
        await self._round_trip(prompt=prompt, instructions=options.instructions, audio=audio)
        if options.text is not None:
            self._display.user(options.text)
            spread = frames[:: -max(1, len(frames) // _FRAMES_WITH_TEXT)][:_FRAMES_WITH_TEXT][::-1]
            await session.add_text(options.text, images=spread if recording is None else [])
        if recording is not None:
            pieces = spoken(recording, options.silence_ms + 200)
            await until_first(self._stream(pieces), self._show(frames))
        elif options.text is None:
            self._display.note("Listening. Ctrl-C ends the call.")
            await until_first(self._stream(microphone()), self._show(frames))
        await self._finish()
        if not self._answered and recording is not None:
            self._display.note("No speech was heard.")
        if not self._answered and options.text is not None:
            self._asked_at = time.monotonic()
            await session.respond()
            await self._finish()
        await asyncio.sleep(self._speaker.seconds_left + 0.1 if self._speaker else 0)

    async def _finish(self) -> None:
        await self._round_trip()
        while self._pending:
            self._idle.clear()
            await self._idle.wait()
            await self._round_trip()  # a transcript may have started a response

    async def listen(self) -> None:
        async for event in self._session:
            match event:
                case server.Error():
                    raise CommandError(event.error.message)
                case server.SessionUpdated():
                    self._updated.set()
                case server.SpeechStarted() if self._speaker and (unplayed := self._speaker.stop()):
                    heard_ms = max(0, self._item_bytes - unplayed) * 1000 // BYTES_A_SECOND
                    await self._session.truncate(self._item_id, heard_ms)
                case server.SpeechStopped():
                    speech_ms = event.audio_end_ms - self._options.silence_ms
                    self._asked_at = self._stream_start + speech_ms / 1000
                case server.ResponseCreated() if self._awaits_follow_up:
                    self._awaits_follow_up = False
                case server.AudioCommitted() | server.ResponseCreated():
                    self._pending += 1
                case server.TranscriptionDelta():
                    self._display.caption(event.delta)
                case server.TranscriptionCompleted():
                    if event.transcript:
                        self._display.user(event.transcript)
                    self._settled()
                case server.TranscriptionFailed():
                    self._settled()
                case server.TranscriptDelta():
                    self._display.reply(event.delta)
                case server.AudioDelta():
                    self._play(event)
                case server.ResponseDone():
                    self._response_done(event)
                case server.SessionClosed():  # by the agent, or by a back end
                    self._display.note("The call has been ended.")
                    return
        raise CommandError("The server ended the session.")

    def _play(self, event: server.AudioDelta) -> None:
        if event.item_id != self._item_id:
            self._item_id, self._item_bytes = event.item_id, 0
            self._wait = time.monotonic() - self._asked_at
        self._item_bytes += len(event.delta)
        if self._speaker:
            self._speaker.play(event.delta)
        if self._save:
            self._save(event.delta)

    def _response_done(self, event: server.ResponseDone) -> None:
        status, details = event.response.status, event.response.status_details or {}
        if status == "failed":
            self._display.note("The response failed.")
            raise CommandError(details["error"]["message"])
        if any(isinstance(item, McpCall) for item in event.response.output):
            self._awaits_follow_up = True  # only an agent has such tools here, and it answers next
            return
        is_greeting = "antiphon_agent" in (event.response.metadata or {})
        self._wait = None if is_greeting else self._wait
        notes = ["greeting"] * is_greeting
        notes += [] if self._wait is None else [f"waited {self._wait * 1000:.0f} ms"]
        notes += {"cancelled": ["interrupted"], "incomplete": ["cut short"]}.get(status, [])
        self._display.note(f"({', '.join(notes) or 'no answer'})")
        self._wait, self._answered = None, self._answered or not is_greeting
        self._settled()

    def _settled(self) -> None:
        self._pending -= 1
        if not self._pending:
            self._idle.set()

    async def _round_trip(self, **settings: Any) -> None:
        """The server answers this after everything sent before it."""
        self._updated.clear()
        await self._session.update(**{k: v for k, v in settings.items() if v is not None})
        await self._updated.wait()

    async def _stream(self, pieces: AsyncIterator[bytes]) -> None:
        sent = 0
        async for piece in pieces:
            sent += len(piece)
            self._stream_start = time.monotonic() - sent / BYTES_A_SECOND
            muted = self._options.loudspeaker and self._speaker and self._speaker.seconds_left
            await self._session.append_audio(bytes(len(piece)) if muted else piece)

    async def _show(self, frames: list[bytes]) -> None:
        async for frame in paced(frames, 1.0):
            await self._session.append_frame(frame)
        await asyncio.Future()  # the sound decides when the call ends

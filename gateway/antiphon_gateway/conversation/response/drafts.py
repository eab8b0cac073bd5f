"""Hides a reply's wait: it has the prompt read ahead, and drafts the reply at a pause.

A draft is an ordinary job, started at a pause, whose output is held. When a response is due, it
takes over the draft only if it would have asked the engine for exactly the same thing.
"""

from antiphon_gateway.conversation.input.media import Media
from antiphon_gateway.conversation.input.turns import Turns
from antiphon_gateway.conversation.response.active import GenerationJob
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state.engine_requests import (
    cannot_fit,
    context_of,
    unfinished,
)
from antiphon_gateway.conversation.state.history import History
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_protocol import link
from antiphon_protocol.session import Session

# To build a context takes time in step with its items. With more than a few it is built less often,
# so that a client which sends a long history does not have that done for each item.
_FEW_ITEMS, _REST_SECONDS_AN_ITEM = 100, 1e-4


class Readahead:
    """Has the engine read the next prompt, with the newest frame, before anyone waits for it."""

    def __init__(self, out: Outbox, history: History, media: Media) -> None:
        self._out, self._history, self._media = out, history, media
        self.job: int | None = None
        self._read: tuple[link.Context, link.Toolbox | None] | None = None
        self.forget_frames()

    def forget_frames(self) -> None:
        self._encoded: str | None = None
        self._encoding: str | None = None
        self._at_onset: str | None = None

    @property
    def frames(self) -> list[str | None]:
        return [self._encoded, self._encoding]

    def advance(self, settings: Session, model_tokens: int | None, words: str | None) -> None:
        """Starts on whatever is new. `words` are those of a user who is speaking."""
        if self.job is not None:
            return  # or a camera faster than the vision tower would never get a frame through
        # A watch has the vision tower busy, and a turn may be an hour away.
        frame = None if self._media.is_watched and words is None else self._media.newest_frame
        entries = self._history.live
        if words is not None:
            entries = [*entries, self._history.unsaid(words)]
        summary = self._history.window.summary
        context = unfinished(context_of(settings.instructions, summary, entries, frame))
        wanted = context, engine_requests.toolbox(settings)
        if wanted != self._read and not cannot_fit(context, model_tokens):
            self._read, self._encoding = wanted, frame
            self.job = self._out.start_job(self._ended, link.Prefill, *wanted)

    def _ended(self, report: link.JobEvent, now: float) -> None:
        self.job = None
        if isinstance(report, link.Ended) and report.outcome == "done":
            self._encoded = self._encoding

    def stop(self) -> None:
        """Stops reading, since another job is about to use the cache, or the engine has gone."""
        self._out.cancel(self.job)
        self.job = self._read = None

    def speech_began(self) -> None:
        self._at_onset = self._media.last_sent_frame
        if self._encoding != self._at_onset:
            self.stop()

    def frame_for_turn(self) -> str | None:
        """Returns the frame that costs the least wait, of those no older than the speech."""
        shown = self._history.shown
        for frame in self.frames:
            if frame and frame >= (self._at_onset or "") and frame not in shown:
                return frame
        return self._media.newest_frame


class Drafts:
    def __init__(self, out: Outbox, history: History, media: Media, turns: Turns) -> None:
        self._out, self._history, self._turns = out, history, turns
        self._readahead = Readahead(out, history, media)
        self._draft: GenerationJob | None = None
        self._rests_until = 0.0
        self.due: float | None = None  # when to call `prepare` again

    @property
    def frames(self) -> list[str | None]:
        return [*self._readahead.frames, self._draft.frame if self._draft else None]

    def frame_for_turn(self) -> str | None:
        # Frames that arrive during a draft join the next turn.
        return self._draft.frame if self._draft else self._readahead.frame_for_turn()

    @property
    def has_draft(self) -> bool:
        return self._draft is not None

    def prepare(self, settings: Session, model_tokens: int | None, now: float) -> None:
        """Starts a draft at a pause, or else reads ahead, while no response is under way."""
        pause, vad = self._turns.pause, settings.audio.input.turn_detection
        drafts = bool(pause and pause.text and (vad is None or vad.create_response))
        if now < self._rests_until and drafts == self.has_draft:
            self.due = self._rests_until
            return
        self._rests_until = now + (len(self._history.live) - _FEW_ITEMS) * _REST_SECONDS_AN_ITEM
        if pause and drafts:
            silence_ms = engine_requests.listening(settings).silence_ms or 0
            due_ms = min(max(0, silence_ms - pause.quiet_ms - pause.transcribe_ms), 500)
            frame = self.frame_for_turn()
            request = self._request(settings, pause, frame)
            if not cannot_fit(request.context, model_tokens):
                self._draft = self._job(request, frame, due_ms)
        elif not self._awaits_create(settings):
            self.drop()
            self._readahead.advance(settings, model_tokens, self._turns.words_so_far)

    def take(self, request: link.Request, frame: str | None) -> GenerationJob:
        """Returns the draft if it fits, or else a new job."""
        job, self._draft = self._job(request, frame, None), None
        return job

    def speech_began(self) -> None:
        self._readahead.speech_began()

    def forget_frames(self) -> None:
        self._readahead.forget_frames()
        self.drop()

    def engine_lost(self) -> None:
        self.forget_frames()
        self._readahead.stop()

    def drop(self) -> None:
        if self._draft:
            self._out.cancel(self._draft.id)
        self._draft = None

    def _awaits_create(self, settings: Session) -> bool:
        """Says whether the drafted turn has been committed, and awaits its `response.create`."""
        draft = self._draft
        return draft is not None and draft.request == self._request(settings, None, draft.frame)

    def _request(
        self, settings: Session, pause: link.Transcript | None, frame: str | None
    ) -> link.Request:
        turn = [self._history.unsaid(pause.text, pause.sound)] if pause else []
        entries = [*self._history.live, *turn]
        context = context_of(settings.instructions, self._history.window.summary, entries, frame)
        language = (pause.language if pause else None) or self._turns.language
        return engine_requests.request(settings, context, language)

    def _job(self, request: link.Request, frame: str | None, due_ms: int | None) -> GenerationJob:
        """Returns a job for the request. Only a draft has a `due_ms`."""
        if self._draft and self._draft.request == request:
            return self._draft
        self.drop()
        self._readahead.stop()
        held: list[tuple[link.JobEvent, float]] = []
        job = self._out.start_job(
            lambda *each: held.append(each), link.Generate, request, due_ms or 0
        )
        return GenerationJob(job, request, frame, due_ms is not None, held)

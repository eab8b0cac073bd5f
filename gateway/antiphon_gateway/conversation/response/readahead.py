"""Has the engine read the next prompt, with the newest frame, before anyone waits for it."""

from antiphon_gateway.conversation.input.media import Media
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state.context import cannot_fit, context_of, unfinished, unsaid
from antiphon_gateway.conversation.state.history import History
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_protocol import link
from antiphon_protocol.session import Session


class Readahead:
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

    def advance(self, settings: Session, model_tokens: int | None, *, speaking: bool) -> None:
        if self.job is not None:
            return  # or a camera faster than the vision tower would never get a frame through
        # A watch has the vision tower busy, and a turn may be an hour away.
        frame = None if settings.watch and not speaking else self._media.newest_frame
        entries = [*self._history.live, unsaid("")] if speaking else self._history.live
        summary = self._history.window.summary
        context = unfinished(context_of(settings.instructions, summary, entries, frame))
        wanted = context, engine_requests.toolbox(settings)
        if wanted != self._read and not cannot_fit(context, model_tokens):
            self.job, self._read, self._encoding = self._out.new_job(), wanted, frame
            self._out.command(link.Prefill(self._out.session, self.job, *wanted))

    def ended(self, report: link.Ended) -> None:
        self.job = None
        if report.outcome == "done":
            self._encoded = self._encoding

    def stop(self) -> None:
        """Another job is about to use the cache, or the engine has gone."""
        if self.job is not None:
            self._out.cancel(self.job)
        self.job = self._read = None

    def speech_began(self) -> None:
        self._at_onset = self._media.last_sent_frame
        if self._encoding != self._at_onset:
            self.stop()

    def frame_for_turn(self) -> str | None:
        """The frame that costs the least wait, of those no older than the start of the speech."""
        shown = self._history.shown
        for frame in self.frames:
            if frame and frame >= (self._at_onset or "") and frame not in shown:
                return frame
        return self._media.newest_frame

"""Emits one response as the client sees it, from `response.created` to `response.done`."""

from functools import partial
from typing import Any

import msgspec

from antiphon_gateway.conversation.state.history import Entry, History
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_gateway.conversation.state.playback import Playback
from antiphon_gateway.conversation.state.settings import voice_of
from antiphon_protocol import items, link
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode
from antiphon_protocol.ids import new_id
from antiphon_protocol.session import Session

_CLIENTS_FAULTS = (
    ErrorCode.CONTEXT_TOO_LONG,
    ErrorCode.INVALID_TOOL_CHOICE,
    ErrorCode.INVALID_TOOL_SCHEMA,
)


class ResponseEvents:
    """A message, calls, or a message and then calls. With no `history` it is out of band."""

    def __init__(
        self,
        out: Outbox,
        history: History | None,
        settings: Session,
        metadata: dict[str, str] | None = None,
    ) -> None:
        self._out, self._history, self.settings = out, history, settings
        self.id = new_id("resp")
        self.prompt = link.Prompted(out.session, 0, 0, 0, 0, 0)
        self.tokens = 0
        self.frame: str | None = None  # shown just before it
        self.notes: tuple[link.Note, ...] = ()  # and what the model was told of it
        self.has_sound = self.unprompted = False
        self.is_whole = False  # all its words were written
        # Items that the client adds meanwhile come after it, since it has not seen them.
        self.follows = list(history.entries) if history else []
        self._message: Entry | None = None  # while it is open
        self._text = ""
        self._output: list[items.Item] = []
        self._response = items.Response(
            id=self.id,
            conversation_id=f"conv_{settings.id[-22:]}" if history else None,
            output_modalities=settings.output_modalities,
            max_output_tokens=settings.max_output_tokens,
            audio={"output": {"format": settings.audio.output.format, "voice": voice_of(settings)}},
            metadata=metadata,
        )
        out.emit(server.ResponseCreated(self._response))

    @property
    def first_item_id(self) -> str:
        return f"item_{self.id}"  # duplex clients work it out like this

    @property
    def text(self) -> str:
        return self._text

    @property
    def entries(self) -> list[Entry]:
        """Gives the items of its output that have ended."""
        return [entry for entry in self.follows if self._is_own(entry)]

    @property
    def was_heard(self) -> bool:
        return any(entry.text or entry.use for entry in self.entries)

    def add_words(self, words: link.Words) -> None:
        entry = self._message or self._open_message()
        self._text += words.text
        self.tokens = words.tokens
        if entry.playback:
            entry.playback.add_words(words.text, words.duration_ms)
            entry.set_content(items.OutputAudio(self._text))
            self._out.emit(server.TranscriptDelta(delta=words.text, **self._where(entry)))
        else:
            entry.set_content(items.OutputText(self._text))
            self._out.emit(server.TextDelta(delta=words.text, **self._where(entry)))

    def add_sound(self, data: bytes, now: float) -> None:
        assert self._message and self._message.playback
        if (playback := self._message.playback).is_growing and now > playback.runs_dry:
            self._out.measure("stall", now - playback.runs_dry)
        self.has_sound = True
        format, follows = self.settings.audio.output.format, now < playback.runs_dry
        if self.settings.audio.input.turn_detection:  # the microphone is open, and may hear it
            session = self._out.session
            self._out.command(link.Playing(session, format=format, follows=follows, data=data))
        playback.add_sound(format.seconds(len(data)) * 1000, now)
        self._out.emit(server.AudioDelta(delta=data, **self._where(self._message)))

    def add_call(self, call: link.Called) -> None:
        """Sends a call whole, since clients run one whatever its status."""
        self._close_message(whole=True)
        call_id = new_id("call")
        item = items.FunctionCall(name=call.name, arguments="", call_id=call_id)
        entry = self._open(item, use=link.ToolUse(call_id, call.name, call.arguments, None))
        where: dict[str, Any] = {**self._where(entry), "call_id": call_id}
        self._out.emit(
            server.ArgumentsDelta(delta=call.arguments, **where),
            server.ArgumentsDone(name=call.name, arguments=call.arguments, **where),
        )
        item.arguments, item.status = call.arguments, "completed"
        self._close(entry)

    def add_mcp_call(self, call: link.Called, item: items.McpCall) -> tuple[Entry, int]:
        """Returns the call's entry, which is left open, and its place in the output."""
        self._close_message(whole=True)
        entry = self._open(item, use=link.ToolUse(new_id("call"), call.name, call.arguments, None))
        where, item.arguments = self._where(entry), call.arguments
        self._out.emit(
            server.McpArgumentsDelta(delta=call.arguments, **where),
            server.McpArgumentsDone(arguments=call.arguments, **where),
        )
        self._output.append(entry.snapshot())
        return entry, where["output_index"]

    def complete(self, *, cut_short: bool) -> None:
        if not (self._output or self._message or cut_short):
            self._open_message()
        self._close_message(whole=True, cut_short=cut_short)
        self.is_whole = True
        if cut_short:
            self._end("incomplete", {"reason": "max_output_tokens"})
        else:
            self._end("completed", None)

    def cancel(self, reason: str, now: float) -> None:
        if self._message:
            self._message.cancelled = True
            if self._message.playback:
                self._message.playback.interrupt(now)
        self._end("cancelled", {"reason": reason})

    def fail(self, code: ErrorCode, message: str) -> None:
        kind = "invalid_request_error" if code in _CLIENTS_FAULTS else "server_error"
        self._end("failed", {"error": {"type": kind, "code": code, "message": message}})

    def _is_own(self, entry: Entry) -> bool:
        return any(item.id == entry.id for item in self._output)

    def _where(self, entry: Entry) -> dict[str, Any]:
        return {"response_id": self.id, "item_id": entry.id, "output_index": len(self._output)}

    def _open(self, item: items.Item, **more: Any) -> Entry:
        item.status = "in_progress"
        if self._output:
            entry = Entry(new_id("item"), item, **more)
        else:
            entry = Entry(
                self.first_item_id,
                item,
                frame=self.frame,
                notes=self.notes,
                unprompted=self.unprompted,
                **more,
            )
        self._out.emit(server.OutputItemAdded(self.id, entry.snapshot(), len(self._output)))
        if history := self._history:
            history.add(entry, history.place_after(self.follows))
            self._out.emit(server.ItemAdded(entry.snapshot(), history.previous_id(entry)))
        self.follows.append(entry)
        return entry

    def _close(self, entry: Entry) -> None:
        sent = msgspec.structs.replace(entry.item, id=entry.id)  # all that was sent, heard or not
        if self._history and entry in self._history:
            self._out.emit(server.ItemDone(sent, self._history.previous_id(entry)))
        self._out.emit(server.OutputItemDone(self.id, sent, len(self._output)))
        self._output.append(sent)

    def _open_message(self) -> Entry:
        playback = None
        if "audio" in self.settings.output_modalities:
            queued = self._history.playbacks if self._history else []
            on_cut = partial(self._out.command, link.PlayingStopped(self._out.session))
            playback = Playback(max((each.runs_dry for each in queued), default=0.0), on_cut)
            if self.settings.extras.get("playback_commit_policy") == "ack_only":
                playback.acknowledge(0)
        self._text = ""
        self._message = self._open(items.Message(role="assistant", content=[]), playback=playback)
        part = self._part(self._message)
        self._out.emit(server.ContentPartAdded(part=part, **self._where(self._message)))
        return self._message

    def _close_message(self, *, whole: bool, cut_short: bool = False) -> None:
        if (entry := self._message) is None:
            return
        self._message, where = None, self._where(entry)
        if entry.playback:
            entry.playback.end(whole=whole)
            entry.set_content(items.OutputAudio(self._text))
            self._out.emit(server.AudioDone(**where))
            self._out.emit(server.TranscriptDone(transcript=self._text, **where))
        else:
            entry.set_content(items.OutputText(self._text))
            self._out.emit(server.TextDone(text=self._text, **where))
        entry.item.status = "completed" if whole and not cut_short else "incomplete"
        self._out.emit(server.ContentPartDone(part=self._part(entry), **where))
        self._close(entry)

    def _end(self, status: items.ResponseStatus, details: dict[str, Any] | None) -> None:
        self._close_message(whole=False)
        response = msgspec.structs.replace(
            self._response,
            status=status,
            status_details=details and {"type": status, **details},
            output=self._output,
            usage=_usage(self.prompt, self.tokens),
        )
        self._out.emit(server.ResponseDone(response))

    def _part(self, entry: Entry) -> server.ContentPart:
        if entry.playback:
            return server.ContentPart("audio", transcript=self._text)
        return server.ContentPart("text", text=self._text)


def _usage(prompt: link.Prompted, written: int) -> items.Usage:
    cached = items.CachedTokenDetails(
        text_tokens=prompt.cached_tokens - prompt.cached_picture_tokens,
        image_tokens=prompt.cached_picture_tokens,
    )
    read = items.InputTokenDetails(
        text_tokens=prompt.tokens - prompt.picture_tokens,
        image_tokens=prompt.picture_tokens,
        cached_tokens=prompt.cached_tokens,
        cached_tokens_details=cached,
    )
    total = prompt.tokens + written
    return items.Usage(total, prompt.tokens, written, read, items.TokenDetails(text_tokens=written))

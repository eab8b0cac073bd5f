"""Decides what a WebRTC peer is played, and tells of it. The worker does the pacing."""

from collections.abc import Callable
from dataclasses import dataclass

from antiphon_gateway.conversation.state.outbox import Output
from antiphon_protocol import server_events as server
from antiphon_protocol import webrtc_link as link
from antiphon_protocol.session import Session


@dataclass
class _Reply:
    item_id: str
    sent: int = 0  # bytes
    played: int = 0
    has_begun: bool = False
    is_dropped: bool = False
    is_cleared: bool = False  # the conversation has told the client so


class Player:
    def __init__(self, peer: int, command: Callable[[link.Command], None]) -> None:
        self._peer, self._command = peer, command
        self._replies: dict[str, _Reply] = {}  # by response, until the worker is done with each
        self._silenced: set[str] = set()  # responses that go on after their sound was dropped
        self._open: set[str] = set()

    @property
    def unplayed_seconds(self) -> float:
        kept = (reply for reply in self._replies.values() if not reply.is_dropped)
        return link.FORMAT.seconds(sum(reply.sent - reply.played for reply in kept))

    def see(self, output: Output, settings: Session) -> None:
        """Plays a reply's sound, and drops it wherever the conversation takes it to stop."""
        vad = settings.audio.input.turn_detection
        match output:
            case server.AudioDelta(response_id=response) if response not in self._silenced:
                self._open.add(response)
                self._replies.setdefault(response, _Reply(output.item_id)).sent += len(output.delta)
                self._command(link.Play(self._peer, response, output.delta))
            case server.ResponseDone(response=done):
                if done.status == "cancelled":
                    self._drop(done.id)
                elif done.id in self._replies:
                    self._command(link.EndReply(self._peer, done.id))
                self._open.discard(done.id)
                self._silenced.discard(done.id)
            case server.ItemTruncated():
                for response, each in self._replies.items():
                    if each.item_id == output.item_id:
                        each.item_id = ""  # the client has said where it was cut
                        self._drop(response)
            case server.SpeechStarted() if vad and vad.interrupt_response:
                self._drop(*self._replies)
            case server.OutputAudioCleared():
                if reply := self._replies.get(output.response_id):
                    reply.is_cleared = True
                self._drop(*self._replies)

    def played(
        self, report: link.Played
    ) -> tuple[server.ServerEvent | None, tuple[str, int] | None]:
        """Returns the event that tells of this, and the item and time of a reply that was cut."""
        reply = self._replies[report.reply]
        reply.played, had_begun, reply.has_begun = report.size, reply.has_begun, True
        if report.state == "playing":
            return None if had_begun else server.OutputAudioStarted(report.reply), None
        del self._replies[report.reply]
        if report.state == "finished":
            return server.OutputAudioStopped(report.reply), None
        cut = reply.item_id, round(1000 * link.FORMAT.seconds(report.size))
        return None if reply.is_cleared else server.OutputAudioCleared(report.reply), cut

    def _drop(self, *responses: str) -> None:
        for response in responses:
            if (reply := self._replies.get(response)) and not reply.is_dropped:
                reply.is_dropped = True
                self._silenced |= {response} & self._open
                self._command(link.DropReply(self._peer, response))

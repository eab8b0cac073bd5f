"""Carries a call over WebRTC, whose connection is in a worker, and bounds what waits for it."""

import asyncio
from typing import cast

from antiphon_gateway.conversation.input.events import FormattedAudio
from antiphon_gateway.realtime.call import Call
from antiphon_gateway.realtime.player import Player
from antiphon_gateway.realtime.transport import Transport, TransportListener
from antiphon_gateway.realtime.webrtc_workers import Workers
from antiphon_protocol import client_events as client
from antiphon_protocol import limits
from antiphon_protocol import webrtc_link as link
from antiphon_protocol.errors import ErrorCode, RequestError

_ANSWER_SECONDS = 30.0  # a worker that takes longer, even to start, has hung


class WebRtcTransport(Transport):
    player: Player

    def __init__(self, workers: Workers, sdp: str, local_address: str) -> None:
        self.name, self.is_connected = "webrtc", False
        self._worker, self._loop = workers.choose(), asyncio.get_running_loop()
        self._offer = link.Offer(next(workers.peer_ids), sdp, local_address)
        self._id = self._offer.peer
        self.player = Player(self._id, self._worker.send)
        self._answer: asyncio.Future[str | RequestError] = self._loop.create_future()
        self._call: Call | None = None  # None again once it is closed
        self._sent = self._written = 0
        self._is_flushing = False
        self._deadline: asyncio.TimerHandle | None = None

    async def answer(self) -> str:
        """Returns the SDP answer. If that fails, or is given up, so is the connection."""
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                answer = await self._answer
        except TimeoutError:
            self._worker.kill()
            answer = RequestError(ErrorCode.SERVER_ERROR, "The WebRTC worker does not answer.")
        except asyncio.CancelledError:
            self._lose()
            raise
        if isinstance(answer, RequestError):
            self._lose()
            raise answer
        return answer

    # From the call

    def attach(self, listener: TransportListener) -> None:
        assert isinstance(listener, Call)
        self._call, self._worker.peers[self._id] = listener, self._receive
        self._worker.send(self._offer)

    def send(self, data: bytes, *, binary: bool = False) -> None:
        if self._sent == self._written and self.is_connected:
            self._lose_after(limits.SLOW_READER_SECONDS)
        self._sent += len(data)
        self._worker.send(link.Send(self._id, data))

    def flush(self) -> None:
        if self._sent == self._written and not self._is_flushing:
            self._is_flushing = True
            self._loop.call_soon(self._flushed)

    def check_room(self) -> None:
        """Neither a track nor a data channel can be paused, so a peer that is far ahead is lost."""
        if (call := self._call) is None:
            return
        if call.is_full:
            cause = "More was sent than the server can hold."
        elif self._sent - self._written > limits.PEER_UNSENT_BYTES:
            cause = f"{limits.PEER_UNSENT_BYTES} bytes of events are waiting to be read."
        elif self.player.unplayed_seconds > limits.MOST_UNPLAYED_SECONDS:
            cause = f"{limits.MOST_UNPLAYED_SECONDS} seconds of replies are waiting to be played."
        else:
            return
        call.refuse(RequestError(ErrorCode.RATE_LIMITED, cause))

    def close(self, code: int) -> None:
        self._call = None
        self._lose_after(None)
        if self._worker.peers.pop(self._id, None):
            self._worker.send(link.Close(self._id))
        self._settle(RequestError(ErrorCode.SERVER_ERROR, "The call ended before its answer."))

    # From the worker

    def _receive(self, report: link.Report) -> None:
        call = self._call
        assert call
        match report:
            case link.Heard():
                sound = FormattedAudio(report.data, lambda _: link.FORMAT, event_id=None)
                call.receive_track(sound, len(report.data))
            case link.Received():
                call.receive(report.data)
            case link.Written():
                self._written = report.size
                if self._written == self._sent:
                    self._lose_after(None)
                    call.output_written()
            case link.Played():
                call.played(*self.player.played(report))
                self.flush()  # a reply may be waiting for room
            case link.Seen(jpeg=None):
                call.receive_track(client.VideoClear(), 0)
            case link.Seen(jpeg=bytes(jpeg)):
                call.receive_track(client.VideoAppend(image=cast(str, jpeg)), len(jpeg))
            case link.Answer():
                self._lose_after(limits.CONNECT_SECONDS)
                self._settle(report.sdp)
            case link.Connected():
                self.is_connected = True
                self._lose_after(limits.SLOW_READER_SECONDS if self._sent else None)
                call.connected()
            case link.Closed(code=code) if code:
                param = "sdp" if code is ErrorCode.INVALID_OFFER else None
                self._settle(error := RequestError(code, report.cause, param))
                if self.is_connected:
                    call.refuse(error)
                self._lose()
            case link.Closed():
                self._lose()

    def _settle(self, answer: str | RequestError) -> None:
        if not self._answer.done():
            self._answer.set_result(answer)

    def _flushed(self) -> None:
        self._is_flushing = False
        if self._call and self._sent == self._written:
            self._call.output_written()

    def _lose_after(self, seconds: float | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None if seconds is None else self._loop.call_later(seconds, self._lose)

    def _lose(self) -> None:
        if call := self._call:
            self.close(0)
            call.transport_closed(self)

"""Holds one peer's connection, from its offer to its close, and carries its data channel."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec
from aiortc import (
    RTCBundlePolicy,
    RTCConfiguration,
    RTCDataChannel,
    RTCPeerConnection,
    RTCRtpSender,
    RTCSessionDescription,
)

from antiphon_protocol import limits
from antiphon_protocol import webrtc_link as link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.server_events import Error, ErrorDetail
from antiphon_protocol.token_bucket import TokenBucket
from antiphon_webrtc import ice, offer
from antiphon_webrtc.camera import Camera
from antiphon_webrtc.microphone import Microphone
from antiphon_webrtc.speaker import Speaker

_log = logging.getLogger(__name__)
_LABEL = "oai-events"
_GOODBYE_SECONDS = 1.0  # for the last events to be acknowledged
_POLL_SECONDS = 0.02


class Peer:
    def __init__(self, id: int, setup: link.Setup, report: Callable[[link.Report], None]) -> None:
        self._id, self._setup, self._report = id, setup, report
        self._connection = RTCPeerConnection(
            RTCConfiguration(ice.servers(setup), bundlePolicy=RTCBundlePolicy.MAX_BUNDLE)
        )
        self._speaker = Speaker(lambda *played: report(link.Played(id, *played)))
        self._microphone = Microphone(lambda data: report(link.Heard(id, data)))
        self._channel: RTCDataChannel | None = None
        self._channel_count = self._taken = 0
        self._unsent: list[bytes] = []  # until the channel opens
        self._events = TokenBucket(limits.EVENTS_A_SECOND, limits.EVENTS_IN_A_BURST)
        self._tasks: list[asyncio.Task[None]] = []
        self._is_connected = False
        self._closing = asyncio.Event()

    async def run(self, offered: link.Offer) -> None:
        try:
            await self._answer(offered)
            await self._closing.wait()
            await self._await_acknowledgement()
        except RequestError as error:
            self._end(error.code, error.message)
        except Exception:
            _log.exception("A WebRTC connection failed")
            self._end(ErrorCode.SERVER_ERROR, "The server failed; see its log.")
        self._microphone.stop()
        for task in self._tasks:
            task.cancel()
        await self._connection.close()

    def handle(self, command: link.Command) -> None:
        match command:
            case link.Send():
                self._unsent.append(command.data)
                self._write()
            case link.Play():
                self._speaker.play(command.reply, command.data)
            case link.EndReply():
                self._speaker.end(command.reply)
            case link.DropReply():
                self._speaker.drop(command.reply)
            case link.Close():
                self.close()

    def close(self) -> None:
        self._closing.set()

    async def _answer(self, offered: link.Offer) -> None:
        connection = self._connection
        audio = connection.addTransceiver(self._speaker)
        codecs = RTCRtpSender.getCapabilities("audio")
        assert codecs
        audio.setCodecPreferences([codec for codec in codecs.codecs if codec.name == "opus"])
        audio.receiver._handle_rtp_packet = self._microphone.receive  # type: ignore[method-assign]
        connection.on("datachannel", self._opened)
        connection.on("connectionstatechange", self._check_state)
        try:
            sdp = offer.screened(offered.sdp, calls_out=bool(ice.servers(self._setup)))
            await connection.setRemoteDescription(RTCSessionDescription(sdp, "offer"))
            answer = await connection.createAnswer()
        except RequestError:
            raise
        except Exception as error:  # aiortc's parser raises whatever its bad input leads to
            cause = str(error)[:200] or type(error).__name__
            raise offer.refusal(f"It is not a WebRTC offer that can be read ({cause})") from None
        if audio.stopped:
            raise offer.refusal("Its audio track is disabled")
        candidates = audio.receiver.transport.transport._connection
        assert isinstance(candidates, ice.Connection)
        candidates.configure(self._setup, offered.local_address, self._flooded)
        for each in connection.getTransceivers():
            if each.kind == "video" and not each.stopped:
                camera = Camera(each.receiver, lambda jpeg: self._report(link.Seen(self._id, jpeg)))
                self._start(camera.run())
        await connection.setLocalDescription(answer)
        if audio.currentDirection not in ("sendrecv", "sendonly"):
            self._start(self._play_unheard())
        self._report(link.Answer(self._id, connection.localDescription.sdp))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(work))

    async def _play_unheard(self) -> None:
        """A peer that takes no sound is still told when a reply would begin and end."""
        while True:
            await self._speaker.recv()

    def _check_state(self) -> None:
        state = self._connection.connectionState
        if state in ("failed", "closed"):
            self._end()
        elif state == "connected" and not self._is_connected:
            self._is_connected = self._channel is not None or self._connection.sctp is None
            if self._is_connected:
                self._report(link.Connected(self._id))
                self._write()

    def _opened(self, channel: RTCDataChannel) -> None:
        """Takes the channel that has the usual name, or else the first."""
        self._channel_count += 1
        if self._channel_count > limits.PEER_CHANNELS:
            self._end(ErrorCode.RATE_LIMITED, f"Open at most {limits.PEER_CHANNELS} data channels.")
        elif self._channel is None or channel.label == _LABEL != self._channel.label:
            if self._channel:
                self._channel.remove_all_listeners()
            self._channel = channel
            channel.on("message", self._receive)
            channel.on("bufferedamountlow", self._written)
            channel.on("close", self._end)
            self._check_state()

    def _receive(self, message: str | bytes) -> None:
        """A data channel cannot be paused, so a peer that sends too much is closed."""
        data = message.encode() if isinstance(message, str) else message
        if self._closing.is_set():
            return
        if self._events.take(time.monotonic(), max(1, len(data) / limits.PEER_EVENT_BYTES)):
            self._report(link.Received(self._id, data))
        else:
            rate = f"{limits.EVENTS_A_SECOND} events of {limits.PEER_EVENT_BYTES} bytes a second"
            self._end(ErrorCode.RATE_LIMITED, f"The data channel is limited to {rate}.")

    def _flooded(self) -> None:
        rate = f"{limits.PEER_PACKETS_A_SECOND} packets a second"
        self._end(ErrorCode.RATE_LIMITED, f"The connection is limited to {rate}.")

    def _write(self) -> None:
        if not self._is_connected:
            return
        unsent, self._unsent = self._unsent, []
        self._taken += sum(map(len, unsent))
        for data in unsent:
            self._send(data)
        if not (self._channel and self._channel.bufferedAmount):
            self._written()

    def _send(self, data: bytes) -> None:
        if self._channel and self._channel.readyState == "open":
            try:
                self._channel.send(data.decode())
            except ValueError:
                cause = f"An event of {len(data)} bytes is too large for this data channel."
                with contextlib.suppress(ValueError):
                    self._channel.send(_error(ErrorCode.TOO_LARGE, cause).decode())

    def _written(self) -> None:
        self._report(link.Written(self._id, self._taken))

    def _end(self, code: ErrorCode | None = None, cause: str = "") -> None:
        if not self._closing.is_set():
            self._closing.set()
            self._report(link.Closed(self._id, code, cause))

    async def _await_acknowledgement(self) -> None:
        """A close aborts SCTP, which would lose the events that say why."""
        sctp, channel = self._connection.sctp, self._channel
        for _ in range(round(_GOODBYE_SECONDS / _POLL_SECONDS)):
            await asyncio.sleep(_POLL_SECONDS)
            if not (sctp and channel and channel.readyState == "open"):
                return
            if not (channel.bufferedAmount or sctp._outbound_queue or sctp._sent_queue):
                return


def _error(code: ErrorCode, message: str) -> bytes:
    return msgspec.json.encode(Error(ErrorDetail(code=code, message=message)))

"""Gives each call one UDP port, where the operator has said, and bounds what arrives on it."""

import asyncio
import contextlib
import copy
import errno
import random
import socket
import time
from collections.abc import Callable

from aioice import Candidate, ice, stun, turn
from aioice.candidate import candidate_foundation, candidate_priority
from aiortc import RTCIceServer, rtcicetransport
from aiortc.rtp import is_rtcp

from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.token_bucket import TokenBucket
from antiphon_protocol.webrtc_link import Setup

_SERVER_SECONDS = 3  # to wait for a STUN or TURN server, before going on without it
_RTP_FIRST_BYTES = range(128, 192)
_MOST_SOURCES = 16  # of RTP; each has state in SRTP and in aiortc


def servers(setup: Setup) -> list[RTCIceServer]:
    """Returns the operator's servers. With None for a list, aiortc would call Google's."""
    urls = filter(None, [setup.stun_url, setup.turn_url])
    return [RTCIceServer(url, setup.turn_username, setup.turn_password) for url in urls]


class Connection(ice.Connection):
    """aioice's own would listen on every interface but loopback, on any port."""

    def configure(self, setup: Setup, local_address: str, on_flood: Callable[[], None]) -> None:
        self._setup, self._address = setup, setup.public_address or local_address
        self._packets = TokenBucket(limits.PEER_PACKETS_A_SECOND, limits.PEER_PACKETS_IN_A_BURST)
        self._on_flood = on_flood
        self._sources: set[bytes] = set()

    async def get_component_candidates(
        self,
        component: int,
        addresses: list[str],
        timeout: int = _SERVER_SECONDS,  # noqa: ASYNC109
    ) -> list[Candidate]:
        # Behind a NAT, the address that peers call is not one of this machine's.
        is_own = not self._setup.public_address or self._address in addresses
        anywhere = "::" if ":" in self._address else "0.0.0.0"
        protocol = await self._bind(self._address if is_own and not self.stun_server else anywhere)
        self._protocols.append(protocol)
        protocol.local_candidate = Candidate(
            foundation=candidate_foundation("host", "udp", self._address),
            component=component,
            transport="udp",
            priority=candidate_priority(component, "host"),
            host=self._address,
            port=protocol.transport.get_extra_info("sockname")[1],
            type="host",
        )
        candidates = [copy.copy(protocol.local_candidate)]
        if self.stun_server:
            with contextlib.suppress(OSError, stun.TransactionError, KeyError):
                async with asyncio.timeout(timeout):
                    found, _ = await ice.server_reflexive_candidate(protocol, self.stun_server)
                candidates.append(found)
        return candidates + await super().get_component_candidates(component, [], timeout)

    async def _bind(self, address: str) -> ice.StunProtocol:
        first, last = self._setup.ports or (0, 0)
        start, loop = random.randint(first, last), asyncio.get_running_loop()
        for port in (*range(start, last + 1), *range(first, start)):
            try:
                _, protocol = await loop.create_datagram_endpoint(
                    lambda: ice.StunProtocol(self), local_addr=(address, port)
                )
                udp = protocol.transport.get_extra_info("socket")
                udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, turn.UDP_SOCKET_BUFFER_SIZE)
                return protocol
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    message = f"The server cannot open a UDP port: {error.strerror}."
                    raise RequestError(ErrorCode.SERVER_ERROR, message) from None
        raise RequestError(ErrorCode.SERVER_FULL, "Every port of --webrtc-ports is in use.")

    def check_incoming(
        self, message: stun.Message, addr: tuple[str, int], protocol: ice.StunProtocol
    ) -> None:
        if len(self.remote_candidates) < limits.PEER_ADDRESSES or self.is_paired(protocol, addr):
            super().check_incoming(message, addr, protocol)

    def data_received(self, data: bytes, component: int) -> None:
        if not self._packets.take(time.monotonic()):
            self._on_flood()
            return
        if data and data[0] in _RTP_FIRST_BYTES:
            source = data[4:8] if is_rtcp(data) else data[8:12]
            if source not in self._sources and len(self._sources) >= _MOST_SOURCES:
                return
            self._sources.add(source)
        if (
            data and self._queue.qsize() < limits.PEER_PACKETS_A_SECOND
        ):  # nothing reads it during ICE
            super().data_received(data, component)


def install() -> None:
    """Has aiortc use this connection, throughout the process."""
    rtcicetransport.Connection = Connection  # type: ignore[attr-defined]

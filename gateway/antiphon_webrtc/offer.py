"""Checks a peer's SDP offer, and takes out the addresses that the server must not call."""

import contextlib
import ipaddress
from collections import Counter

from aiortc.sdp import SessionDescription

from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError


def refusal(cause: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_OFFER, f"sdp: {cause}.", "sdp")


def screened(sdp: str, *, calls_out: bool) -> str:
    """Returns the offer without its candidates, or with `calls_out`, with a few public ones.

    A server sends packets to each candidate, so a stranger's offer could aim them at a private
    network. One that can be reached needs none, as it answers wherever the peer's checks are from.
    """
    lines = sdp.strip().splitlines()
    if lines[:1] != ["v=0"]:
        raise refusal("Expected an SDP offer, which begins with v=0")
    candidates = [line for line in lines if line.startswith("a=candidate:")]
    public = list(dict.fromkeys(filter(_is_public, candidates))) if calls_out else []
    # With the end of the list announced, ICE would fail before the peer's first check.
    dropped = {*candidates, "a=end-of-candidates"} - set(public[: limits.PEER_ADDRESSES // 2])
    kept = "".join(f"{line}\r\n" for line in lines if line not in dropped)
    _check(SessionDescription.parse(kept))
    return kept


def _check(offer: SessionDescription) -> None:
    kinds = Counter(media.kind for media in offer.media)
    if kinds["audio"] != 1 or kinds - Counter(["audio", "video", "application"]):
        raise refusal("Offer one audio track, and at most one video track and one data section")
    (audio,) = (media for media in offer.media if media.kind == "audio")
    if not any(codec.name.lower() == "opus" for codec in audio.rtp.codecs):
        raise refusal("The audio track must offer Opus")
    if not all(media.dtls and media.dtls.fingerprints for media in offer.media):
        raise refusal("It has no DTLS fingerprint")
    bundle = next((group.items for group in offer.group if group.semantic == "BUNDLE"), [])
    if len(offer.media) > 1 and any(media.rtp.muxId not in bundle for media in offer.media):
        raise refusal("All its sections must be in one BUNDLE group")


def _is_public(candidate: str) -> bool:
    with contextlib.suppress(ValueError, IndexError):
        address = ipaddress.ip_address(candidate.split()[4])
        return address.is_global and not address.is_multicast
    return False

"""This is a client for Antiphon's realtime socket. Its events are in `antiphon_protocol`."""

from antiphon_client._async import AsyncSession, connect
from antiphon_client._camera import SourceFailed
from antiphon_client._connection import ConnectionFailed
from antiphon_client._sync import Session, connect_sync, watch_sync
from antiphon_client._tools import NoFollowUp
from antiphon_client._watch import Alert, Trouble, watch

__all__ = [
    "Alert",
    "AsyncSession",
    "ConnectionFailed",
    "NoFollowUp",
    "Session",
    "SourceFailed",
    "Trouble",
    "connect",
    "connect_sync",
    "watch",
    "watch_sync",
]

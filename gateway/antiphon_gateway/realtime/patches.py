"""Changes what a session update asks for, in whichever dialect it came."""

from collections.abc import Callable

from antiphon_gateway.conversation.input import events
from antiphon_gateway.parsing import Json
from antiphon_protocol import client_events as client


def repatched(event: events.Input, change: Callable[[Json], Json]) -> events.Input:
    """Returns an update with its patch changed, and any other event as it is."""
    if isinstance(event, client.SessionUpdate):
        return client.SessionUpdate(change(event.session), event_id=event.event_id)
    if isinstance(event, events.Reconfigure):
        patch = event.patch
        return events.Reconfigure(lambda now: change(patch(now)), event_id=event.event_id)
    return event


def only(patch: object, shape: Json) -> Json:
    """Returns the fields that a shape names. In a shape, True keeps a field whole."""
    if not isinstance(patch, dict):
        return {}
    names = (name for name in shape if patch.get(name) is not None)
    return {n: patch[n] if shape[n] is True else only(patch[n], shape[n]) for n in names}


def without_formats(patch: Json) -> Json:
    if not isinstance(audio := patch.get("audio"), dict):
        return patch
    sides = {n: side | {"format": None} for n, side in audio.items() if isinstance(side, dict)}
    return patch | {"audio": audio | sides}  # null changes nothing

"""Notices a user who says nothing for `idle_timeout_ms` after a reply has played."""

from antiphon_protocol.session import ServerVad, Session


class IdleTimer:
    def __init__(self) -> None:
        self._replied = False
        self._quiet_since: float | None = None
        self.due: float | None = None

    def update(self, settings: Session, now: float, *, busy: bool, playing: float) -> None:
        """Sets `due`. It is `busy` while anyone has the floor, and `playing` is in seconds."""
        if busy:
            self._quiet_since = None
        elif self._replied and (self._quiet_since is None or playing):
            self._quiet_since = now + playing
        elif self._quiet_since is not None:
            self._quiet_since = min(self._quiet_since, now)  # the client cut the reply short
        vad = settings.audio.input.turn_detection
        timeout_ms = vad.idle_timeout_ms if isinstance(vad, ServerVad) else None
        armed = timeout_ms is not None and self._quiet_since is not None
        self.due = (self._quiet_since or 0) + (timeout_ms or 0) / 1000 if armed else None

    def replied(self) -> None:
        self._replied, self._quiet_since = True, None

    def fire(self, now: float) -> int:
        """Returns the silence's milliseconds. It will not fire again until a reply."""
        quiet_ms = round((now - (self._quiet_since or 0)) * 1000)
        self._replied, self._quiet_since, self.due = False, None, None
        return quiet_ms

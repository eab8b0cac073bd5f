"""Gives every process one form of log, in which each line names the session that it is about."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime

import msgspec

from antiphon_protocol.process.options import LogOptions
from antiphon_protocol.process.printable import indented, one_line

session: ContextVar[str | None] = ContextVar("session", default=None)


@contextlib.contextmanager
def about(session_id: str) -> Iterator[None]:
    token = session.set(session_id)
    try:
        yield
    finally:
        session.reset(token)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = super().format(record)  # with any traceback, which may quote a client
        return indented(f"{session.get()}: {entry}" if session.get() else entry)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "session": session.get(),
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return one_line(msgspec.json.encode(line).decode())


def configure(options: LogOptions) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if options.log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(options.log_format == "json")
    # Libraries stay at warnings: below that they log addresses, and any key in them.
    for package in ("antiphon_gateway", "antiphon_engine"):
        logging.getLogger(package).setLevel(options.log_level.upper())

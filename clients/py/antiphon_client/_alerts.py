"""Runs `antiphon watch`, which prints a timeline and sends each alert to a webhook or a file."""

import base64
import contextlib
import datetime
import functools
import sys
from typing import IO, Any

import msgspec
from rich.console import Console

from antiphon_client._camera import SourceFailed, shown
from antiphon_client._connection import ConnectionFailed
from antiphon_client._options import WatchCommandOptions
from antiphon_client._watch import Alert, News, Trouble, watch
from antiphon_client._webhook import Webhook
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import is_http_url
from antiphon_protocol.process.printable import one_line

_VERSION = 1
_BAR = 20


async def run_watch(options: WatchCommandOptions) -> None:
    if options.webhook and not is_http_url(options.webhook):
        raise CommandError("--webhook is not valid: Expected an http:// or https:// address.")
    # The model's words are text, never markup.
    console = Console(
        stderr=options.jsonl == "-", markup=False, emoji=False, highlight=False, soft_wrap=True
    )
    settings = {name: getattr(options, name) for name in ("threshold", "persona", "cooldown_ms")}
    news = watch(
        options.source,
        options.request,
        url=options.url,
        api_key=options.api_key,
        fps=options.fps,
        **settings,
    )
    warn = functools.partial(console.print, style="yellow")
    webhook = Webhook(options.webhook, warn) if options.webhook else None
    async with webhook or contextlib.nullcontext():
        try:
            with _lines(options.jsonl) as lines:
                async with contextlib.aclosing(news):
                    async for each in news:
                        _show(each, console)
                        if isinstance(each, Alert | Trouble):
                            _deliver(_record(each, options), lines, webhook)
        except (ConnectionFailed, SourceFailed) as error:
            raise CommandError(str(error)) from None


def _deliver(record: dict[str, Any], lines: IO[bytes] | None, webhook: Webhook | None) -> None:
    data = msgspec.json.encode(record)
    if lines:
        lines.write(data + b"\n")
        lines.flush()
    if webhook:
        webhook.post(data)


def _lines(path: str | None) -> contextlib.AbstractContextManager[IO[bytes] | None]:
    if path in (None, "-"):
        return contextlib.nullcontext(sys.stdout.buffer if path else None)
    try:
        return open(str(path), "ab")
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}.") from None


def _record(news: Alert | Trouble, options: WatchCommandOptions) -> dict[str, Any]:
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    record = {
        "version": _VERSION,
        "time": now,
        "source": shown(options.source),
        "request": options.request,
    }
    if isinstance(news, Trouble):
        return {"type": news.kind, **record, "text": news.message}
    frame = f"data:image/jpeg;base64,{base64.b64encode(news.frame).decode()}"
    return {"type": "alert", **record, **vars(news), "frame": frame}


def _show(news: News, console: Console) -> None:
    match news:
        case server.WatchDecision(score=float(score)) if not news.unchanged:
            bar = ("#" * round(score * _BAR)).ljust(_BAR, ".")
            style = "bold" if score >= news.threshold else "dim"
            console.print(f"{_clock(news.timestamp_ms)}  {bar} {score:.2f}", style=style)
        case server.WatchDelegation():
            line = f"Delegation {news.task_id}: {news.reason or news.status}"
            console.print(one_line(line), style="dim")
        case Alert():
            console.print(f"{_clock(news.timestamp_ms)}  {one_line(news.text)}", style="bold green")
        case Trouble():
            retry = " Trying again." if news.kind.endswith("lost") else ""
            console.print(one_line(news.message) + retry, style="yellow")


def _clock(ms: float) -> str:
    return str(datetime.timedelta(seconds=int(ms // 1000)))

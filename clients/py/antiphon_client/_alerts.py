"""`antiphon watch`: a timeline on the terminal, and each alert to a webhook or to JSON lines."""

import asyncio
import base64
import contextlib
import datetime
import sys
from typing import IO, Any

import httpx
import msgspec
from rich.console import Console

from antiphon_client._camera import SourceFailed, shown
from antiphon_client._command import WatchCommandOptions
from antiphon_client._connection import ConnectionFailed
from antiphon_client._watch import Alert, News, Trouble, watch
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import CommandError
from antiphon_protocol.options import is_http_url
from antiphon_protocol.printable import one_line

_VERSION = 1
_BAR = 20
_UNSENT = 64  # alerts that may wait for the webhook
_RETRY_SECONDS = (1, 4, 15)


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
    unsent: asyncio.Queue[bytes] = asyncio.Queue()
    poster = asyncio.create_task(_post_all(options.webhook or "", unsent, console))
    try:
        with _lines(options.jsonl) as lines:
            async with contextlib.aclosing(news):
                async for each in news:
                    _show(each, console)
                    if not isinstance(each, Alert | Trouble):
                        continue
                    record = msgspec.json.encode(_record(each, options))
                    if lines:
                        lines.write(record + b"\n")
                        lines.flush()
                    if options.webhook and unsent.qsize() >= _UNSENT:
                        console.print("The webhook is too far behind to get this.", style="yellow")
                    elif options.webhook:
                        unsent.put_nowait(record)
        await unsent.join()
    except (ConnectionFailed, SourceFailed) as error:
        await unsent.join()
        raise CommandError(str(error)) from None
    finally:
        poster.cancel()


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


async def _post_all(url: str, unsent: asyncio.Queue[bytes], console: Console) -> None:
    async with httpx.AsyncClient(
        headers={"Content-Type": "application/json"}, timeout=10
    ) as client:
        while record := await unsent.get():
            for wait in (*_RETRY_SECONDS, None):
                try:
                    status = (await client.post(url, content=record)).status_code
                    cause = f"it answered with HTTP {status}"
                except Exception as error:  # nothing may end the posting
                    status, cause = 503, f"it cannot be reached ({type(error).__name__})"
                if wait is None or (status < 500 and status != 429):
                    break
                await asyncio.sleep(wait)
            if status >= 300:
                console.print(f"The webhook did not get an alert: {cause}.", style="yellow")
            unsent.task_done()

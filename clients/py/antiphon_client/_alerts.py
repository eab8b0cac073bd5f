"""Runs `antiphon watch`, which prints a timeline and sends each alert to a webhook or a file."""

import asyncio
import base64
import contextlib
import datetime
import functools
import sys
from collections.abc import Callable
from typing import IO, Any

import msgspec
from rich.console import Console

from antiphon_client._camera import SourceFailed, shown
from antiphon_client._clips import AlertFolder
from antiphon_client._connection import ConnectionFailed
from antiphon_client._options import Camera, WatchCommandOptions
from antiphon_client._watch import Alert, News, Trouble, numbered, watch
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
    cameras = _cameras(options)
    # The model's words are text, never markup.
    console = Console(
        stderr=options.jsonl == "-", markup=False, emoji=False, highlight=False, soft_wrap=True
    )
    warn = functools.partial(console.print, style="yellow")
    webhook = Webhook(options.webhook, warn, options.webhook_secret) if options.webhook else None
    async with webhook or contextlib.nullcontext():
        with _lines(options.jsonl) as lines:
            deliver = functools.partial(_deliver, lines=lines, webhook=webhook)
            try:
                async with asyncio.TaskGroup() as tasks:
                    for name, camera in cameras.items():
                        label = f"{name}  " * (len(cameras) > 1)
                        tasks.create_task(_follow(name, camera, label, options, console, deliver))
            except* (ConnectionFailed, SourceFailed, CommandError) as errors:
                raise CommandError(str(errors.exceptions[0])) from None


def _cameras(options: WatchCommandOptions) -> dict[str, Camera]:
    """A source on the command line is watched in place of the config file's cameras."""
    sources = dict.fromkeys(filter(None, [options.source, *options.camera]))
    cameras = {} if sources else dict(options.cameras)
    for source in sources:  # two may differ only in what is not shown
        name = shown(source)
        cameras[f"{name} ({len(cameras) + 1})" if name in cameras else name] = Camera(source)
    if not cameras:
        raise CommandError("Give a SOURCE and a REQUEST, or [cameras.NAME] tables in a --config.")
    for name, camera in cameras.items():
        camera.requests = [*options.request, *camera.requests]
        if not camera.requests:
            raise CommandError(f"Give a REQUEST for {name}, such as 'tell me when someone comes'.")
    return cameras


async def _follow(
    name: str,
    camera: Camera,
    label: str,
    options: WatchCommandOptions,
    console: Console,
    deliver: Callable[[dict[str, Any]], None],
) -> None:
    warn = functools.partial(console.print, style="yellow")
    folder = AlertFolder(options.save, name, warn) if options.save else None
    texts = {each.id: each.query or each.question or "" for each in numbered(camera.requests)}
    given = ("url", "api_key", "fps", "threshold", "persona", "cooldown_ms")
    only = camera.requests[0] if len(camera.requests) == 1 else None
    show = functools.partial(_show, console=console, label=label, names_request=len(texts) > 1)
    news = watch(
        camera.source,
        only if isinstance(only, str) else camera.requests,
        on_frame=folder.add_frame if folder else None,
        on_requests=show,
        waits_for_source=bool(label),  # one of several cameras must not stop the others
        **{each: getattr(options, each) for each in given},
    )
    try:
        async for each in news:
            show(each)
            if folder and isinstance(each, server.WatchDecision):
                folder.add_decision(each)
            if isinstance(each, Alert | Trouble):
                asked = texts.get(getattr(each, "request_id", ""), "\n".join(texts.values()))
                files = folder.add_alert(each) if folder and isinstance(each, Alert) else {}
                about = {"camera": name, "source": shown(camera.source), "request": asked}
                deliver(_record(each, about) | files)
    finally:
        await news.aclose()
        if folder:
            folder.close()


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


def _record(news: Alert | Trouble, about: dict[str, str]) -> dict[str, Any]:
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    record = {"version": _VERSION, "time": now, **about}
    if isinstance(news, Trouble):
        return {"type": news.kind, **record, "text": news.message}
    frame = f"data:image/jpeg;base64,{base64.b64encode(news.frame).decode()}"
    return {"type": "alert", **record, **vars(news), "frame": frame}


def _show(
    news: News | server.WatchRequests,
    console: Console,
    label: str = "",
    *,
    names_request: bool = False,
) -> None:
    def show(line: str, style: str) -> None:
        console.print(one_line(label + line), style=style)

    match news:
        case server.WatchRequests():
            for each in news.requests:
                show(f"{each.id}: " * names_request + f"Watching for {_described(each)}", "cyan")
        case server.WatchDecision(score=float(score)) if not news.unchanged:
            bar = ("#" * round(score * _BAR)).ljust(_BAR, ".")
            line = f"{_clock(news.timestamp_ms)}  {bar} {score:.2f}"
            line += f"  {news.request_id}" * names_request
            show(line, "bold" if score >= news.threshold else "dim")
        case server.WatchDelegation():
            show(f"Delegation {news.task_id}: {news.reason or news.status}", "dim")
        case Alert():
            show(f"{_clock(news.timestamp_ms)}  {news.text}", "bold green")
        case Trouble():
            show(news.message + " Trying again." * news.kind.endswith("lost"), "yellow")


def _described(request: server.UnderstoodRequest) -> str:
    answers = (f"a {each.answer} to '{each.question}'" for each in request.conditions)
    told = (" and " if request.combine == "all" else " or ").join(answers) or "any notable change"
    return told + f", for {request.seconds:g} seconds" * bool(request.seconds)


def _clock(ms: float) -> str:
    return str(datetime.timedelta(seconds=int(ms // 1000)))

"""Declares `antiphon talk` and `antiphon watch`, which are imported only when they run."""

from antiphon_client._options import TalkOptions, WatchCommandOptions
from antiphon_protocol.process.options import Subcommand


def _watch(options: WatchCommandOptions) -> None:
    import asyncio

    from antiphon_client._alerts import run_watch

    asyncio.run(run_watch(options))


def _talk(options: TalkOptions) -> None:
    import asyncio

    from antiphon_client._draw import draw
    from antiphon_client._talk import talk

    asyncio.run(talk(options) if options.draw is None else draw(options))


talk = Subcommand("Talk to a server, by microphone or from files.", (TalkOptions,), _talk)
watch = Subcommand("Watch a file or a camera, and raise alerts.", (WatchCommandOptions,), _watch)

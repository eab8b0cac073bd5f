"""Declares `antiphon engine`, `download` and `doctor`. It must stay quick to import."""

import importlib.util
from collections.abc import Callable
from typing import Annotated

from msgspec import Struct

from antiphon_protocol.errors import CommandError
from antiphon_protocol.process import logs
from antiphon_protocol.process.keys import keys_for
from antiphon_protocol.process.launch import Launch
from antiphon_protocol.process.options import (
    EngineOptions,
    LogOptions,
    ModelOptions,
    Subcommand,
    about,
)

_NEEDED = ("torch", "transformers", "onnxruntime", "onnx", "piper_tts", "silero_vad")


def _missing() -> list[str]:
    return [name for name in _NEEDED if importlib.util.find_spec(name) is None]


def _require_engine() -> None:
    if missing := _missing():
        raise CommandError(
            f"The engine needs {missing[0]}: install Antiphon with its 'engine' extra."
        )


def run(launch: Launch, on_warm: Callable[[], None]) -> None:
    _require_engine()
    import asyncio
    import gc
    import signal

    gc.disable()  # until the models have loaded, since imports make a million objects that stay

    from antiphon_engine.app.devices import take_share

    logs.configure(launch.logs)
    take_share(launch.index, launch.count, on_cpu=launch.options.device == "cpu")
    from antiphon_engine.app.process import run_engine

    # asyncio's own handler would wait for the models to finish downloading.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *args: signal.default_int_handler(*args))
    # ZeroMQ cannot use the loop that is the default on Windows.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(run_engine(launch, on_warm))


def _engine(options: EngineOptions, log: LogOptions) -> None:
    launch = Launch(options, log, keys_for(options.bind, options.link_keys, "engine"))
    run(launch, lambda: print(f"The engine is ready at {options.bind}", flush=True))


engine = Subcommand(
    "Run the models, for gateways to connect to.", (EngineOptions, LogOptions), _engine
)


def _download(options: ModelOptions) -> None:
    _require_engine()
    from antiphon_engine.loading.downloads import download_all

    download_all(options)


download = Subcommand(
    "Fetch the models, so that they start with no network.", (ModelOptions,), _download
)


class _ServeOptions(Struct, kw_only=True):
    host: Annotated[str, about("the address that `serve` would listen on")] = "127.0.0.1"
    port: Annotated[int, about("its port", ge=0, le=65535)] = 8000
    engines: Annotated[int, about("how many engines it would run", ge=1)] = 1


def _doctor(serve: _ServeOptions, models: ModelOptions) -> None:
    from antiphon_engine.app.doctor import examine

    examine(serve.host, serve.port, serve.engines, models, _missing())


doctor = Subcommand(
    "Check this machine, and say what `serve` would choose and what to change.",
    (_ServeOptions, ModelOptions),
    _doctor,
)

"""Splits each pass of a pipeline's transformer over several GPUs, by diffusers' own parallelism.

The engine runs the pipeline on the first GPU. A worker process on each of the others holds only the
transformer, and is sent the arguments of every pass.
"""

import atexit
import contextlib
import functools
import io
import logging
import multiprocessing
import os
import shutil
import tempfile
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import diffusers
import torch

from antiphon_protocol.process.options import ModelOptions

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Group:
    name: str
    kind: type[Any]
    dtype: torch.dtype
    device_type: str
    ulysses: int
    ring: int
    store: str  # a file by which the processes find each other


def degree(options: ModelOptions) -> int:
    return options.usp * options.ring


def check(options: ModelOptions, device: str) -> None:
    """Refuses, before anything loads, the options that the workers could not follow."""
    if (found := torch.accelerator.device_count()) < degree(options):
        raise ValueError(f"--usp and --ring ask for {degree(options)} GPUs, and there are {found}")
    if device not in ("cpu", "cuda", "cuda:0"):
        raise ValueError("--usp and --ring take the first GPUs, so leave out --diffusion-device")
    others = {
        "--diffusion-lora": options.diffusion_lora,
        "--cache-backend": options.cache_backend not in (None, "none"),
        "offloading": options.enable_cpu_offload or options.enable_sequential_cpu_offload,
    }
    if given := [name for name, is_given in others.items() if is_given]:
        raise ValueError(f"--usp and --ring do not work with {given[0]}")


def split(pipeline: Any, name: str, options: ModelOptions) -> None:
    transformer: Any = getattr(pipeline, "transformer", None)
    # Helios finds its history by the length of the sequence, and would be given only a part.
    if not getattr(transformer, "_cp_plan", None) or transformer.config.get("is_amplify_history"):
        raise ValueError("it has no transformer whose passes diffusers can split")
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, "lo")  # their sockets ask for no key
    folder = tempfile.mkdtemp(prefix="antiphon-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    kind, place, store = type(transformer), transformer.device.type, Path(folder, "store").as_uri()
    group = _Group(name, kind, transformer.dtype, place, options.usp, options.ring, store)
    pipes = [_start_worker(group, rank) for rank in range(1, degree(options))]
    for pipe in pipes:
        try:
            failure = pipe.recv()
        except EOFError:
            failure = "it ended"
        if failure:
            raise ValueError(f"a worker did not load its transformer: {failure}")
    _join(transformer, group, 0)
    threading.Thread(target=_end_with_workers, args=[pipes], daemon=True).start()
    forward = transformer.forward

    @functools.wraps(forward)
    def forward_together(*args: Any, **kwargs: Any) -> Any:
        torch.save((args, kwargs), message := io.BytesIO())
        for pipe in pipes:
            pipe.send_bytes(message.getbuffer())
        return forward(*args, **kwargs)

    transformer.forward = forward_together


def _start_worker(group: _Group, rank: int) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with theirs:
        context.Process(target=_work, args=[group, rank, theirs], daemon=True).start()
    return ours


def _end_with_workers(pipes: list[Connection]) -> None:
    wait(pipes)  # a worker writes nothing more, so its pipe is readable only once it has closed
    if threading.main_thread().is_alive():
        _log.critical("A diffusion worker has died, so this engine ends")
        os._exit(1)


def _join(transformer: Any, group: _Group, rank: int) -> None:
    backend = "cpu:gloo,cuda:nccl" if group.device_type == "cuda" else "gloo"
    size = group.ulysses * group.ring
    torch.distributed.init_process_group(backend, group.store, world_size=size, rank=rank)
    if group.ring > 1:  # a ring needs each part's log-sum-exp, which the usual attention withholds
        transformer.set_attention_backend("_native_cudnn")
    config = diffusers.ContextParallelConfig(
        ring_degree=group.ring,
        ulysses_degree=group.ulysses,
        # Alone, either takes a sequence that does not divide evenly.
        ulysses_anything=group.ring == 1,
        ring_anything=group.ulysses == 1,
    )
    transformer.enable_parallelism(config=config)


def _work(group: _Group, rank: int, pipe: Connection) -> None:
    diffusers.utils.logging.set_verbosity_error()
    diffusers.utils.logging.disable_progress_bar()
    device = f"cuda:{rank}" if group.device_type == "cuda" else "cpu"
    try:
        if group.device_type == "cuda":
            torch.cuda.set_device(device)
        transformer = group.kind.from_pretrained(
            group.name, subfolder="transformer", dtype=group.dtype, device_map=device
        )
    except Exception as error:
        pipe.send(str(error).partition("\n")[0] or type(error).__name__)
        return
    pipe.send(None)
    _join(transformer, group, rank)
    with contextlib.suppress(EOFError), torch.no_grad():
        while True:
            args, kwargs = torch.load(io.BytesIO(pipe.recv_bytes()), map_location=device)
            # The engine meets these too, at the same place. Any other leaves it waiting, and so
            # must end this process.
            with contextlib.suppress(ValueError, AssertionError):
                transformer(*args, **kwargs)

"""Keeps a model's built graphs on disk, since quantising its weights takes most of a start."""

import contextlib
import hashlib
import inspect
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import huggingface_hub
import onnxruntime
import transformers

from antiphon_engine.backends.onnx import graph
from antiphon_engine.backends.onnx.runtime import open_graph

_log = logging.getLogger(__name__)

_LEAST_WEIGHT_BYTES = 2**27  # a smaller model is built in a moment
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class GraphCache:
    """A graph suits any CPU, since onnxruntime packs its weights when it is opened."""

    def __init__(self, model: str, builder: type) -> None:
        """`builder` is a class of the module that builds the graphs, whose code is in the key."""
        self._folder: Path | None = None
        config = Path(str(transformers.utils.cached_file(model, "config.json")))
        weights = sorted(p for p in config.parent.iterdir() if p.suffix in (".safetensors", ".bin"))
        if sum(file.stat().st_size for file in weights) < _LEAST_WEIGHT_BYTES:
            return
        files = [(f.resolve(), (s := f.stat()).st_size, s.st_mtime_ns) for f in [config, *weights]]
        code = [Path(inspect.getfile(each)).read_bytes() for each in (graph, builder)]
        name = str(Path(model).resolve()) if Path(model).is_dir() else model
        with self._optional():
            own = huggingface_hub.cached_assets_path("antiphon", "graphs", _digest(name))
            self._folder = own / _digest((files, code, transformers.__version__))
            for stale in set(own.iterdir()) - {self._folder}:
                shutil.rmtree(stale, ignore_errors=True)
            self._folder.mkdir(exist_ok=True)

    def open(self, name: str, build: Callable[[], bytes]) -> onnxruntime.InferenceSession:
        if (data := self._read(name)) is None:
            self._write(name, data := build())
        return open_graph(data)

    def _read(self, name: str) -> bytes | None:
        if self._folder:
            with contextlib.suppress(OSError), open(self._folder / name, "rb") as file:
                checksum, data = file.read(_CHECKSUM_BYTES), file.read()
                return data if hashlib.sha256(data).digest() == checksum else None
        return None

    def _write(self, name: str, data: bytes) -> None:
        if self._folder:
            # Another engine may be reading or writing the same graph, so it appears whole.
            with self._optional(), tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                with open(part := Path(scratch, name), "wb") as file:
                    file.writelines([hashlib.sha256(data).digest(), data])
                os.replace(part, self._folder / name)

    @contextlib.contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            _log.warning("Built graphs cannot be kept, so each start builds them again: %s", error)
            self._folder = None


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]

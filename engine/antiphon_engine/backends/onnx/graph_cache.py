"""Keeps a model's built graphs on disk, since quantising its weights takes most of a start."""

import contextlib
import hashlib
import inspect
import logging
import mmap
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
import transformers
from huggingface_hub.utils.tqdm import tqdm
from numpy.typing import NDArray
from onnxruntime import InferenceSession

from antiphon_engine.backends.onnx import graph
from antiphon_engine.backends.onnx.runtime import THREADS, open_graph
from antiphon_protocol.process.printable import one_line

_log = logging.getLogger(__name__)

_LEAST_WEIGHT_BYTES = 2**27  # a smaller model is built in a moment
_MOST_THREADS = 4  # each holds a second copy of the weights that it is packing
_GRAPH, _WEIGHTS, _ARRAY, _CHECKSUM = "graph.onnx", "antiphon-graph.data", "array.npy", "checksum"


class GraphCache:
    """A graph suits any CPU, since onnxruntime packs its weights when it is opened."""

    def __init__(self, model: str, builder: type) -> None:
        """`builder` is a class of the module that builds the graphs, whose code is in the key."""
        self._model = model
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
            if not self._folder.exists():
                print(
                    f"Converting {one_line(model)} to 8 bits; later starts are quicker.", flush=True
                )
            self._folder.mkdir(exist_ok=True)

    def open(
        self, builds: Mapping[str, Callable[[], bytes]]
    ) -> Callable[[], list[InferenceSession]]:
        """Starts to open the named graphs. The result waits, and builds those that are not here."""
        # Checking a graph and packing its weights both release the interpreter's lock.
        threads = ThreadPoolExecutor(min(THREADS, _MOST_THREADS))
        opening = {name: threads.submit(self._saved, name) for name in builds}
        threads.shutdown(wait=False)

        def wait() -> list[InferenceSession]:
            label = f"Loading {one_line(self._model)}"
            names = tqdm(builds, label, leave=False, disable=None, unit="layer")  # type: ignore[no-untyped-call]
            return [opening[n].result() or open_graph(self._built(n, builds[n])) for n in names]

        return wait

    def _saved(self, name: str) -> InferenceSession | None:
        return open_graph(folder / _GRAPH) if (folder := self._intact(name)) else None

    def _built(self, name: str, build: Callable[[], bytes]) -> bytes:
        data = build()

        def save(folder: Path) -> None:
            # Weights in a file of their own are mapped, and so are copied only once.
            model, file = onnx.load_from_string(data), folder / _GRAPH
            onnx.save(model, file, save_as_external_data=True, location=_WEIGHTS)

        self._write(name, save)
        return data

    def array(self, name: str, build: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Returns an array that stays on disk, so that only the rows in use take memory."""
        if not (folder := self._intact(name)):
            array = build()
            self._write(name, lambda folder: np.save(folder / _ARRAY, array))
            if not (folder := self._intact(name)):
                return array
        return np.asarray(np.load(folder / _ARRAY, mmap_mode="r"))

    def _intact(self, name: str) -> Path | None:
        if root := self._folder:
            with contextlib.suppress(OSError, ValueError):
                folder = root / name
                return folder if (folder / _CHECKSUM).read_text() == _checksum(folder) else None
        return None

    def _write(self, name: str, fill: Callable[[Path], None]) -> None:
        """Makes an entry appear whole, since another engine may be reading or writing it."""
        if folder := self._folder:
            with self._optional(), tempfile.TemporaryDirectory(dir=folder) as scratch:
                (part := Path(scratch, name)).mkdir()
                fill(part)
                (part / _CHECKSUM).write_text(_checksum(part))
                if not self._intact(name):
                    shutil.rmtree(folder / name, ignore_errors=True)
                    with contextlib.suppress(OSError):  # the other engine has just finished it
                        part.rename(folder / name)

    @contextlib.contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            _log.warning("Built graphs cannot be kept, so each start builds them again: %s", error)
            self._folder = None


def _checksum(folder: Path) -> str:
    total = 0
    for path in sorted(set(folder.iterdir()) - {folder / _CHECKSUM}):
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            total = zlib.crc32(data, total)
    return str(total)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]

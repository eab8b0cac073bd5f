"""Opens onnxruntime graphs, whole or in stages, so that no thread spins while another works."""

import ctypes
import sys
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch

THREADS = torch.get_num_threads()  # the budget, before any is given away
_SOFT_PAUSE = 1  # omp_pause_soft
_shared = False


def share_threads() -> None:
    """Gives all of torch's threads to one pool, for every graph opened from now on.

    This is for a process whose models are all graphs. The pool stays awake between one graph and
    the next, which saves a fifth of each token's time, but would take a core from torch.
    """
    global _shared
    if _shared:
        return
    onnxruntime.set_global_thread_pool_sizes(torch.get_num_threads(), 1)
    torch.set_num_threads(1)
    _shared = True


def torch_thread(name: str) -> ThreadPoolExecutor:
    """Starts a lasting thread on which torch has the whole budget, whatever it has on others."""

    def widen() -> None:
        torch.get_num_threads()  # or the thread's first use of torch would undo the next line
        torch.set_num_threads(THREADS)

    executor, elsewhere = ThreadPoolExecutor(1, name), torch.get_num_threads()
    executor.submit(widen).result()
    torch.set_num_threads(elsewhere)  # the last count set is also the default for new threads
    return executor


def dismiss_torch_helpers() -> None:
    """Ends the OpenMP threads that this thread has used. Call it once it has done with torch.

    While GNU OpenMP has more threads than cores, even idle ones, the busy ones sleep between
    operations, and a small model runs a third slower.
    """
    _call_if_linked("omp_pause_resource_all", _SOFT_PAUSE)


def release_free_memory() -> None:
    """Gives back what packing the weights has left between them in glibc's heap."""
    _call_if_linked("malloc_trim", 0)


def _call_if_linked(name: str, argument: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(argument)


def _share_memory() -> None:
    kind, place = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    grow_as_requested = onnxruntime.OrtArenaCfg({"arena_extend_strategy": 1})
    onnxruntime.create_and_register_allocator(
        onnxruntime.OrtMemoryInfo("Cpu", kind, 0, place), grow_as_requested
    )


_share_memory()  # or each of a hundred graphs keeps an arena as large as its largest input needed


def open_graph(model: bytes | Path, *, threads: int | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    if _shared:
        options.use_per_session_threads = False
    else:
        options.intra_op_num_threads = threads or torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False  # it would keep a plan for every length of input
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    # The wrapper keeps the serialised weights, only to retry them on another provider.
    session.disable_fallback()
    session._model_bytes = None
    return session


class StagedGraph:
    """A staged graph runs a part at a time, so that other work can come between the parts."""

    def __init__(self, model: onnx.ModelProto, cuts: Sequence[int]) -> None:
        """`cuts` are indices of nodes. The model must list the type of every value."""
        graph, nodes = model.graph, list(model.graph.node)
        values = {each.name: each for each in (*graph.value_info, *graph.input, *graph.output)}
        weights = {each.name: each for each in graph.initializer}
        self._result = graph.output[0].name
        self._stages: list[tuple[Any, set[str]]] = []
        for start, end in zip([0, *cuts], [*cuts, len(nodes)], strict=True):
            made = {name for node in nodes[start:end] for name in node.output}
            used = {name for node in nodes[start:end] for name in node.input if name} - made
            later = {name for node in nodes[end:] for name in node.input if name} | {self._result}
            part = onnx.helper.make_graph(
                nodes[start:end],
                graph.name,
                [values[name] for name in sorted(used - weights.keys())],
                [values[name] for name in sorted(made & later)],
                [weights[name] for name in sorted(used & weights.keys())],
            )
            stage = onnx.helper.make_model(
                part, opset_imports=model.opset_import, ir_version=model.ir_version
            )
            self._stages.append((open_graph(stage.SerializeToString()), later))

    def run(self, values: dict[str, Any]) -> Generator[None, Any, Any]:
        for stage, later in self._stages:
            yield None
            results = stage.run(None, {each.name: values[each.name] for each in stage.get_inputs()})
            values = values | dict(zip((o.name for o in stage.get_outputs()), results, strict=True))
            values = {name: value for name, value in values.items() if name in later}
        return values[self._result]

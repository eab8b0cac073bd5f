"""An ONNX graph that runs a part at a time, so that other work can come between the parts."""

from collections.abc import Generator, Sequence
from typing import Any

import onnx

from antiphon_engine.backends.onnx.runtime import open_graph


class StagedGraph:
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

"""SmolVLM's vision tower and connector turn a square picture into rows for the decoder."""

import math
from collections.abc import Callable, Generator
from typing import Any

import torch

from antiphon_engine.backends.onnx.encoder import GELUS, encoder_layer, run_in_steps
from antiphon_engine.backends.onnx.graph import Graph
from antiphon_engine.util import Floats

# A smaller picture would save as much as merging, but halves the gap between a hit's score and a
# miss's.
_KEPT_SHARE = 9 / 16
_UNMERGED_STAGES = 5  # the embedding and two layers; merging sooner or more costs accuracy


def merge(patches: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
    """Return fewer rows for a square of patches, and a function that unmerges their outputs."""
    rows = torch.from_numpy(patches)
    count, side = len(rows), math.isqrt(len(rows))
    group = torch.arange(count)
    anchors = group.view(side, side)[::2, ::2].flatten()
    others = group[~torch.isin(group, anchors)]
    directions = torch.nn.functional.normalize(rows, dim=1)
    likeness, nearest = (directions[others] @ directions[anchors].T).max(dim=1)
    alike = likeness.topk(count - round(count * _KEPT_SHARE)).indices
    group[others[alike]] = anchors[nearest[alike]]
    _, group, sizes = group.unique(return_inverse=True, return_counts=True)
    means = torch.zeros(len(sizes), rows.shape[1]).index_add_(0, group, rows) / sizes[:, None]

    def unmerge(outputs: Floats) -> Floats:
        whole: Floats = (rows + (torch.from_numpy(outputs) - means)[group]).numpy()
        return whole

    return means.numpy(), unmerge


def is_supported(config: Any) -> bool:
    return config.model_type == "smolvlm" and config.vision_config.hidden_act in GELUS


class Int8Vision:
    def __init__(self, model: Any) -> None:
        tower, config = model.vision_model, model.config.vision_config
        width, fold = config.hidden_size, model.config.scale_factor
        side = config.image_size // config.patch_size // fold
        self.tokens: int = side * side

        graph = Graph()
        patch = tower.embeddings.patch_embedding
        x = graph.op("Conv", graph.input("x"), patch.weight, patch.bias, strides=patch.stride)
        x = graph.op("Transpose", graph.op("Reshape", x, [1, width, -1]), perm=[0, 2, 1])
        self._stages = [graph.open(graph.op("Add", x, tower.embeddings.position_embedding.weight))]

        for layer in tower.encoder.layers:
            norms = (layer.layer_norm1, layer.layer_norm2)
            self._stages += encoder_layer(layer.self_attn, layer.mlp, norms, config.hidden_act)

        # Each square of fold x fold patches becomes one token.
        graph = Graph()
        x = graph.layer_norm(graph.input("x"), tower.post_layernorm)
        x = graph.op("Reshape", x, [side, fold, side, fold * width])
        x = graph.op("Reshape", graph.op("Transpose", x, perm=[0, 2, 1, 3]), [1, self.tokens, -1])
        self._stages.append(graph.open(graph.linear(x, model.connector.modality_projection.proj)))

    def encode(self, pixels: Floats, *, quick: bool) -> Generator[None, Any, Floats]:
        """Encode pixels of shape [3, side, side], as the image processor makes them."""
        x, stages = pixels[None], self._stages
        if quick:
            x = yield from run_in_steps(stages[:_UNMERGED_STAGES], x)
            fewer, unmerge = merge(x[0])
            yield None
            x = yield from run_in_steps(stages[_UNMERGED_STAGES:-1], fewer[None])
            x, stages = unmerge(x[0])[None], stages[-1:]
        rows: Floats = (yield from run_in_steps(stages, x))[0]
        return rows

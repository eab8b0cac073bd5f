"""This module encodes pictures for a model that transformers runs, each of them only once."""

import inspect
import itertools
import weakref
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from antiphon_engine.backends.llm.local_chat import MediaKey
from antiphon_engine.interfaces import Picture


@dataclass(frozen=True)
class Layout:
    """A layout is what the processor makes of a picture's mark in a prompt."""

    keys: list[MediaKey]
    grid: list[list[int]] | None  # for a model whose positions follow a picture's shape


class TransformersVision:
    def __init__(self, network: Any, processor: Any) -> None:
        self._network, self._processor = network, processor
        self.picture_token: int | None = getattr(network.config, "image_token_id", None)
        # Any other model is given the pixels again with every prompt.
        takes_encodings = "mm_encoder_outputs" in inspect.signature(network.forward).parameters
        self._tower = takes_encodings and getattr(network.base_model, "get_image_features", None)
        self.layouts: weakref.WeakKeyDictionary[Picture, Layout] = weakref.WeakKeyDictionary()

    def encode(self, pictures: Sequence[Picture]) -> Generator[None, Any, None]:
        for picture in pictures:
            if self._tower and picture.encoding is None:
                inputs = self._process([self._processor.image_token], [[picture]])
                names = inspect.signature(self._tower).parameters
                output = self._tower(
                    **{k: inputs[k] for k in names if k in inputs}, return_dict=True
                )
                grid = inputs["image_grid_thw"].tolist() if "image_grid_thw" in inputs else None
                tokens, mark = inputs["input_ids"][0].tolist(), self.picture_token
                keys = [MediaKey(token=each, is_picture=each == mark) for each in tokens]
                self.layouts[picture] = Layout(keys, grid)
                picture.encoding = _without_layers(output)
                yield None

    def inputs(
        self, prompts: Sequence[str], pictures: Sequence[Sequence[Picture]]
    ) -> dict[str, Any]:
        """Return the network's arguments for a batch of prompts whose pictures are encoded."""
        inputs = self._process(prompts, pictures)
        if self._tower:
            inputs = {name: value for name, value in inputs.items() if "pixel" not in name}
            inputs |= encodings_of([*itertools.chain(*pictures)])
        return inputs

    def _process(
        self, prompts: Sequence[str], pictures: Sequence[Sequence[Picture]]
    ) -> dict[str, Any]:
        inputs = self._processor(
            text=list(prompts),
            images=[[picture.image for picture in each] for each in pictures],
            add_special_tokens=False,
            padding=len(prompts) > 1,
            padding_side="right",
            return_tensors="pt",
        )
        return dict(inputs.to(device=self._network.device, dtype=self._network.dtype))


def encodings_of(pictures: Sequence[Picture]) -> dict[str, Any]:
    """Return the argument that gives encoded pictures to the network."""
    return {"mm_encoder_outputs": {"image": _joined([picture.encoding for picture in pictures])}}


def _without_layers(output: Any) -> Any:
    unused = ("last_hidden_state", "hidden_states", "attentions")
    return type(output)(**{name: value for name, value in output.items() if name not in unused})


def _joined(outputs: Sequence[Any]) -> Any:
    """Return what the tower would have given for all the pictures at once."""

    def join(name: str) -> Any:
        values = [output[name] for output in outputs]
        if isinstance(values[0], torch.Tensor):
            return torch.cat(values)
        if name == "pooler_output":  # an entry for each picture
            return tuple(itertools.chain(*values))
        layers = zip(*values, strict=True)  # an entry for each of some layers
        return [
            torch.cat(each) if isinstance(each[0], torch.Tensor) else tuple(itertools.chain(*each))
            for each in layers
        ]

    return type(outputs[0])(**{name: join(name) for name in outputs[0]})

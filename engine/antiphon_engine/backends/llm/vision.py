"""This module encodes pictures for a model that transformers runs, each of them only once."""

import inspect
import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from antiphon_engine.backends.llm.local_chat import MediaKey, Work
from antiphon_engine.interfaces import Picture
from antiphon_engine.scheduling.scheduler import Batched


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
        self.batch = 1  # pictures in a pass; more only for a tower whose output `_own` can split

    def encode(self, pictures: Sequence[Picture]) -> Work[None]:
        for picture in pictures:
            if self._tower and picture.encoding is None:
                yield Batched(self._encode, picture, self.batch)

    def _encode(self, batch: Sequence[Picture]) -> list[None]:
        assert self._tower
        # Sessions may share a picture, and another may have had it encoded meanwhile.
        if pictures := [each for each in dict.fromkeys(batch) if each.encoding is None]:
            marks = [self._processor.image_token] * len(pictures)
            inputs = self._process(marks, [[each] for each in pictures])
            names = inspect.signature(self._tower).parameters
            output = self._tower(**{k: inputs[k] for k in names if k in inputs}, return_dict=True)
            output, mark = _without_layers(output), self.picture_token
            grids = inputs["image_grid_thw"].tolist() if "image_grid_thw" in inputs else None
            rows, lengths = inputs["input_ids"].tolist(), inputs["attention_mask"].sum(1).tolist()
            is_alone = len(pictures) == 1
            encodings = [output if is_alone else _own(output, at) for at in range(len(pictures))]
            for at, picture in enumerate(pictures):
                tokens = rows[at][: lengths[at]]
                keys = [MediaKey(token=each, is_picture=each == mark) for each in tokens]
                grid = grids if is_alone or not grids else [grids[at]]
                self.layouts[picture], picture.encoding = Layout(keys, grid), encodings[at]
        return [None] * len(batch)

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


def _own(output: Any, at: int) -> Any:
    """Return one picture's part of a batch's output. It is a copy, so that the rest can go."""

    def part(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value[at : at + 1].clone()
        return (value[at].clone(),)

    def split(name: str) -> Any:
        is_layered = name != "pooler_output" and not isinstance(output[name], torch.Tensor)
        return list(map(part, output[name])) if is_layered else part(output[name])

    return type(output)(**{name: split(name) for name in output})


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

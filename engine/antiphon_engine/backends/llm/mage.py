"""A Mage-VL checkpoint has its own code, which reads clips from files and has a trained gate."""

import secrets
import shutil
import tempfile
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
import transformers
from PIL.Image import Image
from torch.utils.weak import WeakIdKeyDictionary

from antiphon_engine.backends.common import hub
from antiphon_engine.backends.llm.local_chat import Prompt, Render, Work
from antiphon_engine.backends.llm.transformers_chat import TransformersModel
from antiphon_engine.context import pictures_in
from antiphon_engine.interfaces import Picture, PromptMessage
from antiphon_engine.scheduling.scheduler import Steps
from antiphon_engine.util import shared_prefix
from antiphon_protocol.process.options import ModelOptions

_VISUAL = ("pixel_values", "image_grid_thw", "patch_positions")
_CODEC_PIXELS = 150_000
_PACKAGES = [("mamba_ssm",), ("torchvision",), ("decord", "cv2")]
_CLIP = f"\ue000{secrets.token_hex(8)}"  # which no user can write


def is_mage(config: Any) -> bool:
    return "mage_vl" in config.model_type.replace("image_vl", "")


def require_packages(name: str) -> None:
    """The checkpoint imports some packages only at its first clip, which is too late to say so."""
    files = hub.model_folder(name, with_code=True).glob("*.py")
    code = "".join(file.read_text(encoding="utf-8") for file in files)
    for choices in _PACKAGES:
        if any(each in code for each in choices) and not any(map(find_spec, choices)):
            raise ValueError(f"its code needs {' or '.join(choices)}: pip install '.[mage]'")


def load_mage(options: ModelOptions, how: dict[str, Any]) -> Any:
    if options.video_backend == "codec" and not shutil.which("cv-preinfer"):
        raise ValueError("--video-backend codec needs cv-preinfer, from codec-video-prep, on PATH")
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, **how)
    if not hasattr(model, "streammind_gate_forward_segments"):
        raise ValueError("it has no streammind_gate_forward_segments, so it is no Mage-VL")
    return model


@dataclass(frozen=True)
class _Clip:
    tokens: list[int]  # those that stand for it in a prompt
    visual: dict[str, torch.Tensor]


class MageModel(TransformersModel):
    def __post_init__(self) -> None:
        super().__post_init__()
        model, options = self.network, self.options
        model.generation_config.do_sample = False
        self._reading: dict[str, Any] = {"video_backend": options.video_backend}
        if options.video_backend == "codec":
            codec = {"patch": 16, "max_pixels": _CODEC_PIXELS}
            self._reading |= {"codec_config": codec, "max_pixels": _CODEC_PIXELS}
        else:
            # With a rate, the processor passes over `num_frames`, and `max_frames` is its cap.
            most = dict.fromkeys(["num_frames", "max_frames"], options.num_frames)
            self._reading |= most | {"target_fps": options.target_fps}
        # The gate would encode a clip again for every window that it is in.
        inner = getattr(model, "model", model)
        if encode := getattr(inner, "_streammind_vision_tokens", None):
            inner._streammind_vision_tokens = _once_a_clip(encode)

    def score(self, window: Sequence[Picture]) -> Steps[float]:
        segments = []
        for picture in window:
            segments.append((yield from self._read(picture)).visual)
        with torch.no_grad():  # the gate's weights are loaded on its first run
            logits = self.network.streammind_gate_forward_segments(segments)[0]
        yield float(logits[-1].float().softmax(-1)[1])

    def prompt(
        self, messages: Sequence[PromptMessage], render: Render, *, for_gate: bool = False
    ) -> Work[Prompt]:
        """Make a prompt with only the newest clip, as the checkpoint is served elsewhere."""
        newest = next(reversed(pictures_in(messages)), None)

        def as_text(message: PromptMessage) -> PromptMessage:
            parts = (_CLIP if part is newest else part for part in message.parts)
            return PromptMessage(
                message.role, [part for part in parts if not isinstance(part, Picture)]
            )

        text = render([*map(as_text, messages)])
        if newest is None:
            return Prompt(text, [*self.prompter.encode(text)])
        clip = yield from self._read(newest)
        before, _, after = text.rpartition(_CLIP)
        tokens = [*self.prompter.encode(before), *clip.tokens]
        tokens += self.prompter.encode(after.removeprefix("\n"))
        return self.processed_prompt(text, self.token_inputs(tokens) | clip.visual)

    def _read(self, picture: Picture) -> Generator[None, Any, _Clip]:
        if picture.encoding is None:
            picture.encoding, picture.clip = self._process(picture), None
            yield None
        clip: _Clip = picture.encoding
        return clip

    def _process(self, picture: Picture) -> _Clip:
        words = {"type": "text", "text": "Describe."}
        prompt, bare = (
            self.processor.apply_chat_template(
                [{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True
            )
            for content in ([{"type": "video"}, words], [words])
        )
        with tempfile.TemporaryDirectory(prefix="antiphon-") as folder:
            file = Path(folder, "clip.mp4")
            if picture.clip:
                file.write_bytes(picture.clip)
            else:
                _write_clip(picture.image, file)
            inputs = self.processor(
                text=[prompt],
                videos=[str(file)],
                return_tensors="pt",
                padding=False,
                **self._reading,
            )
        # The clip's tokens are those that the same prompt lacks without it.
        tokens, others = inputs["input_ids"][0].tolist(), self.prompter.encode(bare)
        start = shared_prefix(tokens, others)
        end = len(tokens) - shared_prefix(tokens[start:][::-1], others[start:][::-1])
        visual = {name: inputs[name].to(self.network.device) for name in _VISUAL if name in inputs}
        visual["pixel_values"] = visual["pixel_values"].to(self.network.dtype)
        return _Clip(tokens[start:end], visual)


def _once_a_clip(encode: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    encoded = WeakIdKeyDictionary()

    def remembered(pixel_values: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if pixel_values not in encoded:
            encoded[pixel_values] = encode(pixel_values, *args, **kwargs)
        tokens: torch.Tensor = encoded[pixel_values]
        return tokens

    return remembered


def _write_clip(image: Image, file: Path) -> None:
    """Write a clip that shows one frame for a second."""
    width, height = (side + side % 2 for side in image.size)
    with av.open(str(file), "w") as clip:
        stream = clip.add_stream("libx264", rate=2, width=width, height=height, pix_fmt="yuv420p")
        for _ in range(2):
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")))
        clip.mux(stream.encode(None))

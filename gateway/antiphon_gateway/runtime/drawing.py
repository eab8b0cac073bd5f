"""Has the engine draw pictures: for the image routes, for a chat, or for a watch."""

import base64
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from antiphon_gateway.conversation.state.engine_requests import drawable, require_diffusion
from antiphon_gateway.parsing import checked
from antiphon_gateway.runtime.engine_jobs import EngineJobs
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode, RequestError, refuse_given
from antiphon_protocol.sampling import Encoding, Sampling, require_words

Count = Annotated[int, Meta(ge=1, le=limits.IMAGES_IN_A_REQUEST)]

# Fields that no pipeline has, with the values that ask for nothing but the usual.
_FIXED = {
    "quality": (("auto", "standard", "medium", "lossless"), "Set num_inference_steps instead"),
    "complexity": (("medium",), "Set num_inference_steps instead"),
    "style": (("vivid",), "Describe the style in the prompt"),
    "input_fidelity": (("low",), "Set strength instead"),
    "num_frames": ((1, "1"), "A picture has one frame"),
}


class DrawingFields(Sampling, kw_only=True):
    layers: object = None
    quality: object = None
    style: object = None
    complexity: object = None
    input_fidelity: object = None
    resolution: object = None
    num_frames: object = None
    previous_request_id: object = None

    def __post_init__(self) -> None:
        refuse_given(self, ["layers"], "No pipeline that is served draws in layers")
        refuse_given(self, ["resolution"], "Give a size")
        refuse_given(self, ["previous_request_id"], "No edit is stored; upload the picture")
        for param, (usual, cause) in _FIXED.items():
            if (value := getattr(self, param)) and value not in usual:
                raise RequestError(ErrorCode.INVALID_VALUE, f"{param}: {cause}.", param)


@dataclass
class Drawing:
    prompt: str
    sampling: Sampling
    count: int = 1
    encoding: Encoding = field(default_factory=Encoding)
    pictures: list[tuple[str, bytes]] = field(default_factory=list)  # to edit, each by its field
    mask: tuple[str, bytes] | None = None

    def check(self, engine: link.EngineInfo) -> None:
        pipeline = require_diffusion(engine)
        require_words(self.prompt)
        self.sampling = drawable(self.sampling, pipeline)
        if self.sampling.negative_prompt and not pipeline.negative_prompts:
            message = "negative_prompt: The pipeline takes none."
            raise RequestError(ErrorCode.INVALID_VALUE, message, "negative_prompt")
        for param, data in filter(None, [*self.pictures, self.mask]):
            checked(data, param)
        for param, _ in self.pictures[pipeline.edits :]:
            cause = "takes one picture" if pipeline.edits else "cannot edit a picture"
            raise RequestError(ErrorCode.INVALID_VALUE, f"{param}: The pipeline {cause}.", param)
        if self.mask and not pipeline.masks:
            param = self.mask[0]
            raise RequestError(ErrorCode.INVALID_VALUE, f"{param}: The pipeline takes none.", param)

    async def run(self, jobs: EngineJobs) -> AsyncIterator[tuple[bytes, str]]:
        """Yields each file that is drawn, with its size."""
        order = link.Draw(
            jobs.id, jobs.new_job(), self.prompt, self.sampling, self.count, self.encoding
        )
        for param, data in self.pictures:
            order.picture = await jobs.show(data, "picture", param)
        if self.mask:
            order.mask = await jobs.show(self.mask[1], "mask", self.mask[0])
        jobs.send(order)
        async for file in jobs.files(order.job):
            yield file


def data_url(data: bytes, format: str = "png") -> str:
    return f"data:image/{format};base64,{base64.b64encode(data).decode()}"

"""Keeps a session's pictures by the gateway's ids, and resolves the contexts that name them."""

import asyncio
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from PIL.Image import Image

from antiphon_engine.interfaces import Gate, Picture, PromptMessage, ResolvedFrame
from antiphon_engine.listen.turn_audio import Sounds
from antiphon_engine.media import pictures
from antiphon_engine.media.pictures import SceneSignature
from antiphon_protocol import link

_IN_TURN = ThreadPoolExecutor(1)  # for large pictures, so that their memory does not add up


class PictureStore:
    def __init__(self, gate: Gate | None = None) -> None:
        self._keeps_clips = gate is not None and gate.reads_clips
        self._most_pixels = gate.most_pixels if gate else None
        self._pictures: dict[str, list[Picture]] = {}
        self._scene: tuple[str, SceneSignature] | None = None  # the last camera frame kept
        self.sounds = Sounds()

    async def add(self, show: link.Show) -> link.MediaRead:
        try:
            if show.kind in ("clip", "video"):
                images = await asyncio.to_thread(pictures.decode_clip, show.data)
            else:
                images = [await _decoded(show)]
        except pictures.MediaError as error:
            return link.MediaRead(show.session, show.id, error=str(error))
        read = link.MediaRead(show.session, show.id)
        if show.kind in ("frame", "clip"):
            scene = SceneSignature(images[-1])
            if len(images) == 1 and not self._is_new(scene):
                return link.MediaRead(show.session, show.id, unchanged=True)
            self._scene, read.look = (show.id, scene), pictures.thumbnail(images[-1])
            if self._most_pixels:
                images = await asyncio.to_thread(pictures.shrunk, images, self._most_pixels)
            if show.wants_still:
                read.still = await asyncio.to_thread(pictures.small_jpeg, images[-1])
        if show.kind == "clip" and self._keeps_clips:
            self._pictures[show.id] = [Picture(images[-1], clip=show.data)]
        else:
            self._pictures[show.id] = [Picture(image) for image in images]
        return read

    def forget(self, ids: Iterable[str]) -> None:
        # A job that is using one keeps its own reference.
        for picture_id in ids:
            self._pictures.pop(picture_id, None)

    def resolve(self, context: link.Context) -> list[PromptMessage]:
        def parts(part: link.Part) -> Sequence[str | Picture | link.ToolUse]:
            if isinstance(part, link.SoundRef):
                return [self.sounds.resolve(part)]
            return self._pictures.get(part.id, []) if isinstance(part, link.PictureRef) else [part]

        return [
            PromptMessage(message.role, [each for part in message.parts for each in parts(part)])
            for message in context
        ]

    def image(self, picture_id: str | None) -> Image | None:
        return self._pictures[picture_id][-1].image if picture_id in self._pictures else None

    def views(self, moments: Sequence[link.GateFrame]) -> list[ResolvedFrame]:
        return [ResolvedFrame(each, self._pictures.get(each.picture, [])) for each in moments]

    def _is_new(self, scene: SceneSignature) -> bool:
        if self._scene is None or self._scene[0] not in self._pictures:
            return True
        return scene.differs_from(self._scene[1])


async def _decoded(show: link.Show) -> Image:
    threads = _IN_TURN if await asyncio.to_thread(pictures.is_large, show.data) else None
    decode = partial(pictures.decode_picture, show.data, as_mask=show.kind == "mask")
    return await asyncio.get_running_loop().run_in_executor(threads, decode)

"""Keeps a session's pictures by the gateway's ids, and resolves the contexts that name them."""

import asyncio
import itertools
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from weakref import WeakKeyDictionary

from PIL.Image import Image

from antiphon_engine.interfaces import Gate, Note, Picture, PromptMessage, ResolvedFrame, SceneNote
from antiphon_engine.listen.turn_audio import Sounds
from antiphon_engine.media import pictures
from antiphon_engine.media.pictures import SceneSignature
from antiphon_protocol import link

_IN_TURN = ThreadPoolExecutor(1)  # for large pictures, so that their memory does not add up
_SAMPLED_FRAMES = 8


class RecentFrames:
    """This keeps a few of a camera's frames, the more thinly the older they are."""

    def __init__(self) -> None:
        self._frames: list[Picture] = []
        self._numbers: WeakKeyDictionary[Picture, int] = WeakKeyDictionary()
        self._count = itertools.count()

    def add(self, pictures: Iterable[Picture]) -> None:
        for picture in pictures:
            self._numbers[picture] = now = next(self._count)
            self._frames.append(picture)
            if len(self._frames) > _SAMPLED_FRAMES:
                ages = [now + 1 - self._numbers[each] for each in self._frames]
                inner = range(1, len(ages) - 1)
                del self._frames[min(inner, key=lambda at: ages[at - 1] / ages[at + 1])]

    def between(self, first: Picture | None, last: Picture) -> list[Picture]:
        """Return the frames after `first` and before `last`; with none, all before `last`."""
        low, high = self._numbers.get(first, -1) if first else -1, self._numbers.get(last, 0)
        before = [each for each in self._frames if self._numbers[each] < high]
        return [each for each in before if self._numbers[each] > low] or before


class PictureStore:
    def __init__(self, gate: Gate | None = None, *, samples_frames: bool = False) -> None:
        self.recent = RecentFrames() if samples_frames else None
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
        if from_camera := show.kind in ("frame", "clip"):
            scene = SceneSignature(images[-1])
            if len(images) == 1 and not (show.is_resent or self._is_new(scene)):
                return link.MediaRead(show.session, show.id, unchanged=True)
            self._scene, read.look = (show.id, scene), pictures.thumbnail(images[-1])
            if self._most_pixels:
                images = await asyncio.to_thread(pictures.shrunk, images, self._most_pixels)
            if show.wants_still:
                read.still = await asyncio.to_thread(pictures.small_jpeg, images[-1])
        if show.kind == "clip" and self._keeps_clips:
            self._pictures[show.id] = [Picture(images[-1], clip=show.data, from_camera=True)]
        else:
            self._pictures[show.id] = [Picture(image, from_camera=from_camera) for image in images]
        if self.recent and from_camera:
            self.recent.add(self._pictures[show.id])
        return read

    def forget(self, ids: Iterable[str], *, camera_is_off: bool = False) -> None:
        if self.recent and camera_is_off:
            self.recent = RecentFrames()
        # A job that is using one keeps its own reference.
        for picture_id in ids:
            self._pictures.pop(picture_id, None)

    def resolve(self, context: link.Context) -> list[PromptMessage]:
        def parts(part: link.Part) -> Sequence[str | Picture | link.ToolUse]:
            if isinstance(part, link.SoundRef):
                return [self.sounds.resolve(part)]
            if isinstance(part, link.Note):
                return [(SceneNote if part.tells_of_scene else Note)(part.text)]
            return self._pictures.get(part.id, []) if isinstance(part, link.PictureRef) else [part]

        return [
            PromptMessage(message.role, [each for part in message.parts for each in parts(part)])
            for message in context
        ]

    def frames_before(self, frame: Picture, since: Picture | None) -> list[Picture]:
        return self.recent.between(since, frame) if self.recent else []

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

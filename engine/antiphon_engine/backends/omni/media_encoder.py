"""This module makes the thinker's prompt. Each picture and sound goes through its tower once."""

import itertools
import re
import secrets
from collections.abc import Generator, Sequence
from typing import Any

import torch

from antiphon_engine.backends.llm.local_chat import Key, Prompt, Render, Work
from antiphon_engine.backends.omni.kv_cache import MediaRow
from antiphon_engine.backends.prompt.template import Prompter
from antiphon_engine.interfaces import HEARING_RATE, Picture, PromptMessage, Spoken
from antiphon_engine.util import Floats
from antiphon_protocol.link import ToolUse


class MediaEncoder:
    def __init__(self, thinker: Any, processor: Any, prompter: Prompter) -> None:
        self._thinker, self._processor, self._prompter = thinker, processor, prompter
        self._mark = f"\ue000{secrets.token_hex(8)}"  # which no user can write

    def prompt(self, messages: Sequence[PromptMessage], render: Render) -> Work[Prompt]:
        media: list[Picture | Spoken] = []
        text = render([self._with_marks(message, media) for message in messages])
        first, *rest = re.split(rf"{self._mark}(\d+);", text)
        keys: list[Key] = [*self._prompter.encode(first)]
        for number, words in zip(rest[::2], rest[1::2], strict=True):
            keys += yield from self._span(media[int(number)])
            keys += self._prompter.encode(words)
        return Prompt(text, keys)

    def _with_marks(self, message: PromptMessage, media: list[Picture | Spoken]) -> PromptMessage:
        """Return the message as text, with a numbered mark for each thing added to `media`."""
        parts: list[str | ToolUse] = []
        after_mark = False
        for part in message.parts:
            is_mark = isinstance(part, Picture | Spoken)
            if isinstance(part, Picture | Spoken):
                media.append(part)
                part = f"{self._mark}{len(media) - 1};"
            # Separate texts would be set on separate lines.
            if (is_mark or after_mark) and isinstance(part, str) and parts:
                last = parts.pop()
                parts += [last + part] if isinstance(last, str) else [last, part]
            else:
                parts.append(part)
            after_mark = is_mark
        return PromptMessage(message.role, parts)

    def _span(self, part: Picture | Spoken) -> Generator[None, Any, list[Key]]:
        marks = self._processor
        if isinstance(part, Picture):
            if part.encoding is None:
                part.encoding = self._encode_picture(part)
                yield None
            rows, ends = part.encoding, marks.vision_bos_token + marks.vision_eos_token
        else:
            if (sound := part.recording).encoding is None:
                sound.encoding = yield from self._encode_sound(sound.samples)
            rows, ends = sound.encoding, marks.audio_bos_token + marks.audio_eos_token
        start, end = self._prompter.encode(ends)
        return [start, *rows, end]

    def _encode_picture(self, picture: Picture) -> list[MediaRow]:
        images = self._processor.image_processor
        inputs = images([picture.image], return_tensors="pt").to(self._thinker.device)
        seen = self._thinker.get_image_features(
            inputs["pixel_values"], inputs["image_grid_thw"], return_dict=True
        )
        _, height, width = (inputs["image_grid_thw"][0] // images.merge_size).tolist()
        cells = itertools.product(range(height), range(width))
        deeper = torch.stack([layer[0] for layer in seen.deepstack_features], dim=1)
        return list(map(MediaRow, seen.pooler_output[0], cells, deeper))

    def _encode_sound(self, samples: Floats) -> Generator[None, Any, list[MediaRow]]:
        tower = self._thinker.model.audio_tower
        features = self._processor.feature_extractor(
            samples, sampling_rate=HEARING_RATE, padding=True, truncation=False, return_tensors="pt"
        )["input_features"][0].to(tower.device)
        # The tower attends within windows, so each can be a step. A last one of less than a
        # chunk stays with the one before, since alone it would be padded differently.
        window, chunk = tower.config.n_window_infer, 2 * tower.config.n_window
        cuts = list(range(window, features.shape[1] - chunk + 1, window))
        rows: list[MediaRow] = []
        for piece in features.tensor_split(cuts, dim=1):
            length = torch.tensor([piece.shape[1]], device=tower.device)
            vectors = tower(piece, feature_lens=length).last_hidden_state
            rows += [MediaRow(each, is_picture=False) for each in vectors]
            yield None
        return rows

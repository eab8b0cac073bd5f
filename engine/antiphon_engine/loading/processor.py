"""Loads a vision model's processor without its video part, which needs torchvision.

Clips reach a model as pictures, so nothing is lost.
"""

from typing import Any

import transformers


class _NoVideo:
    def check_argument_for_proper_class(self, name: str, argument: Any) -> None:
        """transformers would refuse `False`, which is given so that it loads no video part."""


def load_processor(name: str, config: Any, *, trust_remote_code: bool = False) -> Any:
    known = transformers.PROCESSOR_MAPPING.get(type(config), None)
    if known and "video_processor" in known.get_attributes():
        kind: Any = type(known.__name__, (_NoVideo, known), {})
        processor = kind.from_pretrained(
            name, video_processor=False, trust_remote_code=trust_remote_code
        )
    else:
        processor = transformers.AutoProcessor.from_pretrained(
            name, trust_remote_code=trust_remote_code
        )
    if getattr(getattr(processor, "image_processor", None), "do_image_splitting", False):
        processor.image_processor.do_image_splitting = False  # or one frame costs thirteen
    return processor

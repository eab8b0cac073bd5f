"""Names the models for each size of machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    model: str
    asr: str
    voices: tuple[str, ...]


_LARGE_WHISPER = "openai/whisper-large-v3-turbo"
_KOKORO = ("af_heart", "am_michael")

PRESETS = {
    "cpu": Preset(
        "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
        "openai/whisper-base",
        ("en_US-ljspeech-medium", "en_US-john-medium"),
    ),
    "24gb": Preset("Qwen/Qwen3-VL-4B-Instruct", _LARGE_WHISPER, _KOKORO),
    "80gb": Preset("Qwen/Qwen3-VL-30B-A3B-Instruct", _LARGE_WHISPER, _KOKORO),
}

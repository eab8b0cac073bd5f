"""Names the models for each size of machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    model: str
    asr: str
    voices: tuple[str, ...]
    vision_model: str = ""  # if the chat model cannot see
    temperature: float | None = None  # in place of the chat model's own
    draft_model: str = ""


_LARGE_WHISPER = "openai/whisper-large-v3-turbo"
_SMALL_VISION, _BASE_WHISPER = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct", "openai/whisper-base"
_PIPER = ("en_US-ljspeech-medium", "en_US-john-medium")
_KOKORO = ("af_heart", "am_michael")

PRESETS = {
    "small": Preset(_SMALL_VISION, _BASE_WHISPER, _PIPER),
    "cpu": Preset(
        "HuggingFaceTB/SmolLM3-3B",
        _BASE_WHISPER,
        _PIPER,
        _SMALL_VISION,
        temperature=0.2,
        draft_model="HuggingFaceTB/SmolLM2-135M-Instruct",
    ),
    "24gb": Preset("Qwen/Qwen3-VL-4B-Instruct", _LARGE_WHISPER, _KOKORO),
    "80gb": Preset("Qwen/Qwen3-VL-30B-A3B-Instruct", _LARGE_WHISPER, _KOKORO),
}

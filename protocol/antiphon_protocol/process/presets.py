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
_SMOL_LM, _SMALL_WHISPER = "HuggingFaceTB/SmolLM3-3B", "openai/whisper-small"
_QWEN_4B = "Qwen/Qwen3-VL-4B-Instruct"
_KOKORO = ("af_heart", "am_michael")

# SmolLM3 gets more facts wrong at its own temperature of 0.6. The Qwen models see, know tools and
# answer without reasoning first. The 4B leaves over a quarter of a 24 GB card to caches, and the
# 30B uses only 3B weights for a token.
PRESETS = {
    "small": Preset(_SMALL_VISION, _BASE_WHISPER, _PIPER),
    "cpu": Preset(
        _SMOL_LM,
        _BASE_WHISPER,
        _PIPER,
        _SMALL_VISION,
        temperature=0.2,
        draft_model="HuggingFaceTB/SmolLM2-135M-Instruct",
    ),
    "8gb": Preset("Qwen/Qwen3-VL-2B-Instruct", _SMALL_WHISPER, _KOKORO),
    "12gb": Preset(_SMOL_LM, _SMALL_WHISPER, _KOKORO, _SMALL_VISION, temperature=0.2),
    "16gb": Preset(_QWEN_4B, _SMALL_WHISPER, _KOKORO),
    "24gb": Preset(_QWEN_4B, _LARGE_WHISPER, _KOKORO),
    "80gb": Preset("Qwen/Qwen3-VL-30B-A3B-Instruct", _LARGE_WHISPER, _KOKORO),
}

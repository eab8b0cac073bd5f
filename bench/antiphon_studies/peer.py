"""Compares Antiphon with Hugging Face's speech-to-speech, with the same models and silence."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import msgspec

from antiphon_bench import run as harness
from antiphon_bench.options import REPLY_TOKENS, SILENCE_MS
from antiphon_bench.page import page
from antiphon_bench.plan import Plan, Server, voice_settings
from antiphon_protocol.process.options import ModelOptions
from antiphon_protocol.session import DEFAULT_INSTRUCTIONS
from antiphon_studies import others, people, plain, solo

_PYTHON, _SCRIPTS, _OUT = Path(".cache/peer/bin/python"), Path("bench/peer"), Path(".cache/bench")
_TARGETS = {"wait_p95": 4.0 * SILENCE_MS, "stalled": 0.05, "failures": 0.0, "refused": 0.0}
_MODELS = ModelOptions(preset="small")
_PEER_CALLS = 4  # each has a pipeline of its own, loaded beforehand


def run(flags: list[str]) -> None:
    _OUT.mkdir(parents=True, exist_ok=True)
    with solo.serving(["--max-sessions=64", *flags]) as (ours, _), _peer() as theirs:
        plan = Plan(server=ours, script=people.short_recordings(), settings=voice_settings())
        for name, seconds in (("race", 200), ("ramp", 100)):
            round = msgspec.structs.replace(plan, seconds=seconds, interruptions=0.15)
            results = harness.measure(
                round, {"Antiphon": ours, "speech-to-speech": theirs}, _TARGETS, ramp=name == "ramp"
            )
            harness.show(results)
            (_OUT / f"{name}.json").write_bytes(msgspec.json.encode(results))
            (_OUT / f"{name}.html").write_text(page(results), encoding="utf-8")
    print(f"The reports are in {_OUT}.")


@contextlib.contextmanager
def _peer() -> Iterator[Server]:
    """With its fastest stages for a CPU: faster-whisper in int8, and llama.cpp."""
    slots = ["--parallel", _PEER_CALLS, "--ctx-size", 4_096 * _PEER_CALLS]
    voice = plain.voice_file(_MODELS.voice[0])
    with (
        others.llama_server(_MODELS.model, "--predict", REPLY_TOKENS, *slots) as writer,
        others.serving(_PYTHON, _SCRIPTS / "talker.py", voice) as talker,
    ):
        options = {
            "stt": "faster-whisper",
            "faster_whisper_stt_model_name": _faster_whisper(),
            "faster_whisper_stt_compute_type": "int8",
            "llm_backend": "chat-completions",
            "responses_api_base_url": f"{writer}/v1",
            "responses_api_api_key": "none",
            "init_chat_prompt": DEFAULT_INSTRUCTIONS,
            "stream_batch_sentences": 1,
            "tts": "openai",
            "openai_tts_base_url": f"{talker}/v1",
            "openai_tts_sample_rate": 16_000,
            "min_silence_ms": SILENCE_MS,
            "speculative_reopen_ms": 0,  # or it would hold each answer for longer than that
            "num_pipelines": _PEER_CALLS,
        }
        given = [f"--{name}={value}" for name, value in options.items()]
        given += ["--no_smart_turn", "--no_enable_live_transcription", "--port"]
        with others.serving(_PYTHON, _SCRIPTS / "serve.py", "serve", *given) as url:
            yield Server(url)


def _faster_whisper() -> Path:
    if not (folder := _OUT / "faster-whisper").exists():
        converter, partial = _PYTHON.with_name("ct2-transformers-converter"), f"{folder}.part"
        how = ["--force", "--copy_files", "tokenizer.json", "preprocessor_config.json"]
        subprocess.run(
            [converter, "--model", _MODELS.asr, "--output_dir", partial, *how], check=True
        )
        shutil.move(partial, folder)
    return folder

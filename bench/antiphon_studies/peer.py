"""Compares Antiphon with Hugging Face's speech-to-speech, with the same models and silence."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from antiphon_bench import run as harness
from antiphon_bench.options import REPLY_TOKENS, SILENCE_MS
from antiphon_bench.own_server import own_server
from antiphon_bench.page import page
from antiphon_bench.plan import Plan, Server, voice_settings
from antiphon_protocol.process.options import ModelOptions
from antiphon_protocol.session import DEFAULT_INSTRUCTIONS
from antiphon_studies import others, people

_OUT = Path(".cache/bench")
_TARGETS = {"wait_p95": 4.0 * SILENCE_MS, "stalled": 0.05, "failures": 0.0, "refused": 0.0}
_SECONDS = {"race": 200, "ramp": 100}
_PEER_CALLS = 4  # each has a pipeline of its own, loaded beforehand


def run(flags: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--preset", choices=["cpu", "small"], default="cpu")
    parser.add_argument("--rounds", nargs="+", choices=_SECONDS, default=_SECONDS)
    given, flags = parser.parse_known_args(flags)
    _OUT.mkdir(parents=True, exist_ok=True)
    with (
        own_server(f"--preset={given.preset}", "--max-sessions=64", *flags) as own,
        _peer(ModelOptions(preset=given.preset)) as theirs,
    ):
        ours = Server(own.url)
        plan = Plan(server=ours, script=people.short_recordings(), settings=voice_settings())
        for name in given.rounds:
            round = msgspec.structs.replace(plan, seconds=_SECONDS[name], interruptions=0.15)
            results = harness.measure(
                round, {"Antiphon": ours, "speech-to-speech": theirs}, _TARGETS, ramp=name == "ramp"
            )
            harness.show(results)
            (_OUT / f"{name}.json").write_bytes(msgspec.json.encode(results))
            (_OUT / f"{name}.html").write_text(page(results), encoding="utf-8")
    print(f"The reports are in {_OUT}.")


@contextlib.contextmanager
def _peer(models: ModelOptions) -> Iterator[Server]:
    """With its fastest stages for a CPU: faster-whisper in int8, and llama.cpp."""
    slots = ["--parallel", _PEER_CALLS, "--ctx-size", 4_096 * _PEER_CALLS]
    with (
        others.llama_server(
            models.model, "--predict", REPLY_TOKENS, "--reasoning", "off", *slots
        ) as writer,
        others.piper_server(models.voice[0]) as talker,
    ):
        options = {
            "stt": "faster-whisper",
            "faster_whisper_stt_model_name": others.faster_whisper(models.asr),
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
        with others.serving(others.PYTHON, others.SCRIPTS / "serve.py", "serve", *given) as url:
            yield Server(url)

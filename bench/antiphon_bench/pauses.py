"""Plays recorded turns whose pauses are labelled, and sees where a server ends them."""

import asyncio
import csv
import math
import time
from collections import defaultdict
from pathlib import Path
from typing import Literal

import msgspec

from antiphon_bench.microphone import Microphone
from antiphon_bench.records import Samples
from antiphon_bench.speech import LabelledTurn, Utterance
from antiphon_bench.wire import Failure, Wire, error_in
from antiphon_client.internal.files import RATE, read_audio
from antiphon_protocol.errors import CommandError

LONGEST_SILENCE = 10.0  # seconds; a turn that has not ended by then counts as this
_LABEL_SECONDS = 0.1  # how far off a label may be


class _Label(msgspec.Struct):
    audio_file: str
    pause_start: float
    pause_end: float
    label: Literal["hold", "eot"]

    def __post_init__(self) -> None:
        if not 0 <= self.pause_start <= self.pause_end < math.inf:
            raise ValueError("Expected a pause that ends after it starts")


def labelled_turns(folder: str) -> list[LabelledTurn]:
    file, by_recording = Path(folder, "labels.csv"), defaultdict[str, list[_Label]](list)
    try:
        rows = csv.DictReader(file.read_text("utf-8-sig").splitlines(), skipinitialspace=True)
        for row in rows:
            if any(row.values()):
                cells = {k.strip(): v.strip() for k, v in row.items() if k and v}
                label = msgspec.convert(cells, _Label, strict=False)
                by_recording[label.audio_file].append(label)
    except OSError as error:
        raise CommandError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CommandError(f"Cannot read {file}: save it as UTF-8.") from None
    except (msgspec.ValidationError, csv.Error) as error:
        raise CommandError(f"{file}, line {rows.line_num}: {error}.") from None
    if not by_recording:
        raise CommandError(f"{file} has no labels.")
    return [_turn(file.parent / name, labels) for name, labels in by_recording.items()]


def _turn(recording: Path, labels: list[_Label]) -> LabelledTurn:
    *holds, last = sorted(labels, key=lambda each: each.pause_start)
    if last.label != "eot" or any(each.label != "hold" for each in holds):
        raise CommandError(f"The last pause of {recording}, and no other, must be labelled eot.")
    pcm = read_audio(str(recording))[: 2 * round(last.pause_end * RATE)]
    if len(pcm) < 2 * (last.pause_start - _LABEL_SECONDS) * RATE:
        raise CommandError(f"{recording} ends before its last pause starts.")
    return LabelledTurn(
        pcm, [each.pause_end - each.pause_start for each in holds], last.pause_start
    )


async def play(wire: Wire, microphone: Microphone, turn: LabelledTurn, samples: Samples) -> None:
    began, _ = microphone.say(Utterance(turn.pcm, 0.0, None))
    ended, silence = began + turn.end, LONGEST_SILENCE
    samples.holds += len(turn.holds)
    try:
        async with asyncio.timeout(ended + LONGEST_SILENCE - time.monotonic()):
            while True:
                event = await wire.receive()
                if event.get("type") == "error":
                    raise Failure(error_in(event))
                if event.get("type") != "input_audio_buffer.speech_stopped":
                    continue
                # A slow server may tell of an earlier pause after the turn has really ended.
                now, ms = time.monotonic(), event.get("audio_end_ms")
                if (now if ms is None else microphone.began + ms / 1000) > ended - _LABEL_SECONDS:
                    silence = max(0.0, now - ended)
                    break
                samples.cut_offs += 1
    except TimeoutError:
        pass
    samples.silences.append(silence)


def by_silence_alone(turns: list[LabelledTurn]) -> list[tuple[float, float]]:
    """Returns, for some silences in milliseconds, the share of labelled holds that are longer."""
    holds = [seconds for turn in turns for seconds in turn.holds]
    # Labels are rounded, so the silences lie between their steps.
    silences = range(250, 1_551, 100) if holds else ()
    return [(ms, sum(each * 1000 > ms for each in holds) / len(holds)) for ms in silences]

import asyncio
import itertools
import random

import av
import numpy as np
import pytest

from antiphon_engine.backends.asr.silero import Silero
from antiphon_engine.media.pcm import Resampler, from_bytes, to_bytes
from antiphon_engine.session.session import Session
from antiphon_protocol import link
from antiphon_protocol.audio import AudioFormat
from tests.support.fakes import FakeModels
from tests.support.media import noise, silence, speech
from tests.support.waiting import until


async def hear(scheduler, inputs, detector=None, turns=None, rate=24_000, **settings):
    """The edges reported, and the audio transcribed for each turn."""
    reports, fakes = [], FakeModels(scheduler)
    session = Session("s", fakes.models(detector), scheduler, reports.append)
    session.handle(link.Listen("s", **{"silence_ms": 500, **settings}))
    for each in inputs:
        session.handle(
            link.Audio("s", AudioFormat(rate=rate), data=each)
            if isinstance(each, bytes)
            else each("s")
        )
    session.handle(link.Sync("s"))

    def of(kind):
        return [report for report in reports if isinstance(report, kind)]

    def finals():
        return sorted((r for r in of(link.Transcript) if r.final), key=lambda r: r.turn)

    await until(lambda: of(link.Synced) and len(finals()) == (turns or len(of(link.TurnEnded))))
    await session.close()
    by_name = {f"<{len(audio)}>": audio for audio in fakes.heard}
    edges = zip(of(link.SpeechBegan), of(link.TurnEnded), strict=False)
    heard = [[by_name[name] for name in report.text.split()] for report in finals()]
    return [(began.start_ms, ended.end_ms) for began, ended in edges], heard


async def test_turn_times_follow_the_protocols_example(scheduler):
    [(start, end)], _ = await hear(scheduler, [silence(1) + noise(1.5, 0.2) + silence(1)])
    assert start == pytest.approx(700, abs=32)
    assert 3000 <= end <= 3000 + 32


async def test_the_result_is_the_same_however_the_audio_is_cut(scheduler):
    pcm = b"".join(
        silence(0.7) + speech(text) for text in ["Hello there.", "No.", "What time is it?"]
    )
    pcm += silence(1)
    rng, cuts = random.Random(0), [0]
    while cuts[-1] < len(pcm):
        cuts.append(cuts[-1] + rng.choice([2, 962, 958, 4802]))
    pieces = [pcm[start:end] for start, end in itertools.pairwise(cuts)]
    whole_edges, whole = await hear(scheduler, [pcm], Silero())
    cut_edges, cut = await hear(scheduler, pieces, Silero())
    assert len(whole_edges) == 3 and cut_edges == whole_edges
    assert all(np.array_equal(a[0], b[0]) for a, b in zip(whole, cut, strict=True))


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
async def test_the_declared_rate_is_honoured(scheduler, rate):
    pcm = silence(1, rate) + speech("Hello there.", rate) + silence(1, rate)
    [edges], _ = await hear(scheduler, [pcm], rate=rate)
    [expected], _ = await hear(scheduler, [silence(1) + speech("Hello there.") + silence(1)])
    assert edges == pytest.approx(expected, abs=32)


async def test_the_silence_is_counted_from_the_last_sound_of_real_speech(scheduler, recordings):
    errors = []
    for recording in recordings:
        edges, _ = await hear(scheduler, [silence(0.5) + recording.pcm + silence(1)], Silero())
        errors.append(edges[-1][1] - (1000 + len(recording.pcm) / 48))
    assert 0 <= np.median(errors) <= 48
    assert np.percentile(np.abs(errors), 90) < 100, errors


async def test_unbroken_speech_is_cut_into_segments_that_whisper_can_take(scheduler):
    _, [segments] = await hear(scheduler, [noise(70, 0.2) + silence(1)])
    assert max(map(len, segments)) <= 30 * 16_000
    assert sum(map(len, segments)) == pytest.approx(70.1 * 16_000, abs=1_000)


async def test_commit_and_clear_apply_where_they_arrive(scheduler):
    inputs = [noise(3, 0.2), link.Clear, noise(1, 0.2), link.Commit, link.Commit, noise(2, 0.2)]
    _, [[audio]] = await hear(scheduler, inputs, silence_ms=None)
    assert len(audio) == pytest.approx(16_000, abs=50)


async def test_a_turn_ends_when_its_audio_stops_arriving(scheduler):
    began = asyncio.get_running_loop().time()
    [(_, end)], _ = await hear(scheduler, [noise(1, 0.2)], turns=1, silence_ms=100)
    assert end == pytest.approx(1000, abs=3)
    assert asyncio.get_running_loop().time() - began > 1.0


def test_resampling_in_pieces_equals_one_pass():
    tone = np.sin(np.arange(24_000) * 0.1, dtype=np.float32)
    pieces = Resampler(24_000, 16_000)
    joined = np.concatenate([pieces.convert(tone[at : at + 481]) for at in range(0, 24_000, 481)])
    assert np.array_equal(joined, Resampler(24_000, 16_000).convert(tone))


@pytest.mark.parametrize(("law", "codec"), [("audio/pcmu", "mulaw"), ("audio/pcma", "alaw")])
def test_g711_is_what_ffmpeg_reads_and_writes(tmp_path, law, codec):
    samples = from_bytes(speech("Hello there.", 8_000), "audio/pcm")
    (tmp_path / "call").write_bytes(data := to_bytes(samples, law))
    with av.open(tmp_path / "call", format=codec, options={"sample_rate": "8000"}) as file:
        theirs = np.concatenate([frame.to_ndarray()[0] for frame in file.decode()]) / 32768
    assert len(data) == len(samples) and np.array_equal(from_bytes(data, law), theirs)
    assert np.square(theirs - samples).sum() < np.square(samples).sum() / 1_000  # 30 dB


def test_float_audio_that_is_not_a_number_is_silence():
    data = np.array([np.nan, np.inf, -3, 0.5], "<f4").tobytes()
    assert from_bytes(data, "audio/pcm_f32le").tolist() == [0, 1, -1, 0.5]

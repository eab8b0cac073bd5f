import pytest

import antiphon_client
from antiphon_client.internal.files import audio_writer, read_audio
from antiphon_protocol import server_events as events
from antiphon_protocol.errors import CommandError
from tests.support.media import clip, encoded, noise, photograph, speech
from tests.support.servers import antiphon

BRIEF = ["--instructions", "Answer in one short sentence."]


async def test_the_async_client_gets_typed_events(server):
    async with antiphon_client.connect(server.http) as session:
        await session.update(max_output_tokens=16, audio={"input": {"turn_detection": None}})
        await session.append_audio(speech("What is the capital of France?"))
        await session.commit()
        await session.respond()
        seen = []
        async for event in session:
            seen.append(event)
            if isinstance(event, events.ResponseDone):
                break
    assert "Paris" in event.response.output[0].content[0].transcript
    assert sum(len(e.delta) for e in seen if isinstance(e, events.AudioDelta)) > 48_000


def test_the_sync_client_reads_writes_and_times_out(server):
    with antiphon_client.connect_sync(server.url) as session:
        assert isinstance(session.receive(), events.SessionCreated)
        with pytest.raises(TimeoutError):
            session.receive(timeout=0.05)
        session.add_text("What is the capital of Italy?")
        session.respond(output_modalities=["text"], max_output_tokens=16)
        done = next(event for event in session if isinstance(event, events.TextDone))
    assert "Rome" in done.text


def test_talk_takes_and_makes_files(server, tmp_path):
    with audio_writer(str(tmp_path / "question.m4a")) as write:
        write(speech("What animal is this?"))
    (tmp_path / "cat.webm").write_bytes(clip([photograph("chelsea")] * 3, "webm", "libvpx"))
    files = ["--audio", "question.m4a", "--video", "cat.webm", "--out", "answer.mp3"]
    result = antiphon("talk", "--url", server.url, *files, *BRIEF, cwd=tmp_path)
    asked, answered, wait = result.stdout.splitlines()
    assert asked == "You: What animal is this?"
    assert answered.startswith("Antiphon: ") and "cat" in answered.lower()
    assert wait.startswith("(waited ")
    assert len(read_audio(str(tmp_path / "answer.mp3"))) > 12_000


def test_talk_takes_text_with_a_photograph(server, tmp_path):
    (tmp_path / "cat.png").write_bytes(encoded(photograph("chelsea"), "PNG"))
    files = ["--text", "[b]What animal is this?", "--video", "cat.png", "--out", "answer.wav"]
    result = antiphon("talk", "--url", server.url, *files, *BRIEF, cwd=tmp_path)
    assert result.stdout.startswith("You: [b]What animal") and "cat" in result.stdout.lower()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--audio", "missing.wav"], "Cannot read missing.wav: No such file"),
        (["--text", "Hi", "--out", "a.wav", "--url", "ws://127.0.0.1:0x"], "Cannot connect"),
    ],
)
def test_talk_explains_in_one_sentence(tmp_path, arguments, cause):
    result = antiphon("talk", *arguments, cwd=tmp_path)
    assert result.returncode == 2
    assert result.stderr.startswith(cause) and result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", ["wav", "mp3", "ogg", "opus", "flac", "m4a", "mkv", "webm"])
def test_sound_is_written_in_the_format_of_its_ending(tmp_path, ending):
    with audio_writer(path := str(tmp_path / f"answer.{ending}")) as write:
        for seed in range(5):
            write(noise(0.2, 0.1, seed))
    assert len(read_audio(path)) == pytest.approx(48_000, rel=0.1)


@pytest.mark.parametrize("name", ["answer.nonsense", "answer.png", "no/folder.wav"])
def test_a_file_that_cannot_hold_sound_is_refused(tmp_path, name):
    with pytest.raises(CommandError, match="Cannot write"), audio_writer(str(tmp_path / name)):
        pass


@pytest.mark.slow
def test_the_harness_calls_real_models_with_its_own_speech(server):
    targets = ["--target", "word_errors=25%", "wait_p99=29000"]
    result = antiphon("bench", "--url", server.url, "--seconds=20", "--reply-tokens=8", *targets)
    assert result.returncode == 0, result.stdout + result.stderr

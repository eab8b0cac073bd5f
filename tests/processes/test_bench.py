"""`antiphon bench`, against a real gateway and engine whose models cost nothing."""

import json

import pytest

from antiphon_client.internal.files import audio_writer
from tests.support.media import silence
from tests.support.parrot import PARROT, tone
from tests.support.servers import antiphon, assert_one_sentence, running

KEY = "sk-sesame"


@pytest.fixture(scope="module")
def server():
    flags = ["--port=0", "--max-sessions=3", f"--api-key={KEY}"]
    with running("serve", *flags, env=PARROT, key=KEY) as server:
        yield server.wait_ready()


@pytest.fixture
def bench(server, tmp_path):
    (tmp_path / "speech").mkdir()
    with audio_writer(str(tmp_path / "speech/one.wav")) as write:
        write(silence(0.2) + tone(0.9) + silence(0.2))
    (tmp_path / "speech/one.txt").write_text("A tone of one minute\r\n", "utf-8-sig")

    def run(*flags):
        usual = [f"--url={server.http}", f"--api-key={KEY}", "--recordings=speech"]
        files = ["--json=out.json", "--html=out.html"]
        result = antiphon("bench", *usual, *files, "--seconds=1", *flags, cwd=tmp_path)
        out = tmp_path / "out.json"
        result.data = json.loads(out.read_text()) if out.exists() else None
        result.figures = result.data and result.data["entrants"][0]["rounds"][0]["figures"]
        return result

    return run


def test_callers_in_two_processes_are_answered_interrupt_and_are_refused(bench, tmp_path):
    result = bench("--sessions=4", "--processes=2", "--seconds=7", "--interruptions=1")
    figures = result.figures
    assert result.returncode in (1, 3) and "refused is 1, over 0" in result.stdout
    assert (figures["calls"], figures["failures"], result.data["version"]) == (3, 0, 1)
    assert figures["wait_p50"] >= 480 and figures["stop_p50"] > 0 and figures["turns"] >= 6
    assert figures["word_errors"] == pytest.approx(0.2) and "timing_error_p99" in figures
    html = (tmp_path / "out.html").read_text()
    assert html.count("<svg") == 3 and KEY not in html + json.dumps(result.data)


@pytest.mark.slow
def test_a_watch_has_its_lag_measured(bench):
    result = bench("--scenario=watch", "--seconds=2", "--target", "gate_lag_p50=30000")
    assert result.returncode == 0 and "Gate lag" in result.stdout, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["camera", "soak"])
def test_two_servers_are_compared(bench, server, scenario):
    result = bench(f"--scenario={scenario}", f"--against={server.url}", f"--against-key={KEY}")
    assert result.returncode == 0 and "of the second's" in result.stdout, result.stderr


@pytest.mark.slow
def test_a_ramp_finds_where_calls_are_refused(bench):
    result = bench("--ramp", "--target=wait_p95=20000")
    assert result.returncode == 0 and result.data["entrants"][0]["capacity"] == 3, result.stdout


def test_a_config_file_reaches_the_server_that_the_bench_starts(tmp_path):
    (tmp_path / "a.toml").write_text('no_memory = "perhaps"')
    result = antiphon("bench", "--config=a.toml", "--seconds=1", cwd=tmp_path)
    assert result.returncode == 2 and "no_memory" in result.stderr, result.stderr


@pytest.mark.slow
def test_a_video_is_steered(helios, tmp_path):
    with running("serve", "--port=0", f"--model={helios}") as server:
        flags = [f"--url={server.wait_ready().url}", "--scenario=video", "--seconds=12"]
        result = antiphon("bench", *flags, "--target=steer_lag_p50=30000")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--api-key=wrong", "API key"),
        ("--html=no/folder.html", "Cannot write no/folder.html"),
        ("--recordings=missing.wav", "Cannot read missing.wav"),
    ],
)
def test_a_mistake_is_named_before_any_round(bench, flag, cause):
    assert_one_sentence(bench(flag), cause)


def test_labelled_turns_give_cut_offs_against_silence_through_a_telephone(bench, tmp_path):
    with audio_writer(str(tmp_path / "speech/a turn.wav")) as write:
        write(tone(0.3) + silence(0.2) + tone(0.3) + silence(0.8) + tone(0.3) + silence(0.2))
    rows = ["audio_file, pause_start,pause_end,label,note", "a turn.wav,0.3,0.5,hold,"]
    rows += ["a turn.wav,1.9,2.1,eot ,last", "a turn.wav,0.8,1.6,hold,", ",,,,", ""]
    (tmp_path / "speech/labels.csv").write_text("\r\n".join(rows), "utf-8-sig")
    session = '--session={"audio": {"input": {"turn_detection": {"type": "server_vad"}}}}'
    flags = ["--scenario=pauses", "--labelled-turns=speech", session]
    result = bench(*flags, "--telephone", "--noise-db=-60", "--echo=0.2")
    assert result.figures["cut_offs"] == 0.5 and result.figures["silence_mean"] > 450, result.stdout
    assert "Silence alone, by the labels" in (tmp_path / "out.html").read_text()
    (tmp_path / "speech/labels.csv").write_text(f"{rows[0]}\na turn.wav,0.3,soon,eot")
    assert_one_sentence(bench(*flags), "labels.csv, line 2", "pause_end")

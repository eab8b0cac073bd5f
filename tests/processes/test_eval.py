"""`antiphon eval`, against a real gateway and engine whose models cost nothing."""

import json
import socket
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image
from websockets.sync.client import connect

from antiphon_bench.evaluation.run import run
from antiphon_bench.options import EvalOptions
from antiphon_gateway.conversation.state.engine_requests import CAMERA_OFF
from antiphon_protocol.errors import CommandError
from tests.support.clerk import CLERK
from tests.support.media import clip, sound_file
from tests.support.model_server import SPEECH, model_server
from tests.support.parrot import PARROT, tone
from tests.support.servers import antiphon, assert_one_sentence, running

KEY = "sk-sesame"
HEAD = """version = 1
instructions = "You serve table 12."
[tools.weather]
parameters.properties.city.type = "string"
output = {sky = "blue"}
[tools.log]
follow_up = false
"""
PARIS = """'weather{"city": "Paris"}'"""


def case(*turns, name="one", more=""):
    listed = ", ".join(f"{{{turn}}}" for turn in turns)
    return f"[[cases]]\nname = '{name}'\n{more}\nturns = [{listed}]\n"


GOOD = case('text = "Hello.", expect.all = ["hello"]', name="good", more='tags = ["easy"]')
BAD = case('text = "Hello.", expect.all = ["goodbye"]', name="bad")


@pytest.fixture(scope="module")
def server():
    flags = ["--port=0", "--max-sessions=2", f"--api-key={KEY}"]
    with running("serve", *flags, env=CLERK, key=KEY) as server:
        yield server.wait_ready()


@pytest.fixture
def script(tmp_path):
    def write(cases):
        (file := tmp_path / "script.toml").write_text(HEAD + cases, "utf-8")
        return str(file)

    return write


@pytest.fixture
def evaluate(server, script, tmp_path):
    """It runs in this process, since starting another takes longer than a case."""

    def evaluate(cases, **options):
        out = tmp_path / "out.json"
        usual = {"url": server.http, "api_key": KEY, "repeats": 1, "json": str(out)}
        with pytest.raises(SystemExit) as ended:
            run(EvalOptions(script=script(cases), **usual | options))
        data = json.loads(out.read_text("utf-8"))
        first = data["cases"][0]["runs"][0]
        replies = [turn["reply"] for turn in first["turns"]]
        return SimpleNamespace(status=ended.value.code, data=data, replies=replies, **first)

    return evaluate


def test_typed_turns_share_a_call_and_each_run_has_its_own(evaluate):
    result = evaluate(case('text = "Red."', 'text = "Blue.", expect.all = ["red"]'), repeats=2)
    replies = [[turn["reply"] for turn in run["turns"]] for run in result.data["cases"][0]["runs"]]
    assert result.status == 0 and replies == [["Red.", "Red. Blue."]] * 2


def test_a_turn_is_spoken_by_the_servers_voice(evaluate):
    result = evaluate(case('say = "Please book me a table for tonight", expect.all = ["tone"]'))
    (turn,) = result.turns
    assert result.passed and turn["user"] == "Please book me a table for tonight"
    assert turn["heard"] == turn["reply"] == "A tone of 2 seconds."


def test_another_server_speaks_each_line_once(evaluate):
    with model_server("sk-voice") as speaker:
        speaker.next_answers((200, sound_file(tone(3), rate=16_000)), path=SPEECH)
        cases = case('say = "Hi.", expect.all = ["three seconds"]', more='voice = "echo"')
        options = {"speech_url": speaker.url, "speech_model": "a-tts", "repeats": 2}
        assert evaluate(cases, speech_key="sk-voice", **options).status == 0
        (asked,) = speaker.bodies(SPEECH)
        assert (asked["model"], asked["voice"], asked["input"]) == ("a-tts", "echo", "Hi.")
        with pytest.raises(CommandError, match=r"cannot speak the `say` turns.*Bad key"):
            evaluate(cases, **options)


def test_a_recording_with_a_pause_is_one_turn(evaluate, tmp_path):
    (tmp_path / "hi.wav").write_bytes(sound_file(tone(1) + bytes(72_000) + tone(1), rate=44_100))
    (tmp_path / "hi.txt").write_text("Good morning.\r\n", "utf-8-sig")
    result = evaluate(case('audio = "hi.wav", expect.all = ["two seconds"]'))
    assert result.passed and result.replies == ["A tone of 2 seconds."]
    assert result.turns[0]["user"] == "Good morning."


def test_a_picture_stays_and_a_camera_is_turned_off(evaluate, tmp_path):
    Image.new("RGB", (64, 48), "red").save(tmp_path / "red.png")
    (tmp_path / "red.mp4").write_bytes(clip([Image.new("RGB", (64, 48), "red")] * 3))
    turns = ['text = "A", picture = "red.png"', 'text = "B", camera = "red.mp4"']
    result = evaluate(case(*turns, 'text = "C", camera = false, expect.all = ["picture"]'))
    assert result.replies == [
        "picture A",
        "picture A picture B",
        f"picture A B {CAMERA_OFF.text} C",
    ]


def test_a_greeting_has_its_own_instructions_and_a_case_may_have_too(evaluate):
    turns = ['greet = "Welcome them."', 'text = "Recite.", expect.all = ["table"]']
    greeting, recited = evaluate(case(*turns)).replies
    assert (
        greeting.endswith(": Welcome them. Add nothing more.]") and recited == "You serve table 12."
    )
    assert evaluate(case(*turns, more='instructions = "Be brief."')).replies[1] == "Be brief."


@pytest.mark.parametrize("ending", ["Goodbye.", "Go on for ever."], ids=["ended", "endless"])
def test_an_interrupted_agent_remembers_only_what_was_heard(evaluate, ending):
    first = f'text = "Good morning. Here is the long menu of the day. {ending}"'
    second = 'text = "What did you say?", interrupt = 0.7, expect.all = ["good morning"]'
    result = evaluate(case(first, second))
    assert result.passed and [turn["interrupted"] for turn in result.turns] == [True, False]
    assert "menu" not in result.replies[1]


def test_a_reply_that_ends_in_time_is_not_interrupted(evaluate):
    result = evaluate(case('text = "Hi."', 'text = "So.", interrupt = 5, expect.all = ["so"]'))
    assert result.passed and not result.turns[0]["interrupted"]


@pytest.mark.parametrize(
    ("expect", "good", "bad", "failure"),
    [
        ('all = ["red", "blue"]', '"Blue, red."', '"Red."', "It did not say 'blue'."),
        ('any = ["red", "blue"]', '"Blue."', '"Bored."', "It said none of 'red', 'blue'."),
        ('none = ["red"]', '"Blue."', '"Red."', "It said 'red'."),
        (r"regex = '\d{3}'", '"Room 101."', '"Room 10."', r"Nothing matches '\d{3}'."),
        (r"not_regex = '\d{3}'", '"Room 10."', '"Room 101."', r"'101' matches '\d{3}'."),
        ("max_words = 2", '"Red sky."', '"A red sky."', "It said 3 words, over 2."),
        ("calls = []", '"Hi."', "'log{}'", "Expected no call, and got log()."),
        (
            'calls = [{name = "weather", arguments.city = "paris"}]',
            PARIS,
            PARIS.replace("Paris", "Rome"),
            'Expected weather("city": "paris"), and got weather("city": "Rome").',
        ),
        (
            'calls = [], expect.may_call = ["log"]',
            "'log{}'",
            PARIS,
            'Expected no call, and got weather("city": "Paris").',
        ),
        (
            'not_invented = ["city"]',
            PARIS,
            PARIS.replace("Paris", r"\u004fslo"),  # the user never says "Oslo"
            "It invented city = 'Oslo' for weather.",
        ),
    ],
)
def test_each_expectation_passes_and_fails(evaluate, expect, good, bad, failure):
    result = evaluate(case(f"text = {good}, expect.{expect}"))
    assert result.status == 0 and result.checks == [{"turn": 1, "failures": []}]
    result = evaluate(case(f"text = {bad}, expect.{expect}"))
    assert result.status == 1 and result.checks == [{"turn": 1, "failures": [failure]}]


def test_a_tool_gives_its_output_and_is_followed_up_unless_it_says_not(evaluate):
    calls = 'expect.calls = [{name = "weather"}, {name = "log"}]'
    result = evaluate(case(f"text = {PARIS}", "text = 'log{}'", more=calls))
    assert result.checks == [{"turn": None, "failures": []}]
    assert result.replies == ['{"sky":"blue"}', ""]
    assert result.turns[1]["calls"] == [
        {"name": "log", "arguments": {}, "output": "Done.", "response": 3}
    ]


def test_a_case_changes_a_tools_output_and_calls_are_chained(evaluate):
    turn = f'text = {PARIS}, expect.calls = [{{name = "weather"}}, {{name = "log"}}]'
    assert evaluate(case(turn, more="tools.weather.output = 'log{}'")).passed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Say nothing.", "The answer had no words and no call."),
        ("Fail.", "The response failed: "),
        ("Go on for ever.", "The answer did not end in 1 s."),
    ],
)
def test_a_broken_answer_fails_its_run_and_the_next_case_goes_on(evaluate, capsys, text, cause):
    turns = [f'text = "{each}", expect.none = ["sorry"]' for each in ("Hi.", text, "Bye.")]
    result = evaluate(case(*turns) + GOOD, turn_timeout=1)
    assert result.status == 1 and f"1 × Turn 2: {cause}" in capsys.readouterr().out
    assert result.data["total"] == {"runs": 2, "runs_passed": 1, "checks": 4, "checks_passed": 2}


def test_a_session_is_set_as_the_script_says_or_its_case_fails(evaluate):
    turn = 'text = "Red sky at night.", expect.max_words = 2'
    session = 'session = {max_output_tokens = 2, output_modalities = ["text"]}'
    result = evaluate(case(turn, more=session))
    assert result.passed and result.replies == ["Red sky"]
    result = evaluate(case(turn, more='session.max_output_tokens = "few"'))
    assert result.status == 1 and "max_output_tokens" in result.error and not result.turns


def test_a_turn_is_timed_to_its_first_output(evaluate):
    turns = ['text = "Think."', "text = 'log{}'", 'text = "Say nothing.", expect.max_words = 1']
    words, call, silence = (turn["first_output_seconds"] for turn in evaluate(case(*turns)).turns)
    assert words >= 0.2 and call is not None and silence is None


def test_a_pause_comes_before_its_turn_and_is_not_part_of_its_time(evaluate):
    began = time.monotonic()
    first, second = evaluate(
        case('text = "One."', 'text = "Two.", pause = 1.5, expect.all = ["two"]')
    ).turns
    assert time.monotonic() - began >= 1.5 > second["first_output_seconds"]
    assert second["input_tokens"] >= first["input_tokens"] >= 0


def test_cases_run_at_once_only_if_asked_to(evaluate):
    cases = "".join(case('text = "Meet.", expect.all = ["together"]', name=name) for name in "ab")
    assert evaluate(cases, sessions=2).status == 0
    assert evaluate(cases).data["total"]["runs_passed"] == 0


def test_runs_that_fill_the_server_are_all_admitted_and_stay_with_their_case(evaluate):
    cases = "".join(case(f'text = "{name}", expect.all = ["{name}"]', name=name) for name in "abc")
    result = evaluate(cases, sessions=2, repeats=10)
    assert result.status == 0
    for each in result.data["cases"]:
        assert [run["turns"][0]["reply"] for run in each["runs"]] == [each["name"]] * 10


def test_a_server_that_stays_full_fails_the_run(evaluate, server, monkeypatch):
    monkeypatch.setattr("antiphon_bench.evaluation.dialogue._REDIAL_SECONDS", [0.01])
    server.wait_idle()
    how = {"additional_headers": server.auth, "proxy": None}
    with connect(server.url, **how), connect(server.url, **how):
        result = evaluate(GOOD)
    assert result.status == 1 and "The server refused the call" in result.error


def test_cases_are_chosen_by_name_or_tag_and_a_share_may_fail(evaluate):
    assert evaluate(GOOD + BAD, only=["easy"]).data["tags"]["easy"]["runs_passed"] == 1
    assert [evaluate(GOOD + BAD, only=[name]).status for name in ("good", "bad")] == [0, 1]
    assert [evaluate(GOOD + BAD, min_pass_rate=rate).status for rate in (0.5, 0.51)] == [0, 1]
    with pytest.raises(CommandError, match="no case or tag 'esay'; did you mean 'easy'"):
        evaluate(GOOD, only=["esay"])


def test_a_wrong_key_address_or_path_is_no_result(evaluate, tmp_path):
    with pytest.raises(CommandError, match="API key"):
        evaluate(GOOD, api_key="sk-wrong")
    with pytest.raises(CommandError, match="Cannot write"):
        evaluate(GOOD, html=str(tmp_path / "absent/out.html"))
    with socket.socket() as deaf, pytest.raises(CommandError, match="Cannot connect"):
        deaf.bind(("127.0.0.1", 0))
        evaluate(GOOD, url=f"ws://127.0.0.1:{deaf.getsockname()[1]}")
    assert not (tmp_path / "out.json").exists()


def test_the_command_reports_a_failure_and_users_text_stays_text(server, script, tmp_path):
    markup = "<i>[bold]x</i>"
    turn = rf'text = "{markup}", expect.all = ["<u>"], expect.not_regex = "<i>|\u001b"'
    tool = f"tags = ['{markup}']\ntools.weather.output = '{markup}'"
    file = script(GOOD + case(turn, f"text = {PARIS}", name=markup, more=tool))
    flags = [f"--url={server.url}", f"--api-key={KEY}", "--json=out.json", "--html=out.html"]
    result = antiphon("eval", file, *flags, cwd=tmp_path)
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert (result.returncode, result.stderr) == (1, "") and "\x1b" not in result.stdout
    assert rows[1:3] == ["good 3 of 3 (100%) 3 of 3 (100%)", f"{markup} 0 of 3 (0%) 0 of 3 (0%)"]
    assert rows[-2].startswith("3 × Turn 1: It did not say '<u>'.")
    assert rows[-1] == "Failed: 3 of 6 (50%) runs passed, and 100% must."
    text, html = ((tmp_path / f"out.{kind}").read_text("utf-8") for kind in ("json", "html"))
    data = json.loads(text)
    assert (data["version"], data["passed"], data["cases"][1]["name"]) == (1, False, markup)
    assert "Agent: &lt;i&gt;[bold]x&lt;/i&gt;" in html and "<i>" not in html and "<u>" not in html
    assert html.count("<details open>") == 3 and KEY not in text + html


def test_a_reply_that_the_terminal_cannot_encode_is_escaped(server, script):
    flags = [f"--url={server.url}", f"--api-key={KEY}", "--repeats=1"]
    file = script(case('text = "Café.", expect.none = ["café"]'))
    result = antiphon("eval", file, *flags, env=CLERK | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr) == (1, "") and r"Caf\xe9." in result.stdout


def test_the_command_starts_a_server_if_it_is_given_none(script):
    result = antiphon("eval", script(GOOD), "--sessions=3", env=CLERK)
    assert result.returncode == 0 and "Passed: 3 of 3" in result.stdout, result.stderr


def test_the_command_names_a_mistake_before_it_starts_a_server(script):
    file = script(case('audio = "absent.wav", expect.all = ["hi"]'))
    result = antiphon("eval", file, env=PARROT | {"ANTIPHON_MODEL": "unloadable"})
    assert_one_sentence(result, "case 'one', turn 1: Cannot read", "absent.wav")


def test_the_example_runs(server, tmp_path):
    example, out = Path(__file__).parents[2] / "examples/eval.toml", tmp_path / "out.json"
    with pytest.raises(SystemExit):
        run(EvalOptions(script=str(example), url=server.url, api_key=KEY, json=str(out)))
    cases = json.loads(out.read_text("utf-8"))["cases"]
    assert {each["error"] for one in cases for each in one["runs"]} == {None}

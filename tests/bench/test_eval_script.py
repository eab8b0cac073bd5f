"""Scripts for `antiphon eval`: their mistakes, and the ways in which people save them."""

from pathlib import Path

import pytest
from PIL import Image

from antiphon_bench.evaluation.media import Media
from antiphon_bench.evaluation.script import load
from antiphon_protocol.errors import CommandError
from tests.support.media import clip

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "examples/eval.toml").read_text("utf-8").replace("restaurant", "café")
HEAD = 'version = 1\ntools.weather.parameters.properties.city.type = "string"\n'
CASE = '[[cases]]\nname = "one"\n'
TURN = f"{HEAD}{CASE}[[cases.turns]]\n"
SAID = f'{TURN}text = "Hi."\n'
EXPECT = 'expect.all = ["hi"]\n'


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "script.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        Media(str(file), cases := load(str(file)))
        return cases

    return read


def assert_refused(read, content, cause):
    with pytest.raises(CommandError) as refusal:
        read(content)
    message = str(refusal.value)
    assert cause in message and "script.toml" in message and "\n" not in message, message


MISTAKES = {
    "It must begin with `version = 1`.": "",
    "must begin with `version = 1`": SAID.replace("version = 1", "version = 2") + EXPECT,
    "missing required field `cases`": HEAD,
    "Expected `array`, got `object` in cases.": f'{HEAD}[cases]\nname = "one"',
    "'instruction' is unknown; did you mean 'instructions'?": f'instruction = ""\n{SAID}',
    "case 1: Object missing required field `name`.": SAID.replace('name = "one"', "") + EXPECT,
    "An earlier case has the same name.": SAID + EXPECT + (SAID + EXPECT).removeprefix(HEAD),
    "case 'one': It expects nothing": SAID,
    "turn 1: Its `expect` expects nothing.": SAID + "expect = {}",
    "'txet' in turn 1 is unknown; did you mean 'text'?": TURN + 'txet = "Hi."',
    "did you mean 'expect.all'?": SAID + 'all = ["hi"]',
    "did you mean 'max_words'?": SAID + "expect.max_word = 3",
    "did you mean 'output'?": f'tools.log.outputs = ""\n{SAID}{EXPECT}',
    "did you mean 'arguments'?": SAID + 'expect.calls = [{name = "weather", argument = {}}]',
    "Expected `array`, got `str` in turn 1 expect.all.": SAID + 'expect.all = "hi"',
    "Expected some text in turn 1 expect.none 2.": SAID + 'expect.none = ["a", " "]',
    "needs exactly one of": TURN + EXPECT,
    "exactly one of `text`, `say`": f'{SAID}say = "Hi."\n{EXPECT}',
    "`camera` takes files": f"{SAID}camera = true\n{EXPECT}",
    "no reply yet to interrupt": f"{SAID}interrupt = 1\n{EXPECT}",
    "turn 2: Only a spoken reply can be interrupted": (
        f'session.output_modalities = ["text"]\n{SAID}{EXPECT}'
        '[[cases.turns]]\ntext = "Stop."\ninterrupt = 1'
    ),
    "`instructions` goes beside `session`": f'session.instructions = ""\n{SAID}{EXPECT}',
    "'(' is not a regular expression": SAID + "expect.regex = '('",
    "text with backslashes goes in single quotes": SAID + r'expect.regex = "\d"',
    "expression with backslashes goes in single quotes": SAID + r'expect.not_regex = "\bno\b"',
    "path with backslashes goes in single quotes": TURN + EXPECT + r'audio = "calls\new.wav"',
    "`may_call` has no effect without `calls`.": SAID + 'expect.may_call = ["weather"]',
    "not declared; did you mean 'weather'?": SAID + 'expect.calls = [{name = "wether"}]',
    "`calls = []` cannot fail": SAID + 'expect = {calls = [], may_call = ["weather"]}',
    "'City' is not a parameter of 'weather'; did you mean 'city'?": (
        SAID + 'expect.calls = [{name = "weather", arguments.City = "Rome"}]'
    ),
    "'day' is not a parameter of any tool.": SAID + 'expect.not_invented = ["day"]',
    "absent.png: No such file": f'{SAID}picture = "absent.png"\n{EXPECT}',
    "turn 1: Cannot read": f'{TURN}audio = "script.toml"\n{EXPECT}',
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(read, cause):
    assert_refused(read, MISTAKES[cause], cause)


def test_a_video_is_no_picture(read, tmp_path):
    (tmp_path / "red.mp4").write_bytes(clip([Image.new("RGB", (64, 48), "red")] * 10))
    assert_refused(read, f'{SAID}picture = "red.mp4"\n{EXPECT}', "give it as `camera`")


def test_an_absent_script_is_named(tmp_path):
    with pytest.raises(CommandError, match=r"Cannot read .*absent\.toml: No such file"):
        load(str(tmp_path / "absent.toml"))


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["plain", "BOM"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"], ids=["CRLF", "CR"])
def test_a_byte_order_mark_and_line_endings_change_nothing(read, mark, ending):
    assert read(mark + EXAMPLE.replace("\n", ending)) == read(EXAMPLE)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_another_encoding_is_named(read, encoding):
    assert_refused(read, EXAMPLE.encode(encoding), "save it as UTF-8.")


def test_utf_16_that_is_valid_utf_8_is_named(read):
    assert_refused(read, (SAID + EXPECT).encode("utf-16-le"), "save it as UTF-8.")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("text = “Hi.”\n", "(at line 6, column 8); use straight quotes"),
        ("text = ‘Hi.’\n", "use straight quotes"),
        ('text = "Hi.”\n', "use straight quotes"),
        ('text = "Hi.”', "use straight quotes"),
        ('\u00a0text = "Hi."\n', "not non-breaking ones"),
        ('text = "“Hi”"\nsay = It’s\n', "(at line 7, column 7)."),
    ],
)
def test_what_a_word_processor_puts_in_is_named_where_it_is_the_cause(read, line, cause):
    assert_refused(read, TURN + line, cause)


def test_curly_quotes_within_text_are_text(read):
    (case,) = read(f'{TURN}text = "It’s “fine”."\n{EXPECT}')
    assert case.turns[0].text == "It’s “fine”."


def test_a_date_is_the_string_that_a_call_would_have(read):
    (case,) = read(SAID + 'expect.calls = [{name = "weather", arguments.city = 2030-01-02}]')
    assert case.turns[0].expect.calls[0].arguments == {"city": "2030-01-02"}


def test_the_manuals_script_is_valid(read):
    manual = (ROOT / "docs/eval.md").read_text("utf-8")
    (case,) = read(manual.split("```toml\n")[1].split("```")[0])
    assert case.check_count == 2

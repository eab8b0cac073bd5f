import argparse
import subprocess
import sys

import pytest

from antiphon_bench.options import BenchOptions
from antiphon_client._options import TalkOptions
from antiphon_gateway.cli import commands, flags
from antiphon_gateway.cli.sections import OTHERS, sections
from antiphon_gateway.options import RayOptions, ServerOptions, WatchOptions
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions

KNOWN = flags.fields_of([ServerOptions])


def options(*arguments, config=None):
    parser = argparse.ArgumentParser()
    flags.add_flags(parser, [ServerOptions])
    return flags.resolve(ServerOptions, vars(parser.parse_args(arguments)), config or {})


def test_a_flag_beats_a_variable_which_beats_the_file(monkeypatch):
    config = {"port": 1, "host": "::1", "max_sessions": 3}
    monkeypatch.setenv("ANTIPHON_PORT", "2")
    monkeypatch.setenv("ANTIPHON_MAX_SESSIONS", "4")
    monkeypatch.setenv("ANTIPHON_NO_AUTH", "true")
    monkeypatch.setenv("ANTIPHON_ALLOW_ORIGIN", "http://a, http://b")
    assert options("--port", "3", "--api-key", "null", config=config) == ServerOptions(
        host="::1",
        port=3,
        max_sessions=4,
        no_auth=True,
        api_key=["null"],
        allow_origin=["http://a", "http://b"],
    )


def test_a_bad_value_is_traced_to_its_source(monkeypatch):
    with pytest.raises(CommandError, match="--port is not valid"):
        options("--port", "70000")
    monkeypatch.setenv("ANTIPHON_PORT", "eighty")
    with pytest.raises(CommandError, match="ANTIPHON_PORT is not valid"):
        options()


@pytest.mark.parametrize("key", ["", "a b", "a,b", "clé"])
def test_a_key_that_a_header_or_a_list_cannot_carry_is_explained(key):
    with pytest.raises(CommandError, match=r"--api-key is not valid: .* no space or comma"):
        options("--api-key", key)


def test_a_client_takes_the_first_of_a_servers_keys(monkeypatch):
    assert flags.resolve(BenchOptions, {}, {"api_key": ["one", "two"]}).api_key == "one"
    monkeypatch.setenv("ANTIPHON_API_KEY", "three, four")
    assert flags.resolve(BenchOptions, {}, {}).api_key == "three"


def test_a_config_file_saved_on_windows_is_read(tmp_path):
    file = tmp_path / "antiphon.toml"
    file.write_bytes('\ufeffport = 9\r\napi-key = "clé"\r\n'.encode())
    assert flags.read_config(file, KNOWN) == {"port": 9, "api_key": "clé"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"prot = 9", "did you mean 'port'"),
        (b"Max-Sesions = 9", "'Max-Sesions'; did you mean 'max_sessions'"),
        (rb'host = "C:\Users"', "backslashes goes in single quotes"),
        (b"port = ", "not valid TOML"),
        ("port = 9".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_config_file_is_explained(tmp_path, content, cause):
    (file := tmp_path / "antiphon.toml").write_bytes(content)
    with pytest.raises(CommandError, match=cause):
        flags.read_config(file, KNOWN)


def test_the_gateway_and_the_help_load_no_heavy_library():
    program = (
        "import importlib.metadata as m, sys, antiphon_gateway.server.run;"
        "[entry.load() for entry in m.entry_points(group='antiphon.commands')];"
        "print({'torch', 'numpy', 'av', 'transformers', 'onnxruntime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("group", "idle", "mended", "cause"),
    [
        (RayOptions, {"ray_cpus": 4}, {"ray": "auto"}, "--ray-cpus has no effect without --ray"),
        (ModelOptions, {"tts_key": "key"}, {"tts_url": "http://a"}, "without --tts-url"),
        (
            WatchOptions,
            {"delegation_edit_url": "http://a"},
            {"delegation_kind": "router"},
            "=router",
        ),
        (TalkOptions, {"draw": "A fox", "out": "a.wav"}, {"draw": None}, "no effect with --draw"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused_and_a_key_is_not(group, idle, mended, cause):
    with pytest.raises(CommandError, match=cause):
        flags.refuse_idle([group(**idle)], idle)
    flags.refuse_idle([group(**idle)], ())
    flags.refuse_idle([group(**idle | mended)], idle)


@pytest.mark.parametrize("command", [commands.serve, commands.gateway])
def test_every_flag_has_a_section_and_the_common_ones_come_first(command):
    grouped = sections(list(flags.fields_of(command.options)))
    assert OTHERS not in grouped and next(iter(grouped)) == "Common"
    assert "port" in grouped["Common"] and len(grouped["Common"]) <= 14


@pytest.mark.parametrize(
    ("given", "meant"),
    [("--prot", "--port"), ("--api_key=k", "--api-key"), ("--max-sess", "--max-sessions")],
)
def test_a_misspelt_flag_gets_the_nearest(given, meant):
    assert flags.refusal_of([given], commands.serve.options).endswith(f"did you mean {meant}?")

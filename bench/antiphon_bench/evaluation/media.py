"""Gets the sound and pictures of a script's turns ready, before any case is run."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from antiphon_bench.evaluation.script import Case, Turn, located
from antiphon_bench.plan import Server
from antiphon_bench.speech import words_of
from antiphon_bench.wire import error_in, name_of
from antiphon_client.internal.address import realtime_url
from antiphon_client.internal.files import read_audio, read_frames
from antiphon_protocol.errors import CommandError


class Media:
    """Holds each file by its name in the script, and each spoken turn by its voice and words."""

    def __init__(self, script: str, cases: Sequence[Case]) -> None:
        self.frames: dict[str, list[bytes]] = {}
        self.recordings: dict[str, tuple[bytes, str | None]] = {}  # with their words, if known
        self.speech: dict[tuple[str, str], bytes] = {}
        self._cases, self._folder = cases, Path(script).parent
        for case in cases:
            for number, turn in enumerate(case.turns, 1):
                with located(f"{script}, case {case.name!r}, turn {number}"):
                    self._read_files(turn)

    def _read_files(self, turn: Turn) -> None:
        if turn.audio and turn.audio not in self.recordings:
            file = self._folder / turn.audio
            self.recordings[turn.audio] = read_audio(str(file)), words_of(file)
        for name in filter(None, [turn.picture, *turn.camera_files]):
            if name not in self.frames:
                self.frames[name] = read_frames(str(self._folder / name))
        if turn.picture and len(self.frames[turn.picture]) > 1:
            raise CommandError(f"{turn.picture} is a video, so give it as `camera`.")

    def synthesise(self, server: Server, model: str, timeout: float) -> None:
        """Has every `say` spoken once, so that each repeat hears the same sound."""
        lines = [(case.voice, turn.say) for case in self._cases for turn in case.turns if turn.say]
        if not lines:
            return
        headers = {"Authorization": f"Bearer {server.api_key}"} if server.api_key else {}
        with (
            located(f"{name_of(server)} cannot speak the `say` turns (see --speech-url)"),
            httpx.Client(headers=headers, timeout=timeout) as client,
        ):
            for voice, words in dict.fromkeys(lines):
                request = {"model": model, "voice": voice, "input": words, "response_format": "wav"}
                self.speech[voice, words] = _speak(client, _speech_url(server.url), request)


def _speech_url(url: str) -> str:
    """Finds the route from a server's address, its socket's, or the route's own."""
    parts = urlsplit(realtime_url(url.removesuffix("/audio/speech")))
    path = f"{parts.path.removesuffix('/realtime')}/audio/speech"
    return parts._replace(scheme=parts.scheme.replace("ws", "http"), path=path, query="").geturl()


def _speak(client: httpx.Client, url: str, request: dict[str, str]) -> bytes:
    try:
        response = client.post(url, json=request)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise CommandError(f"{str(error).rstrip('.') or 'It did not answer'}.") from None
    if not response.is_success:
        try:
            cause = error_in({"error": response.json()["error"]})
        except (ValueError, KeyError, TypeError):
            cause = f"HTTP {response.status_code}."
        raise CommandError(cause)
    # A WAV file states its rate, which for raw samples differs from server to server.
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "speech.wav")).write_bytes(response.content)
        try:
            return read_audio(str(file))
        except CommandError:
            raise CommandError("Its answer is not a sound file.") from None

"""Real `antiphon` processes on loopback, and a raw client for them."""

import asyncio
import contextlib
import json
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import httpx
import openai
import psutil
import websockets
from openai.types.realtime import RealtimeServerEvent
from prometheus_client.parser import text_string_to_metric_families
from pydantic import TypeAdapter

from tests.support.media import b64

ANTIPHON = [sys.executable, "-m", "antiphon_gateway"]
SMALL_MODELS = ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--asr", "openai/whisper-tiny"]
SMALL_SPEECH = ["--asr", "openai/whisper-tiny", "--voice", "en_US-ljspeech-medium"]
_EXTENSIONS = (
    "response.timings",
    "input_video_buffer.cleared",
    "session.heartbeat_ack",
    "session.resumed",
    "session.snapshot",
    "session.closed",
    "watch.decision",
    "watch.delegation",
    "watch.memory",
    "watch.requests",
    "output_video.chunk",
    "output_video.steer.queued",
    "output_video.done",
)
# Loading the certificate authorities for each request would take longer than the request.
_PLAIN = {"trust_env": False, "verify": httpx.create_ssl_context()}
_sdk_events = TypeAdapter(RealtimeServerEvent)


def antiphon(*arguments, **how):
    command = [*ANTIPHON, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **how)


def assert_one_sentence(result, *words):
    assert result.returncode == 2, result.stderr
    assert result.stderr.count("\n") == 1 and all(w in result.stderr for w in words), result.stderr


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    log: object
    key: str | None = None

    @property
    def http(self):
        return self.url.replace("ws://", "http://").removesuffix("/v1/realtime")

    @property
    def engine(self):
        (child,) = self.engines
        return child

    @property
    def engines(self):
        return psutil.Process(self.process.pid).children()

    @property
    def busy_engine(self):
        """The process of the engine with the most calls."""
        calls = self.metric("antiphon_engine_calls")
        address = f"engine-{max(calls, key=calls.get).split()[-1]}.trail"
        return next(
            child
            for child in self.engines
            if any(mapped.path.endswith(address) for mapped in child.memory_maps())
        )

    def metric(self, name):
        """Its values, by their one label."""
        families = text_string_to_metric_families(self.get("/metrics", headers=self.auth).text)
        samples = (sample for family in families for sample in family.samples)
        return {next(iter(s.labels.values()), ""): s.value for s in samples if s.name == name}

    @property
    def auth(self):
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def get(self, path, **how):
        return httpx.get(self.http + path, **_PLAIN | how)

    def post(self, path, body=None, **how):
        return httpx.post(self.http + path, json=body, timeout=180, **_PLAIN | how)

    def sdk(self):
        """It checks each reply against its own types."""
        http = httpx.Client(trust_env=False, timeout=600)
        how = {"max_retries": 0, "http_client": http, "_strict_response_validation": True}
        return openai.OpenAI(base_url=f"{self.http}/v1", api_key="any", **how)

    @contextlib.contextmanager
    def abandoned(self, path, **how):
        """A request whose client hangs up when the block ends, with the engine at work on it."""
        request = httpx.Request("POST", self.http + path, **how)
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with socket.create_connection((request.url.host, request.url.port)) as connection:
            connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + request.read())
            self.wait_for(lambda ready: ready.json()["engine_tasks"], seconds=60)
            assert self.load == 1
            yield

    @property
    def load(self):
        return self.get("/load", headers=self.auth).json()["server_load"]

    def errors(self):
        self.log.seek(0)
        return self.log.read()

    def wait_for(self, condition, seconds=500):
        """Until `/ready` gives a response that meets the condition."""
        deadline = time.monotonic() + seconds
        while not condition(response := self.get("/ready", timeout=30)):
            assert self.process.poll() is None, self.errors()
            assert time.monotonic() < deadline, response.text
            time.sleep(0.1)

    def wait_ready(self):
        self.wait_for(lambda response: response.status_code == 200)
        return self

    def wait_engines(self, count):
        self.wait_for(lambda response: response.json().get("engines") == count)

    def wait_idle(self, seconds=60):
        idle = {"status": "ready", "active_sessions": 0, "engine_sessions": 0, "engine_tasks": 0}
        self.wait_for(lambda response: response.json().items() >= idle.items(), seconds)
        assert self.load == 0


@contextlib.contextmanager
def running(*arguments, command=ANTIPHON, key=None, **how):
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(
            [*command, *map(str, arguments)], stdout=subprocess.PIPE, stderr=log, text=True, **how
        ) as process,
    ):
        try:
            words = next((line for line in process.stdout if "://" in line), "").split()
            server = Server(
                process, next((w.rstrip(";") for w in words if "://" in w), ""), log, key
            )
            assert server.url, server.errors()
            yield server
        finally:
            process.send_signal(signal.SIGINT)  # SIGTERM would wait for calls to end


def check_event(event):
    # The SDK's types allow no rate but 24 kHz.
    audio = event.get("session", event.get("response", {})).get("audio", {})
    rates = {side["format"].get("rate", 24_000) for side in audio.values()}
    if event["type"] not in _EXTENSIONS and rates <= {24_000}:
        _sdk_events.validate_python(event)
    return event


class Wire:
    """Every event that it receives is checked against the `openai` SDK's types."""

    def __init__(self, socket, check):
        self.socket, self.events, self.check = socket, [], check

    async def send(self, kind, **fields):
        await self.socket.send(json.dumps({"type": kind, **fields}))

    async def until(self, kind):
        async with asyncio.timeout(180):
            while True:
                self.events.append(event := self.check(json.loads(await self.socket.recv())))
                if event["type"] == kind:
                    return event
                assert event["type"] != "error", event

    async def update(self, **session):
        """Also a fence: its answer follows whatever earlier events cause at once."""
        await self.send("session.update", session={"type": "realtime", **session})
        return (await self.until("session.updated"))["session"]

    async def stream(self, pcm, piece=4800, pace=0.0):
        for start in range(0, len(pcm), piece):
            await self.send("input_audio_buffer.append", audio=b64(pcm[start : start + piece]))
            await asyncio.sleep(pace)

    async def write(self, text, *parts):
        content = [*parts, {"type": "input_text", "text": text}]
        item = {"type": "message", "role": "user", "content": content}
        await self.send("conversation.item.create", item=item)

    async def response(self):
        return (await self.until("response.done"))["response"]

    async def ask(self, text, *parts, **response):
        await self.write(text, *parts)
        overrides = {"output_modalities": ["text"], "max_output_tokens": 40, **response}
        await self.send("response.create", response=overrides)
        return words_of(await self.response())

    def of(self, kind):
        return [event for event in self.events if event["type"].endswith(kind)]


def words_of(response):
    assert response["status"] != "failed", response
    part = response["output"][0]["content"][0]
    return part.get("text", part.get("transcript"))


@contextlib.asynccontextmanager
async def calling(server, query="", check=check_event, path="/v1/realtime", **how):
    how = {"proxy": None, "close_timeout": 0.2, "compression": None, **how}
    async with websockets.connect(
        server.url.replace("/v1/realtime", path) + query, **how
    ) as socket:
        yield Wire(socket, check)


@contextlib.asynccontextmanager
async def calling_once(server, *arguments, **how):
    """Its session ends with the block, or a resumable one would keep its place on the engine."""
    async with calling(server, *arguments, **how) as call:
        yield call
        with contextlib.suppress(websockets.ConnectionClosed):
            await call.send("session.close")
            async with asyncio.timeout(10):
                async for _ in call.socket:
                    pass

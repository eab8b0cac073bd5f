"""An OpenAI-compatible server on loopback, whose streams and faults are the test's to choose."""

import contextlib
import json
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.media import noise, sound_file

STALL = "stall"  # say no more, until the caller hangs up
CUT = "cut"  # close the connection
CHAT, SPEECH, TRANSCRIPTIONS = (
    f"/v1/{each}" for each in ("chat/completions", "audio/speech", "audio/transcriptions")
)
TRANSLATIONS = "/v1/audio/translations"


def delta(finish_reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}]}


def says(*pieces):
    return [*(delta(content=piece) for piece in pieces), delta("stop"), b"[DONE]"]


def call_piece(name=None, arguments="", **more):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


def scored(**chances):
    top = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items()]
    return 200, {"choices": [{"logprobs": {"content": [{"top_logprobs": top}]}}]}


def usual(path, body):
    """A status and a body, perhaps with headers; a list of events; or STALL."""
    if path == "/v1/models":
        return 200, {
            "data": [{"id": each} for each in ("an-embedder", "a-chat", "a-tts", "an-asr")]
        }
    if path == SPEECH:
        return 200, sound_file(noise(0.5, 0.1), rate=22_050)
    if path == TRANSCRIPTIONS:
        return 200, {"text": " Good morning.", "language": "english"}
    if path == CHAT:
        return says("Hello", " there.") if body.get("stream") else scored(Yes=0.1, No=0.5)
    return 404, {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = json.loads(body) if self.headers["Content-Type"] == "application/json" else body
        server.requests.append((self.path, body))
        if server.key and self.headers["Authorization"] != f"Bearer {server.key}":
            answer = 401, {"error": {"message": f"Bad key: {self.headers['Authorization']}"}}
        else:
            answer = server.answer(self.path, body) or usual(self.path, body)
        with contextlib.suppress(ConnectionError):
            if isinstance(answer, tuple):
                self._whole(*answer)
            elif answer == STALL:
                self._stall()
            else:
                self._stream(answer)

    do_GET = do_POST

    def _whole(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, events):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            if event in (STALL, CUT):
                self.close_connection = True
                return self._stall() if event == STALL else None
            data = (
                event
                if isinstance(event, bytes)
                else json.dumps(event, ensure_ascii=False).encode()
            )
            line = b": a comment\r\ndata: " + data + b"\r\n\r\n"
            for piece in (line[:-9], line[-9:]):  # a line may come in parts
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        return self.wfile.write(b"0\r\n\r\n")

    def _stall(self):
        self.close_connection = True
        self.server.stalled += 1
        try:
            self.rfile.read()
        finally:
            self.server.stalled -= 1

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    def __init__(self, key):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.key, self.url, self.stalled = key, f"http://127.0.0.1:{self.server_port}", 0
        self.reset()

    def reset(self):
        self.requests, self.answer = [], lambda *_: None

    def next_answers(self, *answers, path=CHAT):
        """For the next requests to `path`; after them it is as usual."""
        left = list(answers)
        self.answer = lambda asked, _: left.pop(0) if asked == path and left else None

    def bodies(self, path=CHAT):
        return [body for asked, body in self.requests if asked == path]


@contextlib.contextmanager
def model_server(key=None):
    with ModelServer(key) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

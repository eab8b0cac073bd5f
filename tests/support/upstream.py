"""An HTTP server on loopback that answers as the test says: a delegate, a webhook or a camera."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content):
    return 200, {"choices": [{"message": {"role": "assistant", "content": content}}]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.headers = self.headers
        self.server.requests.append((self.path, self.headers.get("Authorization"), body))
        if (answer := self.server.answer(self.path, body)) is None:  # until the caller hangs up
            self.rfile.read()
            self.server.hang_ups += 1
            return
        data = answer[1] if isinstance(answer[1], bytes) else json.dumps(answer[1]).encode()
        self.send_response(answer[0])
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        """MJPEG, for as long as `picture` gives frames."""
        self.send_response(200 if self.server.picture() else 503)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with contextlib.suppress(OSError):
            while not self.server.closed.wait(0.04) and (jpeg := self.server.picture()):
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg + b"\r\n")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def upstream():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.hang_ups, server.closed = [], 0, threading.Event()
        server.answer, server.picture = lambda *_: completion("Because."), lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.closed.set()
            server.shutdown()

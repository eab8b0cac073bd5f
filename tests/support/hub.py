"""A model hub on loopback that serves folders."""

import contextlib
import hashlib
import json
import os
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

_COMMIT = "1" * 40
_ROUTE = re.compile(r"(/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/[^/]+/?(.*))?")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        route = _ROUTE.fullmatch(unquote(urlsplit(self.path).path))
        if not route or route[2] not in self.server.folders:
            return self._send(404, b"", {"X-Error-Code": "RepoNotFound"})
        _, name, kind, path = route.groups()
        folder = Path(self.server.folders[name])
        files = {str(f.relative_to(folder)): f for f in folder.rglob("*") if f.is_file()}
        if kind == "resolve" and path in files:
            data = files[path].read_bytes()
            return self._send(200, data, {"ETag": hashlib.sha1(data).hexdigest()})
        if path:
            return self._send(404, b"", {"X-Error-Code": "EntryNotFound"})
        if kind == "tree":
            body = [
                {
                    "type": "file",
                    "path": path,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for path, data in ((path, file.read_bytes()) for path, file in files.items())
            ]
        else:
            body = {"id": name, "sha": _COMMIT, "siblings": [{"rfilename": f} for f in files]}
        return self._send(200, json.dumps(body).encode(), {})

    do_HEAD = do_GET

    def _send(self, status, data, headers):
        self.send_response(status)
        for header in (headers | {"Content-Length": len(data), "X-Repo-Commit": _COMMIT}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    def log_message(self, *_):
        pass


def _environment(port, cache):
    others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    return others | {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(cache),
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "no_proxy": "127.0.0.1",
    }


@contextlib.contextmanager
def hub(folders, cache):
    """Gives the environment of a process that is to use it. `folders` are by repository."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folders = folders
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield _environment(server.server_port, cache)
        finally:
            server.shutdown()


@contextlib.contextmanager
def no_hub(cache):
    """Gives the environment of a process whose every call to the hub is refused."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield _environment(deaf.getsockname()[1], cache)

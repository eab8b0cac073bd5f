"""An MCP server built with the SDK. As a script, it serves stdio, or HTTP on the port given."""

import contextlib
import os
import socket
import subprocess
import sys
import time

KEY = {"Authorization": "Bearer sesame"}
OVER_STDIO = {"command": sys.executable, "args": [__file__]}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def over_http(port=None, **env):
    """Gives the server as an operator would describe it."""
    port = port or free_port()
    with subprocess.Popen([sys.executable, __file__, str(port)], env=os.environ | env) as process:
        try:
            while True:
                assert process.poll() is None
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield {"url": f"http://127.0.0.1:{port}/mcp", "headers": KEY}
        finally:
            process.kill()


def _build():
    from pathlib import Path

    import anyio
    from mcp.server.mcpserver import Image, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations

    server = MCPServer("station", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def get_weather(city: str) -> dict[str, int]:
        """Get the current weather for a city."""
        if not city.startswith("Paris"):  # a model may add the country
            raise ToolError("There is no station there.")
        return {"temperature_c": int(os.environ.get("DEGREES", 23))}

    @server.tool()
    def process_id() -> int:
        return os.getpid()

    @server.tool(structured_output=False)
    def ramble() -> list:
        return [Image(data=b"png", format="png"), "la" * 50_000]

    @server.tool()
    async def dawdle() -> None:
        """Writes to a file how far it has got."""
        Path(os.environ["NOTE"]).write_text("begun")
        try:
            await anyio.sleep_forever()
        finally:
            Path(os.environ["NOTE"]).write_text("cancelled")

    @server.tool()
    async def freeze() -> None:
        """Blocks the whole server, which then does not even see its input close."""
        Path(os.environ["NOTE"]).write_text(str(os.getpid()))
        time.sleep(600)

    @server.tool()
    def crash() -> None:
        os._exit(1)

    return server


def _serve_http(port):
    import uvicorn
    from starlette.responses import Response

    app = _build().streamable_http_app()

    async def guarded(scope, receive, send):
        headers, chosen = dict(scope.get("headers", ())), app
        if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer sesame":
            chosen = Response(status_code=401)
        elif "WITH_SESSIONS" in os.environ and headers.get(b"mcp-method") == b"server/discover":
            chosen = Response(status_code=400)  # as a server of an older protocol answers
        await chosen(scope, receive, send)

    uvicorn.run(guarded, host="127.0.0.1", port=port, log_level="critical")


if __name__ == "__main__":
    if sys.argv[1:]:
        _serve_http(int(sys.argv[1]))
    else:
        _build().run()

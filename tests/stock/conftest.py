from tests.server.conftest import app, default_server, server  # noqa: F401

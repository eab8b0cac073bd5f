import pytest

from tests.support.browser import site
from tests.support.servers import running


@pytest.fixture(scope="package")
def app():
    with site() as server:
        yield server


@pytest.fixture(scope="package")
def default_server(app):
    # A slow machine would admit fewer calls than some tests make.
    with running("serve", "--port=0", f"--allow-origin={app.url}", "--engine-sessions=5") as server:
        yield server.wait_ready()
        assert "Traceback" not in server.errors(), server.errors()


@pytest.fixture
def server(default_server):
    """`antiphon serve` with the small preset. Each test must leave nothing behind in it."""
    yield default_server
    default_server.wait_idle()

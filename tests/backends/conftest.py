import pytest

from tests.support.backends import BACKENDS


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    """It serves the test module's `MODEL`."""
    with request.param(request.module.MODEL) as server:
        yield server.wait_ready()
        assert "Traceback" not in server.errors(), server.errors()


@pytest.fixture
def server(backend):
    yield backend
    backend.wait_idle()

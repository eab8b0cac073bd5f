import os
import shutil
import subprocess
from pathlib import Path

import pytest

import antiphon_engine  # noqa: F401  (switches usage reports off before anything else is imported)
from antiphon_client.internal.files import read_audio
from antiphon_protocol.errors import CommandError
from antiphon_studies.people import debian_recordings

for name in [name for name in os.environ if name.startswith("ANTIPHON_")]:
    del os.environ[name]
# The default chat model takes minutes to download and build, so tests name it where they want it.
os.environ["ANTIPHON_PRESET"] = "small"


@pytest.fixture(scope="session")
def recordings():
    """Recorded human speech, with its words."""
    try:
        return debian_recordings()
    except CommandError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def spanish(tmp_path):
    if not shutil.which("espeak-ng") and not os.environ.get("CI"):
        pytest.skip("needs espeak-ng")
    words, file = (
        "Hola, ¿cómo estás? Quiero reservar una mesa para esta noche.",
        tmp_path / "es.wav",
    )
    subprocess.run(["espeak-ng", "-v", "es", "-s", "140", "-w", file, words], check=True)
    return read_audio(str(file))


@pytest.fixture(scope="session")
def plain_whisper():
    from antiphon_studies.plain import PlainWhisper

    return PlainWhisper("openai/whisper-base")


@pytest.fixture
async def scheduler():
    from antiphon_engine.scheduling.scheduler import Scheduler

    scheduler = Scheduler()
    yield scheduler
    scheduler.stop()


@pytest.fixture(scope="module")
def cpu_server():
    """The preset that users get."""
    from tests.support.servers import running

    with running("serve", "--port=0", "--preset=cpu") as server:
        yield server.wait_ready()
        assert "Traceback" not in server.errors(), server.errors()


@pytest.fixture(scope="session")
def joyvl(tmp_path_factory):
    from tests.support import stand_ins

    return stand_ins.joyvl(tmp_path_factory.mktemp("joyvl"))


@pytest.fixture(scope="session")
def mage(tmp_path_factory):
    from tests.support import stand_ins

    return stand_ins.mage(tmp_path_factory.mktemp("mage"))


@pytest.fixture(scope="session")
def helios(tmp_path_factory):
    from tests.support import pipelines

    return pipelines.helios(tmp_path_factory.mktemp("helios"))


@pytest.fixture(scope="session")
def stable_diffusion(tmp_path_factory):
    from tests.support import pipelines

    return pipelines.stable_diffusion(tmp_path_factory.mktemp("stable-diffusion"))


@pytest.fixture(scope="session")
def tiny_diffusion():
    if not (folder := Path(__file__).parents[1] / ".cache/tiny-diffusion").exists():
        pytest.fail("Run `make tiny-diffusion` first.")
    return str(folder)

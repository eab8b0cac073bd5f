"""The container files, which no test can build."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_images_have_the_extras_that_their_flags_need_and_the_engine_has_shared_memory():
    gateway, engine = (ROOT / "deploy/Dockerfile").read_text().split("FROM gateway AS engine")
    extras = {*re.search(r"/source\[(\S+)\]", gateway)[1].split(",")}
    extras |= {*re.search(r"EXTRAS=(\S+)", engine)[1].split(",")}
    known = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {"mcp", "webrtc", "diffusion", "engine"} <= extras <= known.keys()
    service = re.search(r"\n  engine:\n(    .*\n)+", (ROOT / "deploy/compose.yaml").read_text())[0]
    assert re.search(r"\n    shm_size: \d+gb", service)

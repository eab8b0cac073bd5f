"""Has a real engine process choose and batch as it would on a GPU, with vLLM's stand-in at hand."""

import os

from tests.support.backends import STAND_IN
from tests.support.parrot import PARROT

AS_ON_A_GPU = PARROT | {
    "ANTIPHON_TEST_LOADER": "tools.prove_gpu.engine:load_all",
    "PYTHONPATH": os.pathsep.join([STAND_IN, PARROT["PYTHONPATH"]]),
}


def with_cards(folder, *lines, status=0):
    """Gives a PATH whose nvidia-smi prints these lines."""
    (folder / "answer").write_text("\n".join(lines))
    (program := folder / "nvidia-smi").write_text(f"#!/bin/sh\ncat {folder}/answer\nexit {status}")
    program.chmod(0o755)
    return os.pathsep.join([str(folder), os.environ["PATH"]])

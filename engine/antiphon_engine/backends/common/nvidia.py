"""Asks NVIDIA's driver which cards there are, since torch tells only of those that it can use.

It needs only the standard library, because `make install` reads it before anything is installed.
"""

import shutil
import subprocess
import sys
from dataclasses import dataclass

CUDA_MAJOR = 13  # of torch and vLLM, as PyPI has them
LEAST_DRIVERS = {12: 525, 13: 580}  # for each major version of CUDA
LEAST_CAPABILITY = 7.5  # that CUDA 13 has code for
_VLLM_LEAST_GIB = 21  # on a smaller card, its own process and graphs would leave too little cache
_QUERY = "name,memory.total,memory.free,driver_version,compute_cap"
_ANSWER_SECONDS = 20


class DriverError(Exception):
    """The driver is installed, and does not answer."""


@dataclass(frozen=True)
class Card:
    name: str
    total_gib: float  # 0 where the driver does not say, as for memory shared with the CPU
    free_gib: float
    driver: str
    capability: float

    def obstacle(self, cuda_major: int = CUDA_MAJOR) -> str | None:
        """Says why a build for this version of CUDA cannot use the card, and what would mend it."""
        older = "install a CUDA 12 build of torch"
        if cuda_major >= CUDA_MAJOR and 0 < self.capability < LEAST_CAPABILITY:
            return f"CUDA {cuda_major} has dropped the {self.name}; {older}"
        if int(self.driver.partition(".")[0]) < (least := LEAST_DRIVERS.get(cuda_major, 0)):
            return (
                f"the {self.name} has driver {self.driver}, and CUDA {cuda_major} needs {least} or "
                f"later; update the driver{f', or {older}' if cuda_major >= CUDA_MAJOR else ''}"
            )
        return None


def vllm_obstacle(card: Card) -> str | None:
    """Says why vLLM is not worth installing for this card, if it is not."""
    if not sys.platform.startswith("linux"):
        return "it runs only on Linux"
    if card.total_gib < _VLLM_LEAST_GIB:
        return f"it needs a card of {_VLLM_LEAST_GIB} GiB, and the {card.name} has less"
    return card.obstacle()


def cards() -> list[Card]:
    if not (program := shutil.which("nvidia-smi")):
        return []
    command = [program, f"--query-gpu={_QUERY}", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_ANSWER_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DriverError(f"nvidia-smi does not run ({type(error).__name__})") from None
    rows = [line.rsplit(", ", 4) for line in answer.stdout.strip().splitlines()]
    if answer.returncode or not all(len(row) == 5 and row[3][:1].isdigit() for row in rows):
        said = (answer.stdout + answer.stderr).strip().partition("\n")[0].partition(". ")[0]
        raise DriverError(f"nvidia-smi says: {said.rstrip('.') or 'nothing'}")
    return [
        Card(name, _number(total) / 1024, _number(free) / 1024, driver, _number(capability))
        for name, total, free, driver, capability in rows
    ]


def _number(text: str) -> float:
    return float(text) if text[:1].isdigit() else 0.0

"""On PYTHONPATH, this gives every engine process the parrot in place of its models."""

import sys
from types import ModuleType


def load_all(options, scheduler):
    from tests.support.parrot import Parrot

    return Parrot(scheduler).models(), None


loading = sys.modules["antiphon_engine.backends.loading"] = ModuleType("loading")
loading.load_all = load_all

"""On PYTHONPATH, this gives every engine process the parrot in place of its models."""

import sys
from types import ModuleType


def load_all(options, scheduler):
    from antiphon_protocol.errors import CommandError
    from tests.support.parrot import Painter, Parrot

    if options.model == "unloadable":
        raise CommandError("There is no such model.")
    return Parrot(scheduler).models(), Painter() if options.diffusion else None


loading = sys.modules["antiphon_engine.loading.load"] = ModuleType("loading")
loading.load_all = load_all

"""`antiphon download`."""

from antiphon_engine.command import require_engine
from antiphon_protocol.options import ModelOptions, Subcommand


def _run(options: ModelOptions) -> None:
    require_engine()
    from antiphon_engine.backends.downloads import download_all

    download_all(options)


download = Subcommand(
    "Fetch the models, so that they start with no network.", (ModelOptions,), _run
)

"""`antiphon download`."""

from antiphon_engine.app.commands import require_engine
from antiphon_protocol.process.options import ModelOptions, Subcommand


def _run(options: ModelOptions) -> None:
    require_engine()
    from antiphon_engine.loading.downloads import download_all

    download_all(options)


download = Subcommand(
    "Fetch the models, so that they start with no network.", (ModelOptions,), _run
)

"""Declares `antiphon bench`, which is imported only when it runs."""

from antiphon_bench.options import BenchOptions
from antiphon_protocol.process.options import Subcommand


def _run(options: BenchOptions) -> None:
    from antiphon_bench.run import run

    run(options)


bench = Subcommand(
    "Measure how soon a server answers, and how many calls it holds.", (BenchOptions,), _run
)

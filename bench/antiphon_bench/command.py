"""Declares `antiphon bench` and `antiphon eval`, which are imported only when they run."""

from antiphon_bench.options import BenchOptions, EvalOptions
from antiphon_protocol.process.options import Subcommand


def _bench(options: BenchOptions) -> None:
    from antiphon_bench.run import run

    run(options)


def _evaluate(options: EvalOptions) -> None:
    from antiphon_bench.evaluation.run import run

    run(options)


bench = Subcommand(
    "Measure how soon a server answers, and how many calls it holds.", (BenchOptions,), _bench
)
evaluate = Subcommand("Test what an agent says and calls, by a script.", (EvalOptions,), _evaluate)

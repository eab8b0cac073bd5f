"""Scores what a server says and calls, on the model-written cases in `bench/cases` and on BFCL."""

import argparse
import contextlib
import itertools
from pathlib import Path

from antiphon_bench import output
from antiphon_bench.evaluation import report, script
from antiphon_bench.evaluation.media import Media
from antiphon_bench.evaluation.results import Run
from antiphon_bench.evaluation.run import evaluate
from antiphon_bench.options import EvalOptions
from antiphon_bench.own_server import own_server
from antiphon_bench.plan import Server, merged
from antiphon_studies import bfcl

_CASES = Path(__file__).parents[1] / "cases"
_SETS = ("conversation", "no-picture", "subjects", "bfcl", "bookings", "memory")
_LISTENING_SECONDS = 4.0  # less than a caller takes to hear a reply and answer it
# A call of 60 turns would otherwise fit the history whole, and need no summary.
_SHORT_HISTORY = {
    "truncation": {
        "type": "retention_ratio",
        "retention_ratio": 0.5,
        "token_limits": {"post_instructions": 1_000},
    }
}


def run(flags: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--half", choices=["held-out", "tuning"], default="held-out")
    parser.add_argument("--sets", nargs="+", choices=_SETS, default=_SETS)
    parser.add_argument("--url", help="a server that is running already")
    parser.add_argument("--results", type=Path, help="a folder for each set's replies")
    parser.add_argument("--reply-tokens", type=int, help="a cap, for a model that may never stop")
    given, flags = parser.parse_known_args(flags)
    with contextlib.ExitStack() as stack:
        server = Server(given.url or stack.enter_context(own_server(*flags)).url)
        for name in given.sets:
            path = str(_CASES / given.half / f"{name}.toml")
            is_held_out = given.half == "held-out"
            cases = bfcl.cases(held_out=is_held_out) if name == "bfcl" else script.load(path)
            for case in cases if given.reply_tokens else ():
                case.session = merged(case.session, {"max_output_tokens": given.reply_tokens})
            for case in cases if name == "memory" else ():
                case.session = merged(case.session, _SHORT_HISTORY)
                for turn in case.turns:
                    turn.pause = _LISTENING_SECONDS
            # Summaries are written in spare time, which calls that run together do not leave.
            sessions = 1 if name == "memory" else 2
            options = EvalOptions(script=name, repeats=1, sessions=sessions, turn_timeout=300)
            results = evaluate(cases, Media(path, cases), server, options)
            if given.results:
                output.write(results, report.page, str(given.results / f"{name}.json"), None)
            report.show(results)
            for result in results.cases if name == "memory" else ():
                print(f"{result.name}: {_summaries(result.runs[0])} summaries")


def _summaries(run: Run) -> int:
    """Counts the times that the prompt shrank, as it does only when old turns are summarised."""
    sizes = (turn.input_tokens for turn in run.turns if turn.input_tokens)
    return sum(after < before for before, after in itertools.pairwise(sizes))

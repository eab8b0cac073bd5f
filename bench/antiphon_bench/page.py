"""Writes a run as one HTML file."""

from collections import defaultdict
from collections.abc import Iterator
from html import escape

import msgspec
import numpy as np

from antiphon_bench import summary
from antiphon_bench.figures import TIMES, times_of
from antiphon_bench.plots import Points, plot
from antiphon_bench.results import Results

_STYLE = """
body { font: 15px/1.5 sans-serif; max-width: 48rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .2rem .6rem; border-bottom: 1px solid #ddd }
pre { white-space: pre-wrap; overflow-wrap: anywhere }
svg { margin-top: 1.5rem }
"""
_MOST_POINTS = 200
_PLOTTED = ("wait", "stop", "gate_lag", "steer_lag")


def page(results: Results) -> str:
    about = f"{results.scenario}, {results.seconds:g} s a round, {results.started}"
    findings = "\n".join(summary.findings(results))
    body = f"""<p>{escape(about)}. The callers ran on {escape(results.machine)}.</p>
<pre>{escape(findings)}</pre>
{table(summary.table(results))}
{"".join(_plots(results))}
<h2>Each session's settings</h2><pre>{escape(_indented(results.settings))}</pre>
<h2>Each caller's room and line</h2><pre>{escape(_indented(results.acoustics))}</pre>"""
    return document("Realtime benchmark", results.version, body)


def _indented(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def document(title: str, version: int, body: str) -> str:
    """Makes a page around a body, which is already HTML."""
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="version" content="{version}">
<title>{escape(title)}</title><style>{_STYLE}</style>
<h1>{escape(title)}</h1>
{body}
</html>
"""


def table(rows: list[list[str]]) -> str:
    """Makes a table of plain text, whose first row is its heading."""
    cells = [_row("th", rows[0]), *(_row("td", row) for row in rows[1:])]
    return f"<table>{''.join(cells)}</table>"


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _plots(results: Results) -> Iterator[str]:
    yield plot("Pauses cut off", ("Mean silence, ms", "% of pauses"), _cut_offs(results))
    shown = {each.server: summary.shown_round(each).samples for each in results.entrants}
    for name in _PLOTTED:
        if results.entrants[0].capacity is not None:
            yield plot(f"{TIMES[name]}, by load", ("Calls", "ms"), _by_load(results, name))
        spreads = {server: _spread(times_of(samples)[name]) for server, samples in shown.items()}
        yield plot(TIMES[name], ("ms", "% within that time"), spreads)
    waits = {
        server: [(turn.at, turn.wait * 1000) for turn in samples.turns if turn.wait is not None]
        for server, samples in shown.items()
    }
    yield plot("Each wait", ("Seconds into the round", "ms"), waits, joined=False)


def _cut_offs(results: Results) -> dict[str, Points]:
    series = defaultdict[str, list[tuple[float, float]]](list)
    for ms, share in results.by_silence_alone:
        series["Silence alone, by the labels"].append((ms, 100 * share))
    for entrant in results.entrants:
        for each in entrant.rounds:
            if {"cut_offs", "silence_mean"} <= each.figures.keys():
                point = each.figures["silence_mean"], 100 * each.figures["cut_offs"]
                series[f"{entrant.server} {each.turn_detection.partition(',')[0]}"].append(point)
    return dict(series)


def _by_load(results: Results, name: str) -> dict[str, Points]:
    return {
        f"{entrant.server}, p{rank}": sorted(
            (each.sessions, each.figures[figure])
            for each in entrant.rounds
            if (figure := f"{name}_p{rank}") in each.figures
        )
        for entrant in results.entrants
        for rank in (50, 95)
    }


def _spread(seconds: list[float]) -> Points:
    if not seconds:
        return []
    count = min(len(seconds), _MOST_POINTS)
    ranks = [100 * (index + 1) / count for index in range(count)]
    times = np.percentile(seconds, ranks, method="inverted_cdf") * 1000
    return list(zip(times, ranks, strict=True))

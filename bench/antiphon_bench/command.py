"""The options of `antiphon bench`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from antiphon_protocol.options import ClientKey, Subcommand, about

Positive = Annotated[int, Meta(ge=1)]


class BenchOptions(Struct, kw_only=True):
    url: Annotated[str | None, about("the server; without it, one is started for the run")] = None
    api_key: ClientKey = None
    scenario: Annotated[
        Literal["voice", "turn-taking", "long-call", "watch", "video", "browser"],
        about("what to measure"),
    ] = "voice"
    recordings: Annotated[list[str], about("sound files, each one turn of speech")] = []
    turns: Annotated[
        Positive | None,
        about("turns in a call (default: one for each recording; 200 in long-call)"),
    ] = None
    silences_ms: Annotated[
        list[Positive],
        about("a call is made at each (default: 500 200)", min_length=1),
    ] = field(default_factory=lambda: [500, 200])
    video: Annotated[str | None, about("a video to show, a frame a second")] = None
    diffusion: Annotated[str | None, about("the Helios pipeline of the video scenario")] = None
    baseline: Annotated[bool, about("also time the default models by plain library calls")] = False


def _run(options: BenchOptions) -> None:
    from antiphon_bench.run import run

    run(options)


bench = Subcommand("Measure how soon a server answers.", (BenchOptions,), _run)

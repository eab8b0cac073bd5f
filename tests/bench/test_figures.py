import xml.etree.ElementTree as xml

import pytest

from antiphon_bench import race, summary
from antiphon_bench.figures import figures_of, parse_targets, verdict
from antiphon_bench.page import page
from antiphon_bench.plan import Plan, Server, merged, voice_settings
from antiphon_bench.player import Player
from antiphon_bench.plots import plot
from antiphon_bench.records import Samples, Turn
from antiphon_bench.results import Entrant, Results
from antiphon_bench.words import word_errors
from antiphon_protocol.errors import CommandError
from tests.support.media import noise, silence

PLAN = Plan(server=Server(""), script=[], settings={}, seconds=10)
TARGETS = {"wait_p95": 1_000.0}


def waits(*seconds, **more):
    return Samples(
        1, turns=[Turn(1.0, None, wait=each, cut_in=each is None) for each in seconds], **more
    )


def results_of(*entrants):
    about = {"started": "today", "machine": "a laptop", "scenario": "voice", "seconds": 1}
    return Results(**about, settings={"note": "</pre>"}, targets=TARGETS, entrants=list(entrants))


def test_the_wait_ends_at_the_first_audible_sample_and_later_gaps_are_stalls():
    player = Player()
    player.play(silence(0.1), 10.0)
    player.play(silence(0.2) + noise(0.3, 0.5), 10.5)  # a gap before any sound is only a wait
    player.play(noise(0.5, 0.5), 10.9)
    player.play(noise(0.5, 0.5), 11.51)
    player.play(noise(0.5, 0.5), 12.31)
    assert player.first_audible == pytest.approx(10.7, abs=0.001)
    assert player.stalls == pytest.approx([0.3])


def test_figures_are_percentiles_shares_and_counts():
    samples = waits(*(each / 100 for each in range(101)), None, failures=["x"], refusals=[0.004])
    samples.turns[0].stalls = [0.1, 0.3]
    figures = figures_of(samples)
    assert [figures[f"wait_p{rank}"] for rank in (50, 95, 99)] == [500, 950, 990]
    assert (figures["stalled"], figures["stall_p50"]) == (1 / 102, 200)
    assert [figures[name] for name in ("cut_in", "failures", "refused")] == [1, 1, 1]
    assert "gate_lag_p50" not in figures


def test_word_errors_ignore_how_words_are_written():
    assert word_errors(["go forward ten meters", "it's"], ["Go forward, 10 meters!", "It’s"]) == 0
    assert word_errors(["one two three four"], ["one too three"]) == 0.5


@pytest.mark.parametrize(
    ("wait", "lateness", "expected"),
    [(0.9, 0.0, "met"), (0.9, 0.3, "met"), (1.1, 0.0, "missed"), (1.1, 0.3, "inconclusive")],
)
def test_an_overloaded_harness_is_not_read_as_a_slow_server(wait, lateness, expected):
    assert verdict(figures_of(waits(wait, timing_errors=[lateness])), TARGETS) == expected


def test_a_target_that_nothing_measured_is_missed():
    assert verdict(figures_of(Samples()), TARGETS) == "missed"


def test_targets_are_read_as_typed():
    assert parse_targets(["wait_p95 = 2000", "stalled=5%"]) == {"wait_p95": 2000, "stalled": 0.05}
    for given, cause in [("wait_95=1", "wait_p95"), ("stalled", "number"), ("turns=nan", "number")]:
        with pytest.raises(CommandError, match=cause):
            parse_targets([given])


@pytest.mark.parametrize("first", [1, 8])
@pytest.mark.parametrize("capacity", [0, 1, 6, 13, 1_000])
def test_a_ramp_finds_the_capacity(first, capacity):
    def gather(plan):
        return waits(0.5 if plan.sessions <= capacity else 2.0)

    plan = Plan(server=Server(""), script=[], settings={}, sessions=first)
    race.ramp(plan, [(plan.server, entrant := Entrant("a"))], TARGETS, gather)
    assert capacity * 0.95 <= entrant.capacity <= capacity and len(entrant.rounds) < 17
    assert results_of(entrant).verdict == ("met" if capacity else "missed")


def test_two_servers_take_turns_with_the_same_callers():
    order, lanes = [], [(Server(name), Entrant(name)) for name in "ab"]

    def gather(plan):
        order.append((plan.server.url, plan.seed, plan.seconds))
        return waits(0.5 if plan.server.url == "a" else 2.0)

    race.race(PLAN, lanes, TARGETS, gather)
    assert order == [("a", 0, 5), ("b", 0, 5), ("b", 1, 5), ("a", 1, 5)]
    results = results_of(*(entrant for _, entrant in lanes))
    assert results.verdict == "met"
    assert "0.25 of the second's" in list(summary.findings(results))[-1]


def test_a_servers_words_stay_text_in_the_report():
    entrant, samples = Entrant("<b>host"), waits(0.5, failures=["<script>alert(1)</script>"])
    samples.turns[0].stages = {"<i>": 0.1}
    race.race(PLAN, [(PLAN.server, entrant)], TARGETS, lambda _: samples)
    html = page(results_of(entrant))
    assert not any(tag in html for tag in ("<script>", "<b>", "<i>")) and html.count("</pre>") == 3
    assert "&lt;script&gt;" in html and "<svg" in html


@pytest.mark.parametrize("points", [[(0, 0)], [(1, 0.04), (300, 30_000)], [(5, 5)] * 2])
def test_a_plot_keeps_its_points_in_view(points):
    svg = xml.fromstring(plot("A & B", ("x", "y"), {"a": points, "b": []}))
    dots = next(each.get("d") for each in svg if each.get("stroke-width") == "5")
    spots = [map(float, spot.removesuffix("h0").split()) for spot in dots.split("M")[1:]]
    assert len(spots) == len(points) and all(0 < x < 640 and 0 < y < 300 for x, y in spots)


def test_a_users_settings_are_laid_over_the_usual_ones():
    def detection(change):
        settings = merged(voice_settings(), {"audio": {"input": {"turn_detection": change}}})
        assert settings["audio"]["input"]["transcription"]
        return settings["audio"]["input"]["turn_detection"]

    assert detection({"threshold": 0.7})["silence_duration_ms"] == 500
    assert detection({"type": "semantic_vad"}) == {"type": "semantic_vad"}


def test_callers_declare_their_rate_since_servers_defaults_differ():
    audio = voice_settings()["audio"]
    assert audio["input"]["format"]["rate"] == audio["output"]["format"]["rate"] == 24_000

"""The prompt track."""

import random
from collections import Counter

import pytest

from antiphon_gateway.conversation.video.prompt_track import PromptTrack, Steer
from antiphon_protocol import limits

# Weights; started, active, completed and superseded; what arrives during the chunk.
WORKED_EXAMPLE = [
    ({"P": 1}, "", "", "", "", [Steer("A", "A")]),
    ({"P": 2 / 3, "A": 1 / 3}, "A", "A", "", "", []),
    ({"P": 1 / 3, "A": 2 / 3}, "", "A", "", "", []),
    ({"A": 1}, "", "A", "A", "", [Steer("B", "B", 4)]),
    ({"A": 3 / 4, "B": 1 / 4}, "B", "B", "", "", []),
    ({"A": 1 / 2, "B": 1 / 2}, "", "B", "", "", [Steer("C", "C"), Steer("D", "D", 2)]),
    ({"A": 1 / 8, "B": 3 / 8, "D": 1 / 2}, "D", "BD", "", "CB", []),
    ({"D": 1}, "", "D", "D", "", []),
    ({"D": 1}, "", "", "", "", [Steer("E", "E", 0)]),
    ({"E": 1}, "E", "E", "E", "", []),
]


def test_the_worked_example():
    track = PromptTrack("P")
    for blend, *lists, arrivals in WORKED_EXAMPLE:
        at = track.advance()
        assert at.blend == pytest.approx(blend)
        assert [at.started, at.active, at.completed, at.superseded] == list(map(list, lists))
        for steer in arrivals:
            track.steer(steer)
    assert track.unfinished == []


@pytest.mark.parametrize("seed", range(40))
def test_weights_sum_to_one_and_each_id_ends_once(seed):
    rng, track, given, ended = random.Random(seed), PromptTrack("0"), [], Counter()
    prompts, longest = rng.choice([3, 1000]), rng.choice([2, 5, limits.TRANSITION_CHUNKS])
    for _ in range(rng.randrange(1, 200)):
        for _ in range(rng.choice([0, 0, 1, 1, 3])):
            given.append(name := f"id{len(given)}")
            track.steer(Steer(name, str(rng.randrange(prompts)), rng.randint(0, longest)))
        at = track.advance()
        assert sum(at.blend.values()) == pytest.approx(1) and min(at.blend.values()) > 0
        assert len(at.blend) <= limits.BLENDED_PROMPTS
        assert {*at.started, *at.completed} <= set(at.active) and not ended.keys() & at.active
        ended.update([*at.completed, *at.superseded])
    assert ended + Counter(track.unfinished) == Counter(given)

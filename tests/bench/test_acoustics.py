import numpy as np
import pytest

from antiphon_bench.acoustics import Acoustics, Room, TelephoneLine
from tests.support.media import noise, silence


def samples(pcm):
    return np.frombuffer(pcm, "<i2").astype(float)


def test_an_echo_has_its_level_and_delay_and_ends_when_the_player_stops():
    room, played = Room(Acoustics(0.2, 100)), noise(3, 0.1)
    room.play(played, 2_400)
    room.stop(48_000)
    heard = np.concatenate([samples(room.hear(silence(0.02))) for _ in range(150)])
    assert np.flatnonzero(heard)[0] == 4_800 and not heard[60_000:].any()
    assert heard[20_000:48_000].std() == pytest.approx(0.2 * samples(played).std(), rel=0.1)


def test_noise_has_its_level():
    heard = samples(Room(Acoustics(noise_db=-40)).hear(silence(5)))
    assert heard.std() == pytest.approx(328, rel=0.1)


@pytest.mark.parametrize(("hertz", "kept"), [(1_000, 1), (6_000, 0)])
def test_a_telephone_line_carries_only_its_band(hertz, kept):
    tone, line = 9_000 * np.sin(np.arange(24_000) * 2 * np.pi * hertz / 24_000), TelephoneLine()
    data = line.encode(tone.astype("<i2").tobytes())
    assert len(data) == pytest.approx(8_000, abs=40)
    assert samples(line.decode(data)).std() / tone.std() == pytest.approx(kept, abs=0.02)

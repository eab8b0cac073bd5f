"""Which frames the question gate looks at, with a model that counts coloured pixels."""

import random

import numpy as np
import pytest
from PIL import Image

from antiphon_engine.backends.gates.question import QuestionGate
from antiphon_engine.context import as_judged
from antiphon_engine.interfaces import Picture, PromptMessage, ResolvedFrame
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_protocol.link import GateFrame, GateRequest, Question
from antiphon_protocol.session import Region
from tests.support.footage import filmed

RED, BLUE = Question("red"), Question("blue")
COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255), "green": (0, 255, 0)}


class Camera:
    """Like a real model, it misses a thing that fills too little of the picture."""

    def __init__(self, *questions):
        self.questions, self.looks, self.seconds = questions, [], 0
        self._session, self._rng = QuestionGate(self).open(), random.Random(0)

    def open(self):
        return self

    async def score_choice(self, messages, yes, no, control):
        picture, colour = messages[0].parts
        if picture not in self.looks and picture.image.getpixel((0, 0)) != (128,) * 3:
            self.looks.append(picture)
        is_it = np.abs(np.asarray(picture.image).astype(int) - COLOURS[colour]).max(axis=2) < 40
        return 0.95 if is_it.mean() > 0.01 else 1 / 6

    async def sees(self, *things, gain=1):
        """Each thing is a colour and a box. Returns the questions that are answered with yes."""
        image = Image.new("RGB", (640, 480), (90, 90, 90))
        for colour, box in things:
            image.paste(COLOURS.get(colour, colour), box)
        self.seconds += 1
        self.frame = Picture(filmed(image.point(lambda level: level * gain), self._rng))
        frames = [ResolvedFrame(GateFrame("", self.seconds), [self.frame])]
        request = GateRequest("", self.questions, "default", False, 0.5, 8)
        self.verdict = await self._session.judge(
            request, frames, 1, "", JobControl(SessionLock(), 0)
        )
        found = zip(self.questions, self.verdict.scores, strict=True)
        return {each.text for each, (score,) in found if score > 0.5}


async def test_a_distant_thing_is_found_in_a_close_up_and_its_going_needs_no_look():
    camera, speck = Camera(RED, BLUE), ("red", (500, 60, 516, 90))
    assert [await camera.sees(*each) for each in [(), [speck], ()]] == [set(), {"red"}, set()]
    assert [each.image.width for each in camera.looks] == [640, 120]
    assert await Camera(RED).sees(speck) == set()


async def test_a_remark_is_given_the_close_up_that_fired():
    camera = Camera(RED)
    await camera.sees(), await camera.sees(("red", (500, 60, 516, 90)))
    assert camera.frame.judged_by == {"red": camera.looks[-1], "": camera.looks[-1]}


async def test_a_remark_or_a_note_is_never_given_another_requests_region():
    camera = Camera(RED, Question("blue", region=Region(x=0.5, y=0, width=0.5, height=1)))
    await camera.sees()
    for words, width in [("red", 640), ("Describe it.", 640), ("blue", 320)]:
        (message,) = as_judged([PromptMessage("user", [camera.frame, words])])
        assert message.parts[0].image.width == width


async def test_a_thing_that_only_shifts_is_looked_at_ever_more_seldom_but_a_newcomer_at_once():
    camera = Camera(RED, BLUE)
    await camera.sees()
    for second in range(30):
        person = "red", (200 + second % 2 * 8, 100, 300 + second % 2 * 8, 400)
        assert await camera.sees(person) == {"red"}
    assert len(camera.looks) <= 6
    assert await camera.sees(person, ("blue", (340, 300, 400, 380))) == {"red", "blue"}


async def test_a_change_within_a_thing_that_stays_is_found_though_the_scene_is_then_still():
    camera, person = Camera(BLUE), ("green", (200, 100, 400, 400))
    await camera.sees(), await camera.sees(person)
    badge = "blue", (280, 200, 330, 250)
    assert await camera.sees(person, badge) == set() and camera.verdict.is_provisional
    assert [await camera.sees(person, badge) for _ in range(4)][-1] == {"blue"}
    assert not camera.verdict.is_provisional


async def test_a_thing_that_was_there_from_the_start_stays_beside_others_until_it_goes():
    camera, parked = Camera(RED), ("red", (40, 300, 200, 400))
    assert await camera.sees(parked) == {"red"}
    for left in range(300, 600, 100):
        assert await camera.sees(parked, ("green", (left, 50, left + 30, 120))) == {"red"}
    assert [await camera.sees(), await camera.sees(parked)] == [set(), {"red"}]


async def test_a_small_thing_that_has_settled_is_not_lost_when_another_passes():
    camera, parcel = Camera(RED, BLUE), ("red", (40, 400, 70, 430))
    await camera.sees()
    for _ in range(25):
        assert await camera.sees(parcel) == {"red"}
    assert await camera.sees(parcel, ("blue", (580, 20, 600, 50))) == {"red", "blue"}
    assert [await camera.sees(parcel), await camera.sees()] == [{"red"}, set()]


async def test_a_region_is_all_that_its_question_sees():
    camera = Camera(Question("red", region=Region(x=0.5, y=0, width=0.5, height=0.5)))
    await camera.sees()
    assert await camera.sees(("red", (0, 0, 300, 480))) == set() and len(camera.looks) == 1
    assert await camera.sees(("red", (400, 50, 500, 150))) == {"red"}


@pytest.mark.parametrize("seed", range(8))
async def test_whatever_comes_and_goes_the_scores_are_right_once_the_scene_has_rested(seed):
    rng, camera, things = random.Random(seed), Camera(RED, BLUE), {}
    for _ in range(8):
        colour, left, top = rng.choice([*COLOURS]), rng.randrange(500), rng.randrange(100)
        top += 120 * [*COLOURS].index(colour)
        if things.pop(colour, None) is None or rng.random() < 0.3:
            things[colour] = (left, top, left + 120, top + 100)
        found = await camera.sees(*things.items())
        while camera.verdict.is_provisional:
            found = await camera.sees(*things.items())
        assert found == things.keys() - {"green"}


@pytest.mark.parametrize(
    ("shift", "gain", "looks"), [(5, 1, 1), (0, 0.6, 1), (3, 1.4, 1), (0, 0.2, 2)]
)
async def test_a_tremor_or_a_change_of_exposure_needs_no_look_but_darkness_does(shift, gain, looks):
    camera = Camera(RED)
    await camera.sees(("brown", (200, 100, 230, 400)))
    await camera.sees(("brown", (200 + shift, 100, 230 + shift, 400)), gain=gain)
    assert len(camera.looks) == looks


async def test_a_thing_in_the_background_does_not_cost_another_request_its_close_up():
    camera, parked = Camera(RED, BLUE), ("red", (40, 300, 200, 400))
    await camera.sees(parked)
    assert await camera.sees(parked, ("blue", (500, 60, 516, 90))) == {"red", "blue"}


@pytest.mark.parametrize(("first", "score"), [(0.9, 0.9), (0.1, 0.1), (0.5, 0.75)])
async def test_only_a_doubtful_score_is_averaged_with_a_second_wordings(first, score):
    class Doubter(Camera):
        async def score_choice(self, messages, yes, no, control):
            picture, question = messages[0].parts
            if picture is not self.frame:
                return 1 / 6  # on the blank, which shows no bias
            return first if question == RED.text else 0.9

    await (camera := Doubter(RED)).sees()
    assert camera.verdict.scores == [[pytest.approx(score)]]

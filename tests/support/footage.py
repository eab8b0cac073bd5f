"""Requests, and streams for them made of real photographs and clips. All labels are model-labelled.

The pictures are scikit-image's, and OpenCV's from Debian's opencv-doc. The gate was tuned with
sight of `TUNED_ON`, and `SET_ASIDE` was written with no sight of it or of the reader's examples.
Once those are changed for it, a new set must take its place.
"""

import functools
import random
from pathlib import Path

import av
import numpy as np
import skimage.data
from PIL import Image

OPENCV = Path("/usr/share/doc/opencv-doc/examples")
SKIMAGE = Path(skimage.data.__file__).parent

# What each picture shows, or might be taken to show. The first is its subject.
PICTURES = {
    "chelsea.png": "cat",
    "coffee.png": "coffee",
    "astronaut.png": "astronaut person hand rocket",
    "rocket.jpg": "rocket",
    "motorcycle_left.png": "motorcycle",
    "camera.png": "person hand walkers",
    "coins.png": "coins",
    "data/basketball1.png": "door person hand",
    "data/squirrel_cls.jpg": "squirrel",
    "data/licenseplate_motion.jpg": "car",
    "data/butterfly.jpg": "butterfly",
    "data/chicky_512.png": "dog",
    "data/fruits.jpg": "fruit",
    "data/messi5.jpg": "football person hand walkers",
    "data/baboon.jpg": "monkey",
    "data/apple.jpg": "apple fruit",
    "data/left11.jpg": "chessboard person hand",
    "data/graf1.png": "graffiti person hand car bird",
    "hfs/data/000.jpg": "bird",
    "alphamat/input_images/plant.jpg": "plant",
    "data/tree.avi#62": "hand person",
    "data/vtest.avi#60": "walkers person car",
    "data/tree.avi#10": "",
    "data/building.jpg": "",
    "data/aero1.jpg": "",
    "data/stuff.jpg": "desk coins",
    "data/rubberwhale1.png": "",
    "data/ela_original.jpg": "",
    "data/box_in_scene.png": "",
    "data/sudoku.png": "",
    "data/board.jpg": "",
    "text/scenetext02.jpg": "",
    "text/scenetext04.jpg": "",
    "text/scenetext05.jpg": "",
}
_DOCS = "../opencv4/html/"
MORE_PICTURES = {
    f"{_DOCS}pexels_double_decker_bus.jpg": "bus car person",
    f"{_DOCS}space_shuttle.jpg": "shuttle rocket plane",
    f"{_DOCS}handSrc.jpg": "palm hand person",
    f"{_DOCS}HDRtoneMapping_candleSample.jpg": "candle",
    f"{_DOCS}newspaper.jpg": "newspaper book",
    f"{_DOCS}astra_color.jpg": "pumpkin plant fruit vegetables",
    f"{_DOCS}Remap_Tutorial_Original_Image.jpg": "alsatian dog",
    f"{_DOCS}Laplace_Operator_Tutorial_Original_Image.jpg": "cow",
    f"{_DOCS}Histogram_Calculation_Original_Image.jpg": "herd cow",
    f"{_DOCS}input.jpg": "vegetables fruit",
    f"{_DOCS}227943776_1.jpg": "smile person",
    f"{_DOCS}230501201_1.jpg": "beard person",
    f"{_DOCS}motion_original.jpg": "traffic car bus",
    f"{_DOCS}ldr_robertson.jpg": "fountain",
    f"{_DOCS}4_barcodes.jpg": "barcode book",
    f"{_DOCS}Template_Matching_Image_Result.jpg": "plane person smile",
    "data/left.jpg": "book",
    "data/home.jpg": "flock bird",
    "data/aloeL.jpg": "aloe plant",
    "data/cards.png": "cards",
    "data/orange.jpg": "orange fruit pumpkin",
    "data/smarties.png": "sweets",
    "data/HappyFish.jpg": "fish",
    "text/scenetext01.jpg": "sign car person",
    "data/leuvenA.jpg": "",
    "hfs/data/002.jpg": "",
}

# A request, its subject, and what must not be in the other frames. With "-" the subject leaves.
# With a fourth entry, the subject's photograph comes into a part of that fixed scene.
TUNED_ON = [
    ("Tell me when you see a motorbike", "motorcycle", "motorcycle"),
    ("tell me when someone puts a hand in front of the camera", "hand", "hand"),
    ("Warn me if people start walking across the lawn", "walkers", "walkers"),
    ("Is somebody out there?", "person", "person"),
    ("Notify me whenever someone holds up a chessboard", "chessboard", "chessboard"),
    ("Please let me know once you can see a potted plant.", "plant", "plant"),
    ("Has the newspaper arrived yet?", "newspaper", "newspaper", "data/building.jpg"),
    ("Let me know when the plant has gone", "-aloe", "plant", "data/box_in_scene.png"),
    ("Alert me if a candle is burning.", "candle", "candle"),
    ("Tell me when somebody is smiling", "smile", "person"),
    ("Notify me when someone is sitting in the plane", "plane", "plane"),
    ("Tell me if the fish disappears.", "-fish", "fish"),
    ("Heads up please if there's traffic on the street", "traffic", "car"),
    ("Can you see an apple yet?", "apple", "fruit", "data/box_in_scene.png"),
    ("Look out for a cartoon fish, would you?", "fish", "fish"),
    ("The moment a checkerboard is in view, let me know.", "chessboard", "chessboard"),
    ("Would you mind telling me if there's a lit candle?", "candle", "candle", "data/board.jpg"),
    ("Tell me if my orange isn't there any more", "-orange", "fruit"),
    ("Is that squirrel back again?", "squirrel", "squirrel", "hfs/data/002.jpg"),
    ("Message me when there are people walking along the path", "walkers", "walkers"),
    ("lmk when theres some sliced fruit", "fruit", "fruit"),
    ("I need an alert when two people are in the cockpit", "plane", "plane"),
    ("Be on the lookout for a pumpkin", "pumpkin", "pumpkin", "text/scenetext04.jpg"),
    ("Don't let me miss the robin!", "bird", "bird", "data/tree.avi#10"),
]
SET_ASIDE = [
    (
        "the neighbour's cat keeps sneaking in here and it sets off my allergies, so "
        "shout if you spot it",
        "cat",
        "cat",
    ),
    (
        "Would you be so kind as to notify me once there's a cup of coffee waiting?",
        "coffee",
        "coffee",
        "text/scenetext04.jpg",
    ),
    (
        "My motorcycle is parked right there. If it's ever gone, I need to know straight away.",
        "-motorcycle",
        "motorcycle",
    ),
    ("squirrel alert pls", "squirrel", "squirrel"),
    ("Buzz me the second a car turns up.", "car", "car"),
    (
        "I've been trying to photograph a butterfly all summer and I always miss them, "
        "could you call me over when one's there?",
        "butterfly",
        "butterfly",
        "data/building.jpg",
    ),
    (
        "um, so the dog's supposed to stay put, just, like, say something if he wanders "
        "out of the picture",
        "-dog",
        "dog",
    ),
    ("Any sign of a monkey, raise the alarm!", "monkey", "monkey"),
    ("when u see an apple msg me", "apple", "fruit"),
    (
        "Is it possible to get a little notification whenever a bird visits?",
        "bird",
        "bird",
        "hfs/data/002.jpg",
    ),
    (
        "People have been pinching things off porches on our street. Warn me should the "
        "potted plant disappear.",
        "-plant",
        "plant",
    ),
    (
        "We're waiting indoors for one of those red double-decker buses, give us a "
        "heads-up as it comes into view",
        "bus",
        "bus",
    ),
    ("A lit candle is against the house rules, so flag it if there is one.", "candle", "candle"),
    (
        "ok your job is pumpkin spotting. one shows up, you tell me",
        "pumpkin",
        "pumpkin",
        "data/leuvenA.jpg",
    ),
    (
        "How about letting me know once the cow has moved off and you can't see her any more?",
        "-cow",
        "cow",
    ),
    ("Please announce it as soon as a fountain is visible. Thank you.", "fountain", "fountain"),
    (
        "uh someone's meant to be dropping off some books, I'd love a ping when they're, "
        "um, actually there",
        "book",
        "book",
    ),
    ("Playing cards come out = notify me", "cards", "cards", "data/tree.avi#10"),
    ("Don't let me miss the rocket standing on the launch pad!", "rocket", "rocket"),
    ("keep an eye out for an orange, the fruit i mean", "orange", "fruit"),
]


@functools.cache
def picture(name, later=0):
    file, _, index = name.partition("#")
    path = (OPENCV if "/" in file else SKIMAGE) / file
    if not index:
        return Image.open(path).convert("RGB")
    with av.open(path) as clip:
        frames = enumerate(clip.decode(video=0))
        return next(frame for at, frame in frames if at == int(index) + later).to_image()


def filmed(image, rng, shake=0.0, noise=4):
    """As a 640 by 480 camera would see it."""
    left, top, right, bottom = (rng.random() * shake * side for side in image.size * 2)
    image = image.resize((640, 480), box=(left, top, image.width - right, image.height - bottom))
    grain = np.random.default_rng(rng.getrandbits(32)).normal(0, noise, (480, 640, 3))
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def shows(subject):
    labelled = (PICTURES | MORE_PICTURES).items()
    return next(name for name, things in labelled if things.split()[:1] == [subject])


def lacking(thing, pictures=PICTURES):
    return [name for name, things in pictures.items() if thing not in things.split()]


def entered(scene, subject, rng):
    scene, subject = scene.resize((640, 480)), subject.copy()
    subject.thumbnail((300, 260))
    scene.paste(subject, (rng.randrange(20, 320), rng.randrange(120, 200)))
    return scene


def stream(request, subject, absent, scene=None):
    """Sixteen frames, no two alike, each with whether the event is on. It is on twice."""
    rng, name = random.Random(request), shows(subject.lstrip("-"))
    others = iter(
        rng.sample(
            lacking(absent, PICTURES | MORE_PICTURES if name in MORE_PICTURES else PICTURES), 10
        )
    )
    frames = []
    for index, mark in enumerate("....###.....###."):
        if (mark == "#") == subject.startswith("-"):
            image = picture(scene or next(others))
        elif scene:
            image = entered(picture(scene), picture(name), rng)
        else:
            image = picture(name, index % 4)
        frames.append((filmed(image, rng, shake=0.08), mark == "#"))
    return frames

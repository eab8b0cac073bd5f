"""Requests, and streams for them made of real photographs and clips. All labels are model-labelled.

The pictures are scikit-image's, and OpenCV's from Debian's opencv-doc. The wording rules and the
threshold were chosen on `TUNED_ON`. `SET_ASIDE` has the same pictures, with requests written with
no sight of the rules: tune nothing on it.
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
    ("Let me know if the cat shows up.", "cat", "cat"),
    ("Tell me when you see a motorbike", "motorcycle", "motorcycle"),
    ("Watch for squirrels.", "squirrel", "squirrel"),
    ("tell me when someone puts a hand in front of the camera", "hand", "hand"),
    ("Let me know when the dog is gone", "-dog", "dog"),
    ("Warn me if people start walking across the lawn", "walkers", "walkers"),
    ("Tell me when the dog comes in.", "dog", "dog"),
    ("Is somebody out there?", "person", "person"),
    ("Keep an eye out for monkeys", "monkey", "monkey"),
    ("Notify me whenever someone holds up a chessboard", "chessboard", "chessboard"),
    ("tell me if the motorcycle disappears", "-motorcycle", "motorcycle"),
    ("Please let me know once you can see a potted plant.", "plant", "plant"),
    ("Tell me when the bus is at the stop.", "bus", "bus", "data/leuvenA.jpg"),
    ("Has the newspaper arrived yet?", "newspaper", "newspaper", "data/building.jpg"),
    ("Say so when there's a cow in the field.", "cow", "cow", "hfs/data/002.jpg"),
    ("Let me know when the plant has gone", "-aloe", "plant", "data/box_in_scene.png"),
    ("Tell me when you see the space shuttle", "shuttle", "rocket"),
    ("Alert me if a candle is burning.", "candle", "candle"),
    ("Keep an eye out for cattle.", "herd", "cow"),
    ("Tell me when somebody is smiling", "smile", "person"),
    ("I'd like to know when the fountain is on", "fountain", "fountain"),
    ("Notify me when someone is sitting in the plane", "plane", "plane"),
    ("Speak up when the playing cards are out", "cards", "cards"),
    ("Tell me if the fish disappears.", "-fish", "fish"),
]
SET_ASIDE = [
    ("Did somebody leave a lighter lying around?", "desk", "desk"),
    ("Heads up please if there's traffic on the street", "traffic", "car"),
    ("if you ever catch sight of a baboon I need to hear about it", "monkey", "monkey"),
    ("Can you see an apple yet?", "apple", "fruit", "data/box_in_scene.png"),
    ("I'm waiting for a butterfly. Tell me when there is one.", "butterfly", "butterfly"),
    ("Look out for a cartoon fish, would you?", "fish", "fish"),
    ("Holler if the dog's got his tongue out", "dog", "dog"),
    ("The moment a checkerboard is in view, let me know.", "chessboard", "chessboard"),
    ("any candy in sight?", "sweets", "sweets"),
    ("Would you mind telling me if there's a lit candle?", "candle", "candle", "data/board.jpg"),
    ("Hey, nudge me when you find my textbooks", "book", "book"),
    ("Tell me if my orange isn't there any more", "-orange", "fruit"),
    ("Just let us know when the cows are out on the grass, thanks", "herd", "cow"),
    ("Is that squirrel back again?", "squirrel", "squirrel", "hfs/data/002.jpg"),
    ("Keep watching the cat and warn me if she wanders off.", "-cat", "cat", "data/building.jpg"),
    ("Message me when there are people walking along the path", "walkers", "walkers"),
    ("Do you see a plant in a pot? Say when you do.", "plant", "plant"),
    ("lmk when theres some sliced fruit", "fruit", "fruit"),
    ("Should a space shuttle come into view, give me a buzz.", "shuttle", "rocket"),
    ("I need an alert when two people are in the cockpit", "plane", "plane"),
    ("Flag it if you come across a sign about double parking.", "sign", "sign"),
    ("Be on the lookout for a pumpkin", "pumpkin", "pumpkin", "text/scenetext04.jpg"),
    ("When the fountain's all lit up, can you tell me?", "fountain", "fountain"),
    ("Don't let me miss the robin!", "bird", "bird", "data/tree.avi#10"),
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

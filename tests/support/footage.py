"""Requests, and streams for them made of real photographs and clips. All labels are model-labelled.

The pictures are scikit-image's, and OpenCV's from Debian's opencv-doc. The wording rules and the
threshold were chosen on `TUNED_ON`. `SET_ASIDE` has the same pictures, with requests written with
no sight of the rules. Once the rules are changed for it, a new set must take its place.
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
    ("Text me if the neighbour's cat shows up again", "cat", "cat", "text/scenetext04.jpg"),
    ("is anyone in the room right now?", "door", "person"),
    ("Could you tell me when a red double-decker pulls up?", "bus", "bus"),
    ("If you ever see graffiti on the wall, flag it for me.", "graffiti", "graffiti"),
    ("let me know if there is a car outside", "car", "car", "text/scenetext05.jpg"),
    ("I want to know when the cattle are out in the pasture", "herd", "cow"),
    ("Are there birds flying around the tower?", "flock", "bird"),
    ("buzz me when theres a rocket on the launch pad", "rocket", "rocket"),
    ("Let me know when the German shepherd is lying on the grass.", "alsatian", "dog"),
    (
        "My daughter loves butterflies, so call us if one lands",
        "butterfly",
        "butterfly",
        "data/tree.avi#10",
    ),
    ("do you see any peppers", "vegetables", "vegetables"),
    ("Send me a notification when someone's kicking a ball.", "football", "football"),
    ("Keep watching and tell me if you notice any coins", "coins", "coins"),
    ("motorcycle alert please", "motorcycle", "motorcycle", "data/leuvenA.jpg"),
    ("We're closed today. Let me know if anybody is walking around outside.", "walkers", "person"),
    ("um, can you tell me when there's like a cup of coffee there", "coffee", "coffee"),
    (
        "Whenever a squirrel comes into the garden, give me a nudge",
        "squirrel",
        "squirrel",
        "data/building.jpg",
    ),
    ("Tell me if you spot someone in a space suit", "astronaut", "astronaut"),
    ("pls notify if a dog comes near", "dog", "dog", "hfs/data/002.jpg"),
    ("Have I left my textbooks on the floor?", "book", "book"),
    ("Alert me as soon as a man's face appears on camera", "beard", "person"),
    ("Let me know when the bird flies off", "-bird", "bird"),
    ("I left an apple here, tell me if it goes missing", "-apple", "fruit"),
    ("warn me if you can't see the cow and her calf anymore", "-cow", "cow"),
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

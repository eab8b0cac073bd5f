"""Requests, and streams for them made of real photographs and clips. All labels are model-labelled.

The pictures are scikit-image's, and OpenCV's from Debian's opencv-doc. The prompt and the threshold
were chosen on `TUNED_ON`; `SET_ASIDE` was written before that, and not run until then.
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
UNSEEN = {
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
TUNED_ON = [
    ("Let me know if the cat shows up.", "cat", "cat"),
    ("is anyone at the door?", "door", "person"),
    ("Tell me when you see a motorbike", "motorcycle", "motorcycle"),
    ("Could you give me a shout when my coffee is on the table?", "coffee", "coffee"),
    ("Watch for squirrels.", "squirrel", "squirrel"),
    ("Alert me as soon as a car pulls up", "car", "car"),
    ("tell me when someone puts a hand in front of the camera", "hand", "hand"),
    ("If a butterfly lands, say so.", "butterfly", "butterfly"),
    ("Let me know when the dog is gone", "-dog", "dog"),
    ("Is there any fruit?", "fruit", "fruit"),
    ("Warn me if people start walking across the lawn", "walkers", "walkers"),
    ("ping me when the football match is on", "football", "football"),
    ("Tell me when the dog comes in.", "dog", "dog"),
    ("let me know if a bird turns up", "bird", "bird"),
    ("Is somebody out there?", "person", "person"),
    ("I want to know when the rocket is on the launch pad", "rocket", "rocket"),
    ("Keep an eye out for monkeys", "monkey", "monkey"),
    ("Say something when an apple appears.", "apple", "fruit"),
    ("Notify me whenever someone holds up a chessboard", "chessboard", "chessboard"),
    ("When you spot an astronaut, tell me", "astronaut", "astronaut"),
    ("tell me if the motorcycle disappears", "-motorcycle", "motorcycle"),
    ("Are there any coins on the table?", "coins", "coins"),
    ("Please let me know once you can see a potted plant.", "plant", "plant"),
    ("Shout if there's graffiti on the wall", "graffiti", "graffiti"),
]
# With a fourth entry, the subject's photograph comes into a part of that fixed scene.
SET_ASIDE = [
    ("Tell me when the bus is at the stop.", "bus", "bus", "data/leuvenA.jpg"),
    ("Let me know if a dog gets onto the lawn", "alsatian", "dog", "hfs/data/002.jpg"),
    ("Has the newspaper arrived yet?", "newspaper", "newspaper", "data/building.jpg"),
    ("Warn me if anybody comes into the street", "beard", "person", "data/leuvenA.jpg"),
    ("Say so when there's a cow in the field.", "cow", "cow", "hfs/data/002.jpg"),
    ("tell me if someone leaves an orange here", "orange", "fruit", "data/stuff.jpg"),
    ("Let me know when the plant has gone", "-aloe", "plant", "data/box_in_scene.png"),
    ("Ping me once the books are on the desk", "book", "book", "data/stuff.jpg"),
    ("Tell me when you see the space shuttle", "shuttle", "rocket"),
    ("let me know when I show my hand", "palm", "hand"),
    ("Alert me if a candle is burning.", "candle", "candle"),
    ("Is there a pumpkin anywhere?", "pumpkin", "pumpkin"),
    ("Keep an eye out for cattle.", "herd", "cow"),
    ("Give me a shout when the vegetables turn up", "vegetables", "fruit"),
    ("Tell me when somebody is smiling", "smile", "person"),
    ("If there are cars on the road, let me know.", "traffic", "car"),
    ("I'd like to know when the fountain is on", "fountain", "fountain"),
    ("Tell me as soon as you can see a barcode.", "barcode", "book"),
    ("Notify me when someone is sitting in the plane", "plane", "plane"),
    ("Are there birds in the sky?", "flock", "bird"),
    ("Speak up when the playing cards are out", "cards", "cards"),
    ("Watch for sweets", "sweets", "sweets"),
    ("Tell me if the fish disappears.", "-fish", "fish"),
    ("Let me know if you spot a no parking sign", "sign", "sign"),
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
    labelled = (PICTURES | UNSEEN).items()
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
        rng.sample(lacking(absent, PICTURES | UNSEEN if name in UNSEEN else PICTURES), 10)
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

"""The small made-up data sets that the recipes train on when they are given none."""

import csv
import random
from itertools import product
from pathlib import Path

lazy from PIL import Image, ImageDraw

from trainkit.data.base import SPLITS, SplitName
from trainkit.data.cache import cached

OPENINGS = ["", "Hello, ", "Help: ", "Sorry to bother you, but ", "Since this morning "]
MESSAGES = {
    "billing": [
        *("I was charged twice", "my invoice shows the wrong amount", "the refund has not reached my bank"),
        *("my card payment keeps failing", "there is a fee that I do not recognise", "the price has gone up"),
        *("my discount is missing from the bill", "you took more money than we agreed"),
    ],
    "delivery": [
        *("my parcel has not arrived", "the courier went to the wrong house", "tracking shows no movement"),
        *("the box came crushed", "my order is stuck at customs", "the shipment is a week late"),
        *("the package was left in the rain", "nobody rang when the van came"),
    ],
    "login": [
        *("my password no longer works", "I am locked out of my account", "the sign-in code never comes"),
        *("the reset link has expired", "my user name is not accepted", "the site keeps logging me out"),
        *("I cannot get past the security question", "two-step verification rejects me"),
    ],
}
SHAPES = {"circle": 60, "square": 4, "triangle": 3}  # and their corners
SIDE = 96  # pixels


def sample_texts() -> dict[SplitName, Path]:
    folder = cached("sample-messages-1", None, _write_texts)
    return {name: folder / f"{name}.csv" for name in SPLITS}


def _write_texts(folder: Path) -> None:
    for name, part in zip(SPLITS, (slice(0, 6), slice(6, 7), slice(7, 8)), strict=True):
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["text", "label"])
            for label, messages in MESSAGES.items():
                writer.writerows(
                    [f"{start}{rest}.", label] for start, rest in product(OPENINGS, messages[part])
                )


def sample_images() -> dict[SplitName, Path]:
    folder = cached("sample-shapes-1", None, _draw_shapes)
    return {name: folder / name for name in SPLITS}


def _draw_shapes(folder: Path) -> None:
    chance = random.Random(0)
    for (name, count), (shape, corners) in product(zip(SPLITS, (16, 5, 5), strict=True), SHAPES.items()):
        (folder / name / shape).mkdir(parents=True)
        for number in range(count):
            paper, ink = (tuple(chance.randrange(low, low + 100) for _ in "rgb") for low in (156, 0))
            image = Image.new("RGB", (SIDE, SIDE), paper)
            circle = chance.uniform(40, 56), chance.uniform(40, 56), chance.uniform(18, 30)
            ImageDraw.Draw(image).regular_polygon(circle, corners, chance.uniform(0, 360), ink)
            image.save(folder / name / shape / f"{number}.png")

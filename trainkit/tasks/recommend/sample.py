"""Made-up shops to try the recipes on. Each user favours a few themes, and tends to go through a series."""

import csv
import random
from functools import partial
from pathlib import Path

from trainkit.data.cache import cached
from trainkit.tasks.recommend.reading import Layout, Source

THEMES = (
    "Ocean",
    "Desert",
    "Forest",
    "Glacier",
    "Volcano",
    "Galaxy",
    "Castle",
    "Harbour",
    "Jungle",
    "Circus",
)
SERIES = ("Mystery", "Voyage", "Legend", "Rescue")
PARTS = ("one", "two", "three", "four", "five")
USERS = 300


def sample(shop: str) -> Source:
    """Shops share their words and their habits, but no ids."""
    folder = cached("recommend-sample-1", shop, partial(_write, shop))
    return Source(shop, [folder / f"{shop}.csv"], [folder / "items.csv"], Layout())


def _write(shop: str, folder: Path) -> None:
    titles = [
        f"{theme} {series}, part {part} ({shop})" for theme in THEMES for series in SERIES for part in PARTS
    ]
    ids = [f"{shop[0].upper()}{number:03}" for number in range(len(titles))]
    draw = random.Random(shop)
    events = [
        (f"u{user}", ids[item], day) for user in range(USERS) for day, item in enumerate(_history(draw))
    ]
    for name, rows in (
        (f"{shop}.csv", [("user_id", "item_id", "timestamp"), *events]),
        ("items.csv", [("item_id", "title"), *zip(ids, titles, strict=True)]),
    ):
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)


def _history(draw: random.Random) -> list[int]:
    series = [
        theme * len(SERIES) + n for theme in draw.sample(range(len(THEMES)), 2) for n in range(len(SERIES))
    ]
    started = draw.sample(series, draw.randint(3, 4))
    items = [number * len(PARTS) + part for number in started for part in range(draw.randint(2, len(PARTS)))]
    return items[: len(items) - draw.randint(0, 1)]

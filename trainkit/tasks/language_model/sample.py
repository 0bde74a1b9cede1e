"""The made-up text that the recipe trains on when it is given none."""

import random
from pathlib import Path

from trainkit.data.base import SplitName
from trainkit.data.cache import cached

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
WEATHER = {
    "calm": "the boats go out early",
    "foggy": "the bell rings until noon",
    "stormy": "the nets stay in the shed",
    "windy": "the ferry runs late",
}
BOATS = ["Gull", "Heron", "Otter", "Puffin", "Seal", "Tern"]
PLACES = {"the north bank": "herring", "the reef": "crabs", "the river": "timber", "the islands": "wool"}
COUNTS = ["two", "three", "four", "five", "six", "seven", "eight", "nine"]
ENTRIES: dict[SplitName, int] = {"train": 1400, "valid": 70, "test": 70}


def sample_files() -> dict[SplitName, Path]:
    folder = cached("harbour-1", None, _write)
    return {name: folder / f"{name}.txt" for name in ENTRIES}


def _write(folder: Path) -> None:
    """What ends a sentence follows from what began it, which gives a model something to learn."""
    for name, count in ENTRIES.items():
        draw, lines = random.Random(name), []
        for day in range(count):
            weather, place = draw.choice(list(WEATHER)), draw.choice(list(PLACES))
            boat, crates = draw.choice(BOATS), draw.choice(COUNTS)
            lines.append(
                f"{DAYS[day % 7]} is {weather}, so {WEATHER[weather]}. The {boat} comes from {place} "
                f"with {crates} crates of {PLACES[place]}. We thank the crew of the {boat}.\n"
            )
        (folder / f"{name}.txt").write_text("".join(lines), encoding="utf-8")

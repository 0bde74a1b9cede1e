"""Finding images, classes and splits in a tree of folders."""

import re
from collections.abc import Iterator
from pathlib import Path

from trainkit.data.base import SplitName

# Pillow cannot read those of the last line. They are listed so as to be named, not passed over.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif", ".hif"),
    *(".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm"),
}
HIDDEN = ".", "__MACOSX", "@eaDir", "$RECYCLE.BIN"
SPLIT_WORDS: dict[SplitName, set[str]] = {
    "train": {"train", "training"},
    "valid": {"val", "valid", "validation", "dev"},
    "test": {"test", "testing"},
}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(HIDDEN) and not path.is_dir()


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith(HIDDEN))


def images_in(folder: Path) -> list[Path]:
    return sorted(filter(is_image, folder.iterdir()))


def images_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """At any depth, in a stable order. Links are followed, unless they lead in a circle."""
    if (real := folder.resolve()) not in above:
        yield from images_in(folder)
        for child in subfolders(folder):
            yield from images_below(child, above | {real})


def unwrapped(folder: Path) -> Path:
    """Without the lone folder that unpacking an archive puts around the rest."""
    children = subfolders(folder)
    if len(children) != 1 or children[0].is_symlink() or images_in(folder):
        return folder
    is_class = images_in(children[0]) or not subfolders(children[0])
    return folder if is_class else unwrapped(children[0])


def split_folders(folder: Path) -> dict[SplitName, Path]:
    """The splits that have class folders. It is empty if the folder itself holds the classes."""
    children = [child for child in subfolders(unwrapped(folder)) if any(images_below(child))]
    named = {name: child for child in reversed(children) if (name := _split_named(child))}
    if "train" not in named or not subfolders(named["train"]):
        return {}
    if len(named) == 1 and len(children) > 1:  # as beside `bus` and `tram`
        return {}
    return {name: child for name, child in named.items() if subfolders(child)}


def _split_named(folder: Path) -> SplitName | None:
    words = set(re.findall(r"[a-z]+", folder.name.lower()))
    return next((name for name in SPLIT_WORDS if words & SPLIT_WORDS[name]), None)

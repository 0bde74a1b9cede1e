"""From the value of a key such as `data.train` to the files it names."""

import glob
from pathlib import Path
from typing import Annotated

from pydantic import Field

from trainkit.data.text import OPENERS
from trainkit.errors import InputError

type Files = Path | list[Path]
"""A file, a glob or a list of them. A key annotated with `Path` is saved as an absolute path."""
type Sets = dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Files]
"""Files under names, which come before those of their metrics, as in `news/loss`."""


def listed(files: Files | Sets | None) -> list[Path]:
    """The names given, with any globs still in them."""
    if isinstance(files, dict):
        return [name for each in files.values() for name in listed(each)]
    if isinstance(files, list):
        return files
    return [files] if files else []


def find_files(files: Files, suffix: str = "") -> list[Path]:
    """Every file named, in a stable order. With a suffix, names are prefixes of (maybe compressed) files."""
    found = []
    for name in listed(files):
        if not (paths := matches(name, suffix)):
            raise InputError(_missing(name, suffix))
        found += paths
    return found


def matches(name: Path, suffix: str = "") -> list[Path]:
    endings = ["", *OPENERS] if suffix else [""]
    return next(filter(None, (_match(f"{name}{suffix}{ending}") for ending in endings)), [])


def _missing(name: Path, suffix: str) -> str:
    if Path(f"{name}{suffix}").is_dir():
        return f"{name} is a folder. Name its files, for instance as {name}/*.csv"
    if name.is_fifo():
        return f"{name} is a pipe, which can be read only once. Save it as a file."
    near = ", ".join(path.name for path in _match(f"{name}.*")[:4])
    advice = f" There are {near}. For parallel files, data.source and data.target are their suffixes."
    return f"No such file: {name}{suffix}{'.' + advice if near else ''}"


def _match(pattern: str) -> list[Path]:
    if Path(pattern).is_file():  # A real name wins, even if it holds brackets.
        return [Path(pattern)]
    # The folders that exist are taken as they are, since the working directory may hold brackets too.
    root = next(folder for folder in Path(pattern).parents if folder.is_dir())
    names = glob.glob(str(Path(pattern).relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(root / name for name in names if (root / name).is_file())

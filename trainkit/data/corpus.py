"""The rows of some files, read once into the memory-mapped cache."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from trainkit.data.cache import cached, tracked
from trainkit.data.ragged import append, mapped
from trainkit.errors import InputError
from trainkit.files import digest


def text_hash(text: str) -> int:
    """64 bits that are the same on any machine."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "little")


def content_key(paths: Iterable[Path]) -> list[tuple[list[str], str]]:
    """What decides how files are read: their formats and their bytes, but not their places."""
    return [(path.suffixes[-2:], digest(path)) for path in paths]


class Corpus[Row]:
    """A subclass says how rows are stored, and maps what it stored from `folder`."""

    kind: ClassVar[str]
    """Its name in the cache, with a version. See `cached`."""
    chunk_size: ClassVar[int] = 4096

    def __init__(
        self, paths: Sequence[Path], key: Any, rows: Iterable[Row], total: int | None = None
    ) -> None:
        """`rows` is consumed only if the cache has nothing for `key`."""

        def build(folder: Path) -> None:
            for chunk in tracked(rows, "Reading", total, self.chunk_size):
                append(folder / "hashes", np.array(self.store(folder, chunk), np.uint64))
            if not (folder / "hashes").exists():
                raise InputError(f"{paths[0]} is empty: it has no rows of data.")

        self.name = paths[0].name if len(paths) == 1 else f"{paths[0].name} and {len(paths) - 1} more"
        self.folder = cached(self.kind, key, build)
        self.hashes: NDArray[np.uint64] = mapped(self.folder / "hashes", np.uint64)

    def store(self, folder: Path, rows: list[Row]) -> Sequence[int]:
        """Append rows to files in `folder`. Return a hash for each, equal for copies of one input."""
        raise NotImplementedError

    def mention(self, rows: NDArray[np.uint32]) -> str:
        """The end of a warning about these rows, which may name them."""
        return "."

    def __len__(self) -> int:
        return len(self.hashes)

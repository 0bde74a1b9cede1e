"""Rows of unequal length in two flat, memory-mapped files, so that their number costs no memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def append(path: Path, values: NDArray[Any]) -> None:
    with path.open("ab") as file:
        file.write(values.tobytes())


def mapped(path: Path, dtype: DTypeLike) -> NDArray[Any]:
    if not path.exists() or not path.stat().st_size:  # An empty file cannot be mapped.
        return np.empty(0, dtype)
    return np.asarray(np.memmap(path, dtype, mode="r"))


def append_rows(path: Path, rows: Sequence[Sequence[float]], dtype: DTypeLike) -> None:
    _append_ragged(path, np.fromiter(chain.from_iterable(rows), dtype), rows)


def append_texts(path: Path, texts: Iterable[str]) -> None:
    rows = [text.encode(errors="replace") for text in texts]  # JSON can hold half of a surrogate pair.
    _append_ragged(path, np.frombuffer(b"".join(rows), np.uint8), rows)


def _append_ragged(path: Path, values: NDArray[Any], rows: Sequence[Sequence[float]]) -> None:
    offsets, ends = path.with_suffix(".offsets"), np.cumsum(list(map(len, rows)), dtype=np.int64)
    if path.exists():
        append(offsets, path.stat().st_size // values.itemsize + ends)
    else:
        append(offsets, np.pad(ends, (1, 0)))
    append(path, values)


class Ragged:
    def __init__(self, path: Path, dtype: DTypeLike = np.uint8) -> None:
        self.values = mapped(path, dtype)
        self.offsets = mapped(path.with_suffix(".offsets"), np.int64)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> NDArray[Any]:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def text(self, row: int) -> str:
        return self[row].tobytes().decode()

    def texts(self) -> Iterator[str]:
        """Every row as text, several times faster than one by one."""
        for first in range(0, len(self), 4096):
            offsets = self.offsets[first : first + 4097]
            block = self.values[offsets[0] : offsets[-1]].tobytes()
            ends = (offsets - offsets[0]).tolist()
            yield from (block[start:end].decode() for start, end in pairwise(ends))

    def lengths(self) -> NDArray[np.int32]:
        out = np.empty(len(self), np.int32)
        return np.subtract(self.offsets[1:], self.offsets[:-1], out=out, casting="unsafe")

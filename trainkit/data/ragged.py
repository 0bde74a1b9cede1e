"""Rows of unequal length in two flat, memory-mapped files, so that their number costs no memory."""

from collections.abc import Iterator, Sequence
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


class RaggedWriter:
    def __init__(self, path: Path, dtype: DTypeLike = np.uint8) -> None:
        self.path, self.dtype, self.size = path, dtype, 0
        append(path.with_suffix(".offsets"), np.zeros(1, np.int64))

    def add(self, rows: Sequence[Sequence[float]]) -> None:
        self._add(np.fromiter(chain.from_iterable(rows), self.dtype), rows)

    def add_texts(self, texts: Sequence[str]) -> None:
        rows = [text.encode(errors="replace") for text in texts]  # JSON can hold half of a surrogate pair.
        self._add(np.frombuffer(b"".join(rows), np.uint8), rows)

    def _add(self, values: NDArray[Any], rows: Sequence[Sequence[float]]) -> None:
        append(self.path, values)
        append(self.path.with_suffix(".offsets"), self.size + np.cumsum(list(map(len, rows)), dtype=np.int64))
        self.size += len(values)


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

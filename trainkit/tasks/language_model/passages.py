"""Text files and tables as one stream of text, stored in passages of bounded size."""

import math
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import override

import numpy as np
from numpy.typing import NDArray

from trainkit.data.corpus import Corpus, content_key, text_hash
from trainkit.data.paths import Files, find_files
from trainkit.data.ragged import append, append_texts, mapped
from trainkit.data.tables import Column, as_text, is_table, read_table, starts_with_header
from trainkit.data.text import open_text
from trainkit.errors import InputError

END_MARK = "\0"
"""It follows each document, and is in no text."""

SHORTEST, LONGEST = 64, 65_536  # characters that a passage aims for
PARTS = 100  # passages of a file, within those bounds, so that even a small one has a last tenth


class Passages(Corpus[tuple[int, str]]):
    """A plain file is one document, and so is each row of a table. A passage may hold many, or a part."""

    kind = "passages-1"
    chunk_size = 32

    def __init__(self, files: Files, column: Column | None, encoding: str) -> None:
        paths = find_files(files)
        rows = (
            (number, passage)
            for number, path in enumerate(paths)
            for passage in cut(_read(path, column, encoding))
        )
        super().__init__(paths, [content_key(paths), column, encoding], rows)
        self.offsets: NDArray[np.int64] = mapped(self.folder / "text.offsets", np.int64)
        """In bytes: where each passage starts, and then where the last ends."""
        self.origins: NDArray[np.uint32] = mapped(self.folder / "origins", np.uint32)
        """The number of each passage's file."""

    @override
    def store(self, folder: Path, rows: list[tuple[int, str]]) -> list[int]:
        append(folder / "origins", np.array([number for number, _ in rows], np.uint32))
        append_texts(folder / "text", (text for _, text in rows))
        return [text_hash(text) for _, text in rows]

    def text(self, row: int) -> str:
        start, end = self.offsets[row : row + 2]
        return np.fromfile(self.folder / "text", np.uint8, end - start, offset=start).tobytes().decode()


def has_column(path: Path, column: Column | None, encoding: str) -> bool:
    """Whether a file is a table, and not plain text."""
    return is_table(path) or (column is not None and starts_with_header(path, [column], encoding))


def _read(path: Path, column: Column | None, encoding: str) -> Iterator[str]:
    if has_column(path, column, encoding):
        return _rows(path, "text" if column is None else column, encoding)
    return _blocks(path, encoding)


def _rows(path: Path, column: Column, encoding: str) -> Iterator[str]:
    for number, (cell,) in read_table(path, {"data.text": column}, encoding=encoding, verbatim=True):
        text = as_text(cell)
        if END_MARK in text:
            raise InputError(f"{path}, line {number}: a cell holds NUL bytes, so it is not text.")
        if text.strip():
            yield text.replace("\r\n", "\n") + END_MARK


def _blocks(path: Path, encoding: str) -> Iterator[str]:
    """Not lines, since a file may be all one."""
    with open_text(path, encoding) as file:
        file.reconfigure(newline=None)  # type: ignore[attr-defined]
        is_empty = True
        while block := file.read(LONGEST):
            if END_MARK in block:
                raise InputError(
                    f"{path} holds NUL bytes, so it is not text. For UTF-16, set data.encoding=utf-16-le."
                )
            is_empty = False
            yield block
    if not is_empty:
        yield END_MARK


def cut(blocks: Iterator[str]) -> Iterator[str]:
    """The same text in passages of about equal size."""
    first, length = [], 0
    for block in blocks:
        first.append(block)
        length += len(block)
        if length >= PARTS * LONGEST:
            break
    size = min(max(length / PARTS, SHORTEST), LONGEST)
    text, start, goal = "", 0, size  # Goals are evenly spaced, so that overshooting does not add up.
    for block in chain(["".join(first)], blocks):
        text, start, goal = text[start:] + block, 0, goal - start
        while goal + size / 2 < len(text):
            end = _seam(text, math.ceil(goal), math.floor(goal + size / 2))
            yield text[start:end]
            start, goal = end, goal + size
    if text:
        yield text[start:]


def _seam(text: str, first: int, last: int) -> int:
    """A place between these two: after a document, or else where any tokenizer would cut too."""
    if (found := text.find(END_MARK, first - 1, last)) >= 0:
        return found + 1
    for place in range(first, last):
        if text[place] == " " and text[place - 1].isalnum():
            return place
        if text[place - 1] == "\n" and not (text[place].isspace() or text[place - 2].isspace()):
            return place
    return first

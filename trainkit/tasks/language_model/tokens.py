"""Passages as one stream of tokens in the cache, and the windows that are cut from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from trainkit.data.cache import cached, tracked
from trainkit.data.ragged import append_rows, mapped
from trainkit.data.splits import Mask
from trainkit.nn.prefixes import Ids
from trainkit.tasks.language_model.passages import END_MARK, Passages


class Tokenizer(Protocol):
    size: int
    end: int
    """The token that ends a document."""
    lead: list[int]
    """The token that the model needs before any text, if it needs one."""

    def encode(self, texts: list[str], continued: bool = False) -> list[list[int]]:
        """Without special tokens. If `continued`, the first text is from the middle of a document."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def key(self) -> Any:
        """A JSON value that changes whenever the ids would."""

    def save(self, assets: Path) -> None: ...


class Tokens:
    def __init__(self, passages: Passages, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.dtype = np.dtype(np.uint16 if tokenizer.size <= 2**16 else np.uint32)
        self.opening = [id for id in tokenizer.lead if id != tokenizer.end]
        """What follows an end token, to open the next document."""
        key = [passages.folder.name, tokenizer.key()]
        self.path = cached("text-tokens-1", key, lambda folder: self._write(passages, folder)) / "ids"
        self.offsets: NDArray[np.int64] = mapped(self.path.with_suffix(".offsets"), np.int64)

    def _write(self, passages: Passages, folder: Path) -> None:
        continued = False
        for rows in tracked(range(len(passages)), "Tokenising", len(passages), size=8):
            encoded = []
            for text in map(passages.text, rows):
                ids, *others = self.tokenizer.encode(text.split(END_MARK), continued)
                for document in others:
                    ids += [self.tokenizer.end, *self.opening, *document]
                encoded.append(ids)
                continued = not text.endswith(END_MARK)
            append_rows(folder / "ids", encoded, self.dtype)

    def read(self, start: int, end: int) -> Ids:
        """From the file, since every page of a mapping that was ever touched would count as our memory."""
        return np.fromfile(self.path, self.dtype, end - start, offset=start * self.dtype.itemsize)

    def spans(self, kept: Mask) -> list[tuple[int, int]]:
        """Where each run of these passages starts and ends, without a last token that only opens more."""
        edges = np.flatnonzero(np.diff(kept, prepend=False, append=False))
        spans = []
        for start, end in self.offsets[edges].reshape(-1, 2).tolist():
            if end > start and self.read(end - 1, end)[0] in self.opening:
                end -= 1
            spans.append((start, end))
        return spans


@dataclass
class Window:
    ids: Ids
    scored: Mask
    """The tokens that have a loss. The first never has."""


class Windows:
    """Each token of some passages is scored in exactly one window. They are computed, and never listed."""

    def __init__(self, tokens: Tokens, kept: Mask, context: int) -> None:
        self.tokens, self.spans = tokens, tokens.spans(kept)
        self.stride = context - len(tokens.tokenizer.lead)
        self.token_count = sum(end - start for start, end in self.spans)
        self.firsts = np.cumsum([0, *(-((start - end) // self.stride) for start, end in self.spans)])

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def __getitem__(self, index: int) -> Window:
        number = int(self.firsts.searchsorted(index, "right")) - 1
        (first, last), tokenizer = self.spans[number], self.tokens.tokenizer
        start = first + int(index - self.firsts[number]) * self.stride
        end = min(start + self.stride, last)
        if start == first:  # What lies before it belongs to another split, if to any.
            before, targets = tokenizer.lead or [tokenizer.end], self.tokens.read(start, end)
        else:
            previous, targets = np.split(self.tokens.read(start - 1, end), [1])
            before = tokenizer.lead if previous[0] in tokenizer.lead else [*tokenizer.lead, previous[0]]
        ids = np.concatenate([before, targets], dtype=np.int64)
        scored = np.arange(len(ids)) >= len(before)
        for id in self.tokens.opening:
            scored &= ids != id
        return Window(ids, scored)

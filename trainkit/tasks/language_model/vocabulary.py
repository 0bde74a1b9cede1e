"""Vocabularies learned from the training text. They have no unknown token, and so can write any text."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import batched, groupby
from pathlib import Path
from typing import Any

from trainkit.data.vocabulary import END, LONGEST, Kind, Vocabulary, learn
from trainkit.errors import InputError
from trainkit.files import digest, write_json

DIGITS = 16
"""The last ids. A character that has no piece is spelt as its UTF-8 bytes, in hexadecimal digits."""
RESERVED = END + 1 + DIGITS

MOST_WORDS = 50_000
WORD = re.compile(r" ?\w+|.", re.DOTALL)
SUBWORDS, PIECES = "subwords.model", "pieces.json"


def write_vocabulary(folder: Path, texts: list[str], kind: Kind, size: int | None) -> None:
    texts = [*texts, "\n "]
    alphabet = sorted(set().union(*texts))
    if size is not None and size < len(alphabet) + RESERVED:
        raise InputError(
            f"data.vocab_size={size} cannot even hold the {len(alphabet)} different characters. "
            f"It must be at least {len(alphabet) + RESERVED}."
        )
    if kind == "subword":
        parts = ["".join(part) for text in texts for part in batched(text, LONGEST, strict=False)]
        (folder / SUBWORDS).write_bytes(learn(parts, kind, size and size - DIGITS))
        return
    counts = Counter(word for text in texts for word in WORD.findall(text)) if kind == "words" else Counter()
    # A word that occurs once is spelt out, which teaches the model to spell and keeps it out of exports.
    words = [word for word, count in counts.most_common() if count > 1 and 1 < len(word) <= 24]
    room = MOST_WORDS if size is None else size - len(alphabet) - RESERVED
    write_json(folder / PIECES, {"pieces": [*alphabet, *words[:room]]})


class _Pieces:
    """Characters, and maybe words, with the ids and methods of a `Vocabulary`."""

    def __init__(self, pieces: list[str]) -> None:
        self.pieces = ["", "", *pieces]
        self.ids = {piece: id for id, piece in enumerate(self.pieces)}
        self.has_words = max(map(len, pieces)) > 1

    def __len__(self) -> int:
        return len(self.pieces)

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [[*map(self.ids.__getitem__, self._split(text)), END] for text in texts]

    def _split(self, text: str) -> Sequence[str]:
        if not self.has_words:
            return text
        return [piece for word in WORD.findall(text) for piece in ([word] if word in self.ids else word)]

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.pieces[id] for id in ids)


class OwnTokenizer:
    """SentencePiece gives each text a first space, and takes it back. A line break in front absorbs that."""

    def __init__(self, folder: Path) -> None:
        self.known: Vocabulary | _Pieces
        if (folder / SUBWORDS).exists():
            self.file = folder / SUBWORDS
            self.known = Vocabulary(self.file.read_bytes())
        else:
            self.file = folder / PIECES
            self.known = _Pieces(json.loads(self.file.read_bytes())["pieces"])
        self.first_digit, self.size, self.end = len(self.known), len(self.known) + DIGITS, END
        self.is_chars = isinstance(self.known, _Pieces) and not self.known.has_words
        self.lead: list[int] = []
        self._front = self.known.encode(["\n"])[0][:-1]
        alphabet = "".join(set(self.decode(range(END + 1, self.first_digit))))
        self._foreign = re.compile(f"([^{re.escape(alphabet)}]+)")

    def encode(self, texts: list[str], continued: bool = False) -> list[list[int]]:
        return [self._encode(text) for text in texts]

    def _encode(self, text: str) -> list[int]:
        ids = []
        for number, part in enumerate(self._foreign.split(text)):
            if number % 2:
                ids += [self.first_digit + int(digit, 16) for digit in part.encode().hex()]
            elif part:
                ids += self.known.encode([f"\n{part}"])[0][len(self._front) : -1]
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        parts = []
        for is_spelt, run in groupby((id for id in ids if id > END), lambda id: id >= self.first_digit):
            if is_spelt:
                digits = "".join(f"{id - self.first_digit:x}" for id in run)
                parts.append(bytes.fromhex(digits[: len(digits) // 2 * 2]).decode(errors="replace"))
            else:
                parts.append(self.known.decode([*self._front, *run])[1:])
        return "".join(parts)

    def key(self) -> Any:
        return digest(self.file)

    def save(self, assets: Path) -> None:
        self.file.copy_into(assets)

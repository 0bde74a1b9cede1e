"""Terms, which are stems and pairs of adjacent stems without stop words, and how common each one is.

A term is known by a 32-bit hash, its key: odd for a stem, even for a pair, and 0 where there is no term.
"""

import zlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trainkit.data.cache import chunks
from trainkit.data.ragged import Ragged, append, append_rows, mapped
from trainkit.tasks.keyphrase.words import stem

type Array = NDArray[Any]

STOP_WORDS = frozenset(
    """a about above across after again against all almost along already also although always am among an
    and another any are around as at be because been before being below between both but by can cannot could
    did do does doing done due during e each either especially etc even ever every few for from further g
    had has have having he hence her here his how however i if in into is it its itself just least less many
    may me might more moreover most much must my neither no nor not of off often on once one only onto or
    other others our out over own per rather s same several she should since so some still such t than that
    the their them themselves then there thereby therefore these they this those though three through thus
    to too toward towards two under until up upon us use used uses using very via was we well were what when
    where whereas whether which while who whom whose why will with within without would yet you your
    """.split()  # noqa: SIM905
)


@lru_cache(maxsize=2**18)
def word_key(word: str) -> int:
    is_term = word.removeprefix(".")[:1].isalnum() and word not in STOP_WORDS and not word.isdigit()
    return zlib.crc32(stem(word).encode()) | 1 if is_term else 0


def word_keys(words: Iterable[str]) -> list[int]:
    return list(map(word_key, words))


def terms(keys: ArrayLike) -> Array:
    """(words, 2): the term that each word is, and the pair that it begins."""
    single = np.asarray(keys, np.uint32)
    both = np.zeros((len(single), 2), np.uint32)
    both[:, 0] = single
    both[:-1, 1] = (single[:-1] * np.uint32(2_654_435_761) + single[1:]) * (single[:-1] & single[1:] & 1)
    return both


def distinct(keys: ArrayLike) -> tuple[Array, Array]:
    """The terms of a text in order of their keys, and how often each occurs."""
    every = terms(keys)
    return np.unique(every[every > 0], return_counts=True)


def occurrences(wanted: Array, pool: Array) -> Array:
    """How often each of the wanted terms is in the pool."""
    pool = np.sort(pool[pool > 0])
    return pool.searchsorted(wanted, "right") - pool.searchsorted(wanted)


class Statistics:
    """For each term, how many training documents have it in their text, and how many in their phrases."""

    def __init__(self, folder: Path) -> None:
        self.keys = mapped(folder / "keys", np.uint32)
        """Sorted, from 0, which stands for every term that is not listed. A term's place is its column."""
        self.in_texts, self.in_phrases = mapped(folder / "counts", np.int32).reshape(2, -1)
        self.fingerprints = mapped(folder / "fingerprints", np.uint64)
        self.phrases = Ragged(folder / "phrases", np.uint32)
        self.size = len(self.fingerprints) or int(mapped(folder / "size", np.int64)[0])
        """How many documents were counted."""

    @staticmethod
    def build(folder: Path, sources: Iterable[Array], phrases: Iterable[Array], fingerprints: Array) -> None:
        """From the word keys of distinct documents, in the order of their sorted fingerprints."""
        for some in chunks(phrases, 4096):
            append_rows(folder / "phrases", [distinct(keys)[0].tolist() for keys in some], np.uint32)
        in_phrases = np.unique(mapped(folder / "phrases", np.uint32), return_counts=True)
        in_texts = _tally(distinct(keys)[0] for keys in sources)
        # Most terms are in a single text, where they can match nothing.
        keys = np.unique(
            np.concatenate([np.zeros(1, np.uint32), in_texts[0][in_texts[1] > 1], in_phrases[0]])
        )
        counts = np.zeros((2, len(keys)), np.int32)
        for row, (counted, times) in zip(counts, (in_texts, in_phrases), strict=True):
            row[_find(keys, counted)] = times
        counts[:, 0] = 0
        for name, values in {"keys": keys, "counts": counts, "fingerprints": fingerprints}.items():
            append(folder / name, values)

    def redact(self, folder: Path) -> None:
        """Leave the counts in a copy of the folder, and nothing about any one document."""
        for name in ("fingerprints", "phrases", "phrases.offsets", "size"):
            (folder / name).unlink(missing_ok=True)
        append(folder / "size", np.array([self.size], np.int64))

    def columns(self, keys: Array) -> Array:
        return _find(self.keys, keys)

    def row(self, fingerprint: np.uint64) -> int | None:
        """Which training document this is, if any."""
        if not len(self.fingerprints):
            return None
        row = int(_find(self.fingerprints, np.array([fingerprint]))[0])
        return row if self.fingerprints[row] == fingerprint else None

    def idf(self, in_texts: Array) -> Array:
        return np.log((1 + self.size) / np.maximum(in_texts, 1))

    def vector(self, keys: ArrayLike) -> tuple[Array, Array]:
        """A text's TF-IDF vector of length 1, as sorted columns and their weights."""
        found, counts = distinct(keys)
        columns = self.columns(found)
        shared = self.in_texts[columns] > 1
        weights = (1 + np.log(counts[shared])) * self.idf(self.in_texts[columns[shared]])
        return columns[shared].astype(np.int32), (weights / np.linalg.norm(weights)).astype(np.float32)


def _find(known: Array, wanted: Array) -> Array:
    """Places in a sorted array, with 0 for what is not there."""
    places = known.searchsorted(wanted) % len(known)
    return places * (known[places] == wanted)


def _tally(documents: Iterable[Array]) -> tuple[Array, Array]:
    keys, counts = np.empty(0, np.uint32), np.empty(0, np.int32)
    for some in chunks(documents, 16_384):
        new, times = np.unique(np.concatenate(some), return_counts=True)
        keys, places = np.unique(np.concatenate([keys, new]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, times])).astype(np.int32)
    return keys, counts

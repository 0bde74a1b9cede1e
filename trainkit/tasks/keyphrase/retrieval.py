"""The training documents nearest to a text, by the cosine of TF-IDF vectors.

A query's strongest terms each nominate the documents in which they are strongest, and the best nominees
are compared exactly. So a search costs the same however many documents there are.
"""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
lazy from scipy.sparse import csr_array

from trainkit.data.cache import chunks, tracked
from trainkit.data.ragged import append, append_texts, mapped
from trainkit.tasks.keyphrase.documents import Document, StoredDocuments
from trainkit.tasks.keyphrase.terms import Array, Statistics

QUERY_TERMS, POSTINGS, NOMINEES = 64, 256, 32
NEAR_COPY = 0.9  # the cosine from which a document counts as another version of the query

PARTS = {"data": np.float32, "indices": np.int32, "indptr": np.int32}
FOUND = np.dtype([("row", np.int32), ("similarity", np.float32)])
"""A place that no document fills has similarity 0."""


class Index:
    def __init__(self, folder: Path, statistics: Statistics) -> None:
        self.statistics, self.documents = statistics, StoredDocuments(folder / "documents")
        self._vectors, self._postings = _parts(folder / "vectors"), _parts(folder / "postings")

    @cached_property
    def vectors(self) -> csr_array:
        return csr_array(self._vectors, (len(self.documents), len(self.statistics.keys)))

    @cached_property
    def postings(self) -> csr_array:
        return csr_array(self._postings, (len(self.statistics.keys), len(self.documents)))

    @staticmethod
    def build(folder: Path, statistics: Statistics, documents: Iterable[tuple[Document, Array]]) -> None:
        """From each document that the statistics counted, in their order, with its word keys."""
        shape = len(statistics.fingerprints), len(statistics.keys)
        for some in tracked(documents, "Indexing", shape[0]):
            append_texts(folder / "documents", [json.dumps(document) for document, _ in some])
            _append(folder / "vectors", _vectors(statistics, [keys for _, keys in some]))

        # Transposed a range of terms at a time, so that memory holds a few million postings at most.
        vectors = csr_array(_parts(folder / "vectors"), shape)
        for columns in chunks(range(shape[1]), -(-shape[1] // (1 + vectors.nnz // 4_000_000))):
            postings = vectors[:, columns[0] : columns[-1] + 1].T.tocsr()
            _append(folder / "postings", _strongest(postings, POSTINGS))

    def vector(self, row: int) -> tuple[Array, Array]:
        span = slice(*self.vectors.indptr[row : row + 2])
        return self.vectors.indices[span], self.vectors.data[span]

    def search(self, texts: list[Array], fingerprints: Array, count: int) -> Array:
        """(texts, count) of FOUND, nearest first. A text's copies are left out: they hold its answers."""
        queries = _vectors(self.statistics, texts)
        nominees = _strongest(_strongest(queries, QUERY_TERMS) @ self.postings, NOMINEES + count)
        askers, rows = nominees.tocoo().coords
        cosines = (queries[askers] * self.vectors[rows]).sum(1)
        cosines[(self.statistics.fingerprints[rows] == fingerprints[askers]) | (cosines >= NEAR_COPY)] = 0
        order = np.lexsort((rows, -cosines, askers))
        ranks = np.arange(len(order)) - nominees.indptr[askers]
        best, found = ranks < count, np.zeros((len(texts), count), FOUND)
        found["row"][askers[best], ranks[best]] = rows[order[best]]
        found["similarity"][askers[best], ranks[best]] = cosines[order[best]]
        return found


def _vectors(statistics: Statistics, texts: Iterable[Array]) -> csr_array:
    columns, weights = zip(*map(statistics.vector, texts), strict=True)
    offsets = np.cumsum([0, *map(len, columns)], dtype=np.int32)
    shape = len(columns), len(statistics.keys)
    return csr_array((np.concatenate(weights), np.concatenate(columns), offsets), shape)


def _strongest(matrix: csr_array, count: int) -> csr_array:
    """The `count` largest entries of each row."""
    matrix = matrix.copy()
    for row in np.flatnonzero(np.diff(matrix.indptr) > count):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[values.argpartition(-count)[:-count]] = 0
    matrix.eliminate_zeros()
    return matrix


def _append(path: Path, rows: csr_array) -> None:
    before = mapped(path.with_suffix(".indptr"), np.int32)
    ends = before[-1] + rows.indptr[1:] if len(before) else rows.indptr
    for (part, kind), values in zip(PARTS.items(), (rows.data, rows.indices, ends), strict=True):
        append(path.with_suffix(f".{part}"), values.astype(kind))


def _parts(path: Path) -> tuple[Array, ...]:
    return tuple(mapped(path.with_suffix(f".{part}"), kind) for part, kind in PARTS.items())

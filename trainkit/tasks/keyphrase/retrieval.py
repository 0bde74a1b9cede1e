"""The training documents nearest to a text, by the cosine of TF-IDF vectors.

A query's strongest terms each nominate the documents in which they are strongest, and the best nominees
are compared exactly. So a search costs the same however many documents there are.
"""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from trainkit.data.cache import chunks, tracked
from trainkit.data.ragged import RaggedWriter, append, mapped
from trainkit.tasks.keyphrase.corpus import Document, Shelf
from trainkit.tasks.keyphrase.terms import Array, Statistics

QUERY_TERMS, POSTINGS, NOMINEES = 64, 256, 32
NEAR_COPY = 0.9  # the cosine from which a document counts as another version of the query

PARTS = {"data": np.float32, "indices": np.int32, "indptr": np.int32}
FOUND = np.dtype([("row", np.int32), ("similarity", np.float32)])
"""A place that no document fills has similarity 0."""


class Index:
    def __init__(self, folder: Path, statistics: Statistics) -> None:
        self.statistics, self.shelf = statistics, Shelf(folder / "documents")
        shape = len(self.shelf), len(statistics.keys)
        self.vectors, self.postings = (
            _open(folder / "vectors", shape),
            _open(folder / "postings", shape[::-1]),
        )

    @staticmethod
    def build(folder: Path, statistics: Statistics, documents: Iterable[tuple[Document, Array]]) -> None:
        """From each document that the statistics counted, in their order, with its word keys."""
        shape = len(statistics.fingerprints), len(statistics.keys)
        shelf, sizes = RaggedWriter(folder / "documents"), [np.zeros(1, np.int32)]
        for some in tracked(documents, "Indexing", shape[0]):
            shelf.add_texts([json.dumps(document) for document, _ in some])
            vectors = _vectors(statistics, [keys for _, keys in some])
            append(folder / "vectors.data", vectors.data)
            append(folder / "vectors.indices", vectors.indices.astype(np.int32))
            sizes.append(np.diff(vectors.indptr))
        append(folder / "vectors.indptr", np.concatenate(sizes).cumsum(dtype=np.int32))

        # Transposed a range of terms at a time, so that memory holds a few million postings at most.
        vectors, sizes = _open(folder / "vectors", shape), sizes[:1]
        for columns in chunks(range(shape[1]), -(-shape[1] // (1 + vectors.nnz // 4_000_000))):
            postings = _strongest(vectors[:, columns[0] : columns[-1] + 1].T.tocsr(), POSTINGS)
            append(folder / "postings.data", postings.data)
            append(folder / "postings.indices", postings.indices.astype(np.int32))
            sizes.append(np.diff(postings.indptr))
        append(folder / "postings.indptr", np.concatenate(sizes).cumsum(dtype=np.int32))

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


def _open(path: Path, shape: tuple[int, int]) -> csr_array:
    return csr_array(tuple(mapped(path.with_suffix(f".{part}"), kind) for part, kind in PARTS.items()), shape)

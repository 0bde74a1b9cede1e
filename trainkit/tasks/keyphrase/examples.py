"""A document and its references as the arrays that a model reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from trainkit.tasks.keyphrase.documents import PHRASE_END, TITLE_END, Document
from trainkit.tasks.keyphrase.retrieval import Index
from trainkit.tasks.keyphrase.terms import Array, Statistics, occurrences, terms, word_keys
from trainkit.tasks.keyphrase.words import UNKNOWN_WORD, Words, places, stems

SPECIAL = ("<pad>", UNKNOWN_WORD, "<end>", PHRASE_END, TITLE_END)
PAD, UNKNOWN, END, SEPARATOR = range(4)

FEATURES = 12
GRAPH_WORDS, BUCKETS = 20, 10  # words for each document, and strengths of an edge
PHRASE_LIMIT, LIST_LIMIT = 8, 60  # tokens, with the one that ends them


class Reference(NamedTuple):
    document: Document
    similarity: float


@dataclass
class Example:
    document: Document
    references: list[Reference]
    texts: list[Array]
    """The ids of the source, and then of each reference. One that was not found is a lone UNKNOWN."""
    features: list[Array]
    """(words, FEATURES) for each text."""
    extra_words: list[str]
    """The words of the texts that the vocabulary lacks. Their ids follow the vocabulary's."""
    targets: list[Array]
    graph_words: Array  # (nodes,) ids
    word_edges: Array  # (texts, nodes), from 1 to BUCKETS, or 0 for no edge
    text_edges: Array  # (texts, texts)


@dataclass
class ExampleMaker:
    vocabulary: list[str]
    statistics: Statistics
    index: Index | None
    max_length: int
    one2one: bool
    phrase_limit: int

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary)}

    @cached_property
    def stem_ids(self) -> dict[int, int]:
        """The commonest word for each key."""
        return {key: number for number, key in reversed(list(enumerate(word_keys(self.vocabulary))))}

    def __call__(self, document: Document, found: Array) -> Example:
        whole = document.source()
        references, vectors = [], [self.statistics.vector(word_keys(whole))]
        for row, similarity in found[found["similarity"] > 0].tolist():
            assert self.index
            references.append(Reference(self.index.documents[row], similarity))
            vectors.append(self.index.vector(row))
        lists = [(PHRASE_END, *other.phrase_list()[:LIST_LIMIT]) for other, _ in references]
        texts = [whole[: self.max_length]]
        texts += [
            other.source()[: self.max_length] + tail
            for (other, _), tail in zip(references, lists, strict=True)
        ]
        texts += [(UNKNOWN_WORD,)] * (len(found) - len(references))

        extra = [word for word in dict.fromkeys(chain(*texts)) if word not in self.ids]
        extra_ids = {word: number for number, word in enumerate(extra, len(self.ids))}

        def ids(text: Iterable[str]) -> Array:
            return np.array([self.ids.get(word) or extra_ids.get(word, UNKNOWN) for word in text])

        return Example(
            document,
            references,
            [ids(text) for text in texts],
            self._features(document, texts, lists),
            extra,
            [ids(target) for target in self._targets(document, whole)],
            *self._word_graph(vectors, len(texts)),
            _text_edges(found["similarity"]),
        )

    def _targets(self, document: Document, source: Words) -> list[Words]:
        """Present phrases by first occurrence, then absent ones: a sequence for each, or one for all."""
        source_stems, ranked = stems(source), dict[Words, tuple[int, Words]]()
        for phrase in document.answers():
            first = min(places(stems(phrase), source_stems), default=len(source))
            if first < len(source) and not places(phrase, source):  # in a form that can be copied
                phrase = source[first : first + len(phrase)]
            ranked.setdefault(stems(phrase), (first, phrase))
        phrases = [phrase for _, phrase in sorted(ranked.values(), key=lambda pair: pair[0])]
        sequences = [(*phrase, PHRASE_END) for phrase in phrases if len(phrase) < self.phrase_limit]
        if self.one2one:
            return sequences or [(PHRASE_END,)]
        return [(*tuple(chain(*sequences))[:LIST_LIMIT][:-1], SPECIAL[END])]

    def _features(self, document: Document, texts: list[Words], lists: list[Words]) -> list[Array]:
        """What counting says of each word, and of the pair that it begins."""
        each = [terms(word_keys(text)) for text in texts]
        every, source = np.concatenate(each), each[0]
        columns = self.statistics.columns(every)
        in_texts, in_phrases = self.statistics.in_texts[columns], self.statistics.in_phrases[columns]
        if (row := self.statistics.row(document.fingerprint())) is not None:  # It must not see its answers.
            in_texts = in_texts - (occurrences(every, source) > 0)
            in_phrases = in_phrases - occurrences(every, self.statistics.phrases[row])
        features = [
            np.log1p(occurrences(every, source)),
            occurrences(every, source[: len(document.words(document.title))]) > 0,
            np.log1p(occurrences(every, terms(word_keys(chain(*lists))))),
            self.statistics.idf(in_texts) / 5,
            np.log1p(in_phrases) / 3,
            np.sqrt(in_phrases / (np.maximum(in_texts, 1) + in_phrases + 3)) * 4,
        ]
        table = np.concatenate([feature * (every > 0) for feature in features], axis=1, dtype=np.float32)
        return np.split(table, np.cumsum([len(text) for text in texts[:-1]], dtype=int))

    def _word_graph(self, vectors: list[tuple[Array, Array]], texts: int) -> tuple[Array, Array]:
        """A node for each of the strongest words of any text, and its edges to the texts."""
        nodes: dict[int, int] = {}
        edges = np.zeros((texts, texts * GRAPH_WORDS), np.int64)
        for row, (columns, weights) in zip(edges, vectors, strict=False):
            keys = self.statistics.keys[columns]
            best = np.argsort(-weights * (keys & 1), kind="stable")[: min(GRAPH_WORDS, (keys & 1).sum())]
            ends = [nodes.setdefault(key, len(nodes)) for key in keys[best].tolist()]
            row[ends] = np.ceil(weights[best] / weights[best].max(initial=0) * BUCKETS)
        ids = np.full(edges.shape[1], PAD)
        ids[: len(nodes)] = [self.stem_ids.get(key, UNKNOWN) for key in nodes]
        return ids, edges


def _text_edges(similarities: Array) -> Array:
    """Between the source and each reference, on a logarithmic scale from a cosine of 0.03 to 1."""
    edges = np.zeros((1 + len(similarities),) * 2, np.int64)
    buckets = np.ceil(BUCKETS + 2 * np.log2(similarities.clip(min=0.04)))
    edges[0, 1:] = edges[1:, 0] = buckets * (similarities > 0)
    return edges

"""Documents with their phrases as a data set: splits, the vocabulary, and the index that a model keeps."""

import hashlib
import logging
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, override

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from trainkit.data.base import Data, Examples, SplitName
from trainkit.data.cache import cached, chunks, tracked
from trainkit.data.paths import Files, find_files
from trainkit.data.ragged import append, mapped
from trainkit.data.tables import Column, is_table
from trainkit.data.text import read_lines
from trainkit.errors import InputError
from trainkit.files import write_json
from trainkit.tasks.keyphrase.batches import Batch, collate
from trainkit.tasks.keyphrase.corpus import Corpus, Document, Layout
from trainkit.tasks.keyphrase.examples import LIST_LIMIT, PHRASE_LIMIT, SPECIAL, Example, ExampleMaker
from trainkit.tasks.keyphrase.retrieval import FOUND, Index
from trainkit.tasks.keyphrase.sample import sample_file
from trainkit.tasks.keyphrase.terms import Array, Statistics, word_keys

log = logging.getLogger(__name__)

HELD_OUT = 2000  # documents at most, and never more than one in ten
LEARN_FROM = 100_000  # documents at most, for the vocabulary
SEARCHED_TOGETHER = 256


class Split:
    def __init__(self, corpus: Corpus, rows: Array, found: Array, maker: ExampleMaker) -> None:
        self.corpus, self.rows, self.found, self.maker = corpus, rows, found, maker
        self.lengths = corpus.sources.lengths()[rows].clip(max=maker.max_length)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Example:
        row = self.rows[index]
        return self.maker(self.corpus.shelf.document(row), self.found[row])


class Inputs(list[Example]):
    @property
    def lengths(self) -> Array:
        return np.array([len(example.texts[0]) for example in self])


class Documents(Data):
    fixed = ("vocab_size", "targets", "references", "reference_abstracts")

    def __init__(
        self,
        train: Files | None = None,
        valid: Files | None = None,
        test: Files | None = None,
        title: Column | None = "title",
        abstract: Column = "abstract",
        keywords: Column = "keywords",
        id: Column = "id",
        separator: str | None = None,
        encoding: str = "utf-8",
        targets: Literal["one2one", "one2seq"] = "one2one",
        references: NonNegativeInt = 3,
        reference_abstracts: bool = False,
        vocab_size: Annotated[int, Field(ge=len(SPECIAL))] = 8000,
        max_length: PositiveInt = 400,
        batch_size: PositiveInt | None = 48,
        batch_tokens: PositiveInt | None = 6144,
    ) -> None:
        super().__init__(batch_size, batch_tokens)
        self.paths = {"train": train, "valid": valid, "test": test}
        self.layout = Layout(title, abstract, keywords, id, separator, encoding)
        self.one2one, self.vocab_size, self.max_length = targets == "one2one", vocab_size, max_length
        self.references, self.reference_abstracts = references, reference_abstracts

    @override
    def files(self) -> list[Path]:
        return [path for files in self.paths.values() for path in find_files(files or [])]

    @cached_property
    def training_corpus(self) -> Corpus:
        if self.paths["train"]:
            return Corpus(self.paths["train"], self.layout)
        log.info("Training on a small made-up sample of abstracts. Set data.train to use your own data.")
        return Corpus(sample_file(), Layout())

    def rows(self, name: SplitName) -> tuple[Corpus, Array] | None:
        """A split's corpus and its rows there. Fingerprints divide a corpus, so copies stay together."""
        if name != "train" and (files := self.paths[name]):
            corpus = Corpus(files, self.layout)
            return corpus, np.arange(len(corpus))
        if name == "test" and self.paths["train"]:
            return None
        corpus = self.training_corpus
        ranks = np.unique(corpus.fingerprints, return_inverse=True)[1]
        size = min(int(ranks.max()) // 10 + 1, HELD_OUT)
        valid = (ranks < size) & (not self.paths["valid"])
        test = (ranks > ranks.max() - size) & (not self.paths["train"])
        train = ~valid & ~test & (corpus.phrases.lengths() > 0)
        if not train.any():
            raise InputError(
                "data.train has no document with keywords to train on. "
                "Check data.keywords, or give data.valid so that none is held out."
            )
        return corpus, np.flatnonzero({"train": train, "valid": valid, "test": test}[name])

    @override
    def fit(self) -> None:
        training = self.rows("train")
        assert training
        corpus, rows = training
        rows = rows[np.unique(corpus.fingerprints[rows], return_index=True)[1]]  # each document once

        def build(folder: Path) -> None:
            write_json(folder / "data.json", {"index": name, "words": self._vocabulary(corpus, rows)})
            for part in ("terms", "index"):
                (folder / part).mkdir()
            sources, phrases = (corpus.sources[row] for row in rows), (corpus.phrases[row] for row in rows)
            Statistics.build(folder / "terms", sources, phrases, corpus.fingerprints[rows])
            if self.references:
                documents = ((self._kept(corpus.shelf.document(row)), corpus.sources[row]) for row in rows)
                Index.build(folder / "index", Statistics(folder / "terms"), documents)

        name = f"{corpus.folder.name}-{hashlib.sha256(rows.tobytes()).hexdigest()[:24]}"
        key = name, self.vocab_size, self.references > 0, self.reference_abstracts
        self.load(cached("keyphrase-index-1", key, build))

    def _kept(self, document: Document) -> Document:
        return document if self.reference_abstracts else document._replace(abstract="")

    def _vocabulary(self, corpus: Corpus, rows: Array) -> list[str]:
        """The words that most documents use. Use in a phrase counts for more: it must be written too."""
        counts: Counter[str] = Counter()
        for document in map(corpus.shelf.document, rows[:LEARN_FROM]):
            counts.update([*set(document.source()), *list(set(document.phrase_list())) * 4])
        ranked = sorted(counts.keys() - set(SPECIAL), key=lambda word: (-counts[word], word))
        # Rare words stay unknown even if there is room, so that the model learns to copy unknown words.
        return [*SPECIAL, *(word for word in ranked if counts[word] > 5)][: self.vocab_size]

    @override
    def inherit(self, assets: Path) -> None:
        log.info("The vocabulary comes from init_from. References come from this run's training data.")
        super().load(assets)
        words = self.learned["words"]
        self.fit()
        self.learned["words"] = self.maker.vocabulary = words

    @override
    def save(self, assets: Path) -> None:
        for part in ("terms", "index")[: 1 + bool(self.references)]:
            shutil.copytree(self.folder / part, assets / part)
        super().save(assets)

    @override
    def load(self, assets: Path) -> None:
        super().load(assets)
        self.folder, statistics = assets, Statistics(assets / "terms")
        index = Index(assets / "index", statistics) if self.references else None
        self.maker = ExampleMaker(self.learned["words"], statistics, index, self.max_length, self.one2one)

    @override
    def split(self, name: SplitName) -> Split | None:
        if not (chosen := self.rows(name)):
            return None
        corpus, rows = chosen
        if name == "valid" and self.paths["train"] and not self.paths["valid"]:
            log.info(f"No data.valid was given, so {len(rows):,} documents are held out from training.")
        if (bare := (corpus.phrases.lengths() == 0).sum()) and self.paths[name]:
            fate = "are left out of training" if name == "train" else "score 0"
            log.warning(f"{bare:,} documents of data.{name} have no keywords, and {fate}.")
        too_long = corpus.longest_phrases >= PHRASE_LIMIT
        too_long |= (corpus.phrases.lengths() > LIST_LIMIT) & (not self.one2one)
        if name == "train" and (count := too_long[rows].sum()):
            limits = f"{PHRASE_LIMIT - 1} words" + f", or {LIST_LIMIT} in a list" * (not self.one2one)
            log.warning(f"{count:,} train documents have phrases beyond {limits}, which are not learned.")
        self._note_long(corpus.sources.lengths()[rows], f"{name} documents")
        return Split(corpus, rows, self._retrieved(corpus), self.maker)

    def _note_long(self, lengths: Array, what: str) -> None:
        if long := (lengths > self.max_length).sum():
            log.warning(f"{long:,} of {len(lengths):,} {what} are cut at data.max_length={self.max_length}.")

    def _retrieved(self, corpus: Corpus) -> Array:
        def build(folder: Path) -> None:
            for rows in tracked(range(len(corpus)), "Retrieving", len(corpus), SEARCHED_TOGETHER):
                texts = [corpus.sources[row] for row in rows]
                append(folder / "found", self._search(texts, corpus.fingerprints[rows]))

        folder = cached("references-1", [corpus.folder.name, self.learned["index"], self.references], build)
        return mapped(folder / "found", FOUND).reshape(len(corpus), self.references)

    def _search(self, texts: list[Array], fingerprints: Array) -> Array:
        index = self.maker.index
        return (
            index.search(texts, fingerprints, self.references) if index else np.zeros((len(texts), 0), FOUND)
        )

    @override
    def collate(self, examples: list[Example]) -> Batch:
        return collate(examples)

    @override
    def suitable_steps(self, epoch: int) -> int:
        return max(3 * epoch, 10 * round(2.4 * epoch**0.7))

    @override
    def report(self) -> dict[str, str]:
        overlaps = []
        for name in ("valid", "test"):
            if chosen := self.rows(name):
                seen = np.isin(chosen[0].fingerprints[chosen[1]], self.maker.statistics.fingerprints)
                overlaps.append(f"{seen.sum():,} of {len(seen):,} {name} documents are in train")
        return {"vocabulary": f"{len(self.maker.vocabulary):,} words", "overlap": ", ".join(overlaps)}

    @override
    def read_inputs(self, path: Path) -> Iterator[Document | str]:
        layout = replace(self.layout, keywords=None)
        return layout.read(path) if is_table(path) else read_lines(path, layout.encoding)

    @override
    def encode(self, inputs: list[Document | str]) -> Examples:
        examples, lengths = Inputs(), []
        for some in chunks(inputs, SEARCHED_TOGETHER):
            documents = [self._from_line(item) if isinstance(item, str) else item for item in some]
            texts = [np.array(word_keys(document.source())) for document in documents]
            found = self._search(texts, np.array([document.fingerprint() for document in documents]))
            examples += map(self.maker, documents, found, strict=True)
            lengths += list(map(len, texts))
        self._note_long(np.array(lengths), "inputs")
        return examples

    def _from_line(self, line: str) -> Document:
        """The title is what precedes a tab, or else the first sentence."""
        line = line.encode(errors="replace").decode()
        if self.layout.title is None:
            return Document("", "", line, [])
        title, abstract, *_ = *re.split("\t" if "\t" in line else r"(?<=[.?!]) ", line, maxsplit=1), ""
        return Document("", title, abstract, [])

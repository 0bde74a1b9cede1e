"""Documents with their phrases as a data set: splits, the vocabulary, and the index that a model keeps."""

import hashlib
import logging
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, override

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from trainkit.data.base import Examples, LazyExamples, SplitName
from trainkit.data.cache import cached, chunks, tracked
from trainkit.data.paths import Files
from trainkit.data.ragged import append, mapped
from trainkit.data.splits import FileData, Mask, Selection, changed_fields
from trainkit.data.tables import Column
from trainkit.data.text import read_lines
from trainkit.errors import InputError
from trainkit.files import write_json
from trainkit.tasks.keyphrase.batches import Batch, collate
from trainkit.tasks.keyphrase.documents import Document, DocumentCorpus, Layout
from trainkit.tasks.keyphrase.examples import LIST_LIMIT, PHRASE_LIMIT, SPECIAL, Example, ExampleMaker
from trainkit.tasks.keyphrase.retrieval import FOUND, Index
from trainkit.tasks.keyphrase.sample import sample_file
from trainkit.tasks.keyphrase.terms import Array, Statistics, word_keys
from trainkit.tasks.keyphrase.words import Tokenizer, joined, words

log = logging.getLogger(__name__)

HELD_OUT = 2000  # documents at most, and never more than one in ten
LEARN_FROM = 100_000  # documents at most, for the vocabulary
SEARCHED_TOGETHER = 256
RARE = 5  # uses up to which a word or a spelling is not kept
LONGEST_PHRASE = 39  # tokens


class Documents(FileData[DocumentCorpus]):
    noun = compared = "documents"
    fixed = ("vocab_size", "targets", "references", "reference_abstracts", "tokenizer")

    def __init__(
        self,
        title: Column | None = "title",
        abstract: Column = "abstract",
        keywords: Column = "keywords",
        id: Column = "id",
        separator: str | None = None,
        targets: Literal["one2one", "one2seq"] = "one2one",
        references: NonNegativeInt = 3,
        reference_abstracts: bool = False,
        vocab_size: Annotated[int, Field(ge=len(SPECIAL))] = 8000,
        max_length: PositiveInt = 400,
        batch_size: PositiveInt | None = 48,
        batch_tokens: PositiveInt | None = 6144,
        tokenizer: Tokenizer = "kp20k",
        **settings: Any,
    ) -> None:
        super().__init__(batch_size=batch_size, batch_tokens=batch_tokens, **settings)
        self.layout = Layout(title, abstract, keywords, id, separator, self.encoding, tokenizer)
        self.one2one, self.vocab_size, self.max_length = targets == "one2one", vocab_size, max_length
        self.references, self.reference_abstracts = references, reference_abstracts

    @override
    def read_corpus(self, files: Files, is_sample: bool) -> DocumentCorpus:
        return DocumentCorpus(files, Layout(tokenizer=self.layout.tokenizer) if is_sample else self.layout)

    @override
    def file_settings(self) -> list[str]:
        return changed_fields(self.layout, Layout(tokenizer=self.layout.tokenizer))

    @override
    def find_sample(self) -> tuple[str, Mapping[SplitName, Files]]:
        return "a small made-up sample of abstracts", {"train": sample_file()}

    @override
    def hold_out(self, corpus: DocumentCorpus, name: SplitName) -> Mask:
        distinct = np.unique(corpus.hashes)
        size = min((len(distinct) - 1) // 10 + 1, HELD_OUT)
        return np.isin(corpus.hashes, distinct[:size] if name == "valid" else distinct[-size:])

    @override
    def divide(self) -> dict[SplitName, Selection[DocumentCorpus]]:
        splits = super().divide()
        bare = splits["train"].corpus.phrases.lengths() == 0
        if not len(splits["train"].only(~bare)):
            raise InputError(
                "data.train has no document with keywords to train on. "
                "Check data.keywords, or give data.valid so that none is held out."
            )
        splits["train"] = splits["train"].without(bare, "have no keywords")
        return splits

    @override
    def fit(self) -> None:
        corpus, rows = self.training_rows.corpus, self.training_rows.rows
        rows = rows[np.unique(corpus.hashes[rows], return_index=True)[1]]  # each document once

        def build(folder: Path) -> None:
            learned = {
                "index": name,
                "words": self._vocabulary(corpus, rows),
                "spellings": self._spellings(corpus, rows),
                "phrase_limit": self._phrase_limit(corpus, rows),
            }
            write_json(folder / "data.json", learned)
            for part in ("terms", "index"):
                (folder / part).mkdir()
            sources, phrases = (corpus.sources[row] for row in rows), (corpus.phrases[row] for row in rows)
            Statistics.build(folder / "terms", sources, phrases, corpus.hashes[rows])
            if self.references:
                documents = ((self._kept(corpus.documents[row]), corpus.sources[row]) for row in rows)
                Index.build(folder / "index", Statistics(folder / "terms"), documents)

        name = f"{corpus.folder.name}-{hashlib.sha256(rows.tobytes()).hexdigest()[:24]}"
        key = name, self.vocab_size, self.references > 0, self.reference_abstracts
        self.load(cached("keyphrase-index-2", key, build))

    def _kept(self, document: Document) -> Document:
        return document if self.reference_abstracts else document._replace(abstract="")

    def _vocabulary(self, corpus: DocumentCorpus, rows: Array) -> list[str]:
        """The words that most documents use. Use in a phrase counts for more: it must be written too."""
        counts: Counter[str] = Counter()
        for row in rows[:LEARN_FROM]:
            document = corpus.documents[row]
            counts.update(set(document.source()))
            counts.update(dict.fromkeys(document.phrase_list(), 4))
        ranked = sorted(counts.keys() - set(SPECIAL), key=lambda word: (-counts[word], word))
        # Rare words stay unknown even if there is room, so that the model learns to copy unknown words.
        return [*SPECIAL, *(word for word in ranked if counts[word] > RARE)][: self.vocab_size]

    def _spellings(self, corpus: DocumentCorpus, rows: Array) -> dict[str, str]:
        """How common phrases are mostly written, for when neither the text nor a reference shows it."""
        tokenizer, spellings = self.layout.tokenizer, dict[str, str]()
        counts = Counter(phrase for row in rows[:LEARN_FROM] for phrase in corpus.documents[row].phrases)
        for phrase, count in counts.most_common():
            if count > RARE:
                spellings.setdefault(joined(words(phrase, tokenizer), tokenizer), " ".join(phrase.split()))
        return {plain: written for plain, written in spellings.items() if plain != written}

    def _phrase_limit(self, corpus: DocumentCorpus, rows: Array) -> int:
        """Higher where many phrases need it, as in a script whose every character is a token."""
        longest = int(np.quantile(corpus.longest_phrases[rows], 0.95, method="lower"))
        return max(PHRASE_LIMIT, 1 + min(longest, LONGEST_PHRASE))

    @override
    def inherit(self, assets: Path) -> None:
        log.info("The vocabulary comes from init_from. References come from this run's training data.")
        super().load(assets)
        vocabulary = self.learned["words"]
        self.fit()
        self.learned["words"] = self.maker.vocabulary = vocabulary

    @override
    def save(self, assets: Path) -> None:
        shutil.copytree(self.folder / "terms", assets / "terms")
        if self.references:
            shutil.copytree(self.folder / "index", assets / "index")
        super().save(assets)

    @override
    def load(self, assets: Path) -> None:
        super().load(assets)
        self.folder, statistics = assets, Statistics(assets / "terms")
        if not (assets / "index").exists():
            self.references = 0
        index = Index(assets / "index", statistics) if self.references else None
        limit = self.learned.get("phrase_limit", PHRASE_LIMIT)
        self.maker = ExampleMaker(
            self.learned["words"], statistics, index, self.max_length, self.one2one, limit
        )

    def redact(self, assets: Path) -> None:
        """For a model that reads no references: leave only what is counted over all the documents."""
        if (assets / "index").exists():
            shutil.rmtree(assets / "index")
        self.maker.statistics.redact(assets / "terms")

    @override
    def make_examples(self, chosen: Selection[DocumentCorpus]) -> Examples:
        name, corpus = chosen.name, chosen.corpus
        if name == "train":
            longest = self.maker.phrase_limit - 1
            unlearned, limits = corpus.longest_phrases > longest, f"{longest} tokens"
            if not self.one2one:
                unlearned |= corpus.phrases.lengths() > LIST_LIMIT
                limits += f", or {LIST_LIMIT} in a list"
            chosen.warn(unlearned, f"have phrases beyond {limits}, which are not learned.")
        else:
            chosen.warn(corpus.phrases.lengths() == 0, "have no keywords, and score 0.")
        lengths = corpus.sources.lengths()
        chosen.warn(lengths > self.max_length, f"are cut at data.max_length={self.max_length}.")
        found, lengths = self.retrieved(corpus), lengths[chosen.kept].clip(max=self.max_length)
        return LazyExamples(lambda row: self.maker(corpus.documents[row], found[row]), chosen.rows, lengths)

    def retrieved(self, corpus: DocumentCorpus) -> Array:
        def build(folder: Path) -> None:
            for rows in tracked(range(len(corpus)), "Retrieving", len(corpus), SEARCHED_TOGETHER):
                texts = [corpus.sources[row] for row in rows]
                append(folder / "found", self._search(texts, corpus.hashes[rows]))

        folder = cached("references-1", [corpus.folder.name, self.learned["index"], self.references], build)
        return mapped(folder / "found", FOUND).reshape(len(corpus), self.references)

    def _search(self, texts: list[Array], fingerprints: Array) -> Array:
        if self.maker.index:
            return self.maker.index.search(texts, fingerprints, self.references)
        return np.zeros((len(texts), 0), FOUND)

    @override
    def collate(self, examples: list[Example]) -> Batch:
        return collate(examples)

    @override
    def suitable_steps(self, epoch: int) -> int:
        return max(3 * epoch, 10 * round(2.4 * epoch**0.7))

    @override
    def report(self) -> dict[str, str]:
        return {"vocabulary": f"{len(self.maker.vocabulary):,} words", **super().report()}

    @override
    def input_columns(self) -> Sequence[Column]:
        return [column for column in (self.layout.abstract, self.layout.title) if column is not None]

    @override
    def read_inputs(self, path: Path) -> Iterator[Document | str]:
        layout = replace(self.layout, keywords=None)
        return layout.read(path, blanks=True) if self.holds_table(path) else read_lines(path, layout.encoding)

    @override
    def encode(self, inputs: list[Document | str]) -> Examples:
        documents = [self._from_line(item) if isinstance(item, str) else item for item in inputs]
        documents = [document._replace(tokenizer=self.layout.tokenizer) for document in documents]
        found: list[Array] = []
        for some in chunks(documents, SEARCHED_TOGETHER):
            texts = [np.array(word_keys(document.source())) for document in some]
            found.extend(self._search(texts, np.array([document.fingerprint() for document in some])))
        lengths = np.array([len(document.source()) for document in documents])
        if long := (lengths > self.max_length).sum():
            log.warning(f"{long:,} of {len(lengths):,} inputs are cut at data.max_length={self.max_length}.")
        lengths = lengths.clip(max=self.max_length)
        return LazyExamples(lambda n: self.maker(documents[n], found[n]), range(len(found)), lengths)

    def _from_line(self, line: str) -> Document:
        """The title is what precedes a tab, or else the first sentence."""
        line = line.encode(errors="replace").decode()
        if self.layout.title is None:
            return Document("", "", line, [])
        title, *abstract = re.split("\t" if "\t" in line else r"(?<=[.?!]) ", line, maxsplit=1)
        return Document("", title, "".join(abstract), [])

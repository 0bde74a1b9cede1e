"""Paired text as a data set, for any tokenizer: splits, length limits, and what was left out."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, override

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from trainkit.data.base import Data, Examples, SplitName
from trainkit.data.cache import cached, tracked
from trainkit.data.corpus import Corpus, Layout, as_text
from trainkit.data.paths import Files
from trainkit.data.ragged import Ragged, RaggedWriter
from trainkit.data.samples import Sample, announce, sample_file
from trainkit.data.tables import Column, is_table, read_table
from trainkit.data.text import read_lines
from trainkit.errors import InputError

log = logging.getLogger(__name__)

type Side = Literal["source", "target"]
type Ids = NDArray[np.int32]
type Limit = Annotated[int, Field(ge=2, le=65_535)]

SIDES: tuple[Side, Side] = ("source", "target")
HELD_OUT = {"valid": 2000, "test": 5000}  # rows at most, and never more than one in twenty


@dataclass
class Pair:
    source: Ids
    target: Ids | None
    """None for an input to `predict`."""
    text: str
    references: list[str]


class Pairs:
    """Some rows of a corpus, cut to the length limits."""

    def __init__(
        self, corpus: Corpus, ids: list[Ragged], rows: NDArray[np.uint32], limits: tuple[int, int]
    ) -> None:
        self.corpus, self.ids, self.rows, self.limits = corpus, ids, rows, limits
        self.lengths = np.empty((len(rows), 2), np.uint16)
        for side, limit in enumerate(limits):
            self.lengths[:, side] = ids[side].lengths()[rows].clip(max=limit)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Pair:
        row = int(self.rows[index])
        source, target = (_cut(ids[row], limit) for ids, limit in zip(self.ids, self.limits, strict=True))
        return Pair(source, target, self.corpus.sources.text(row), self.corpus.references(row))


class Inputs(list[Pair]):
    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.array([len(pair.source) for pair in self])


def _cut(ids: Ids, limit: int) -> Ids:
    return ids if len(ids) <= limit else np.append(ids[: limit - 1], ids[-1])  # keeping the end token


class PairData(Data):
    """A subclass supplies the tokenizer (`tokenize`, `tokenizer_key`, `unwritable`) and `collate`."""

    drops_long_pairs: ClassVar[bool] = True
    """Whether training leaves out a pair that is over a limit, or else cuts it. Evaluation always cuts."""

    joined_batches = 4

    def __init__(
        self,
        train: Files | None = None,
        valid: Files | None = None,
        test: Files | None = None,
        source: Column = "source",
        target: Column = "target",
        references: Column | None = None,
        encoding: str = "utf-8",
        sample: Sample = "sentences",
        max_source_length: Limit = 256,
        max_target_length: Limit = 256,
        batch_size: PositiveInt | None = None,
        batch_tokens: PositiveInt | None = 2048,
    ) -> None:
        super().__init__(batch_size, batch_tokens)
        self.paths = {"train": train, "valid": valid, "test": test}
        self.layout, self.sample = Layout(source, target, references, encoding), sample
        self.limits = max_source_length, max_target_length

    def tokenize(self, texts: list[str], side: Side) -> Sequence[Sequence[int]]:
        """Ids for each text, uncut, each ending with the end token."""
        raise NotImplementedError

    def tokenizer_key(self) -> Any:
        """A JSON value that changes whenever `tokenize` would."""
        raise NotImplementedError

    def unwritable(self, texts: list[str], ids: Sequence[Sequence[int]]) -> Counter[str]:
        """The parts of these targets that their ids cannot give back."""
        raise NotImplementedError

    @cached_property
    def training_corpus(self) -> Corpus:
        if self.paths["train"]:
            return Corpus(self.paths["train"], self.layout)
        announce(self.sample)
        return Corpus(sample_file(self.sample), Layout())

    @override
    def files(self) -> list[Path]:
        shards = (shard for files in self.paths.values() if files for shard in self.layout.shards(files))
        return [path for shard in shards for path in shard]

    def rows(self, name: SplitName) -> tuple[Corpus, NDArray[np.bool_]] | None:
        """A split's corpus, and which rows of it are the split's."""
        if name != "train" and (files := self.paths[name]):
            corpus = Corpus(files, self.layout)
            return corpus, np.ones(len(corpus), bool)
        if name == "test" and self.paths["train"]:
            return None
        return self.training_corpus, self.held_out()[name]

    def held_out(self) -> dict[SplitName, NDArray[np.bool_]]:
        """The training corpus divided by a hash of the source, so that no source is in two splits."""
        hashes = self.training_corpus.hashes
        held: dict[SplitName, NDArray[np.bool_]] = {}
        if not self.paths["valid"]:
            place = min(len(hashes) // 20, HELD_OUT["valid"] - 1)
            held["valid"] = hashes <= np.partition(hashes, place)[place]
        if not self.paths["train"]:
            place = -1 - min(len(hashes) // 20, HELD_OUT["test"] - 1)
            held["test"] = hashes >= np.partition(hashes, place)[place]
        held["train"] = ~np.logical_or.reduce([np.zeros(len(hashes), bool), *held.values()])
        if not held["train"].any():
            name = self.training_corpus.name
            raise InputError(f"{name} has too few different sources to hold some out. Give data.valid.")
        return held

    @override
    def split(self, name: SplitName) -> Pairs | None:
        if not (found := self.rows(name)):
            return None
        corpus, kept = found
        ids = self._ids(corpus, report=name == "train" or bool(self.paths[name]))
        long = kept & ((ids[0].lengths() > self.limits[0]) | (ids[1].lengths() > self.limits[1]))
        drop = name == "train" and self.drops_long_pairs
        if long.any():
            log.warning(
                f"{long.sum():,} of {kept.sum():,} {name} pairs are {'left out' if drop else 'cut'}, being "
                f"over data.max_source_length={self.limits[0]} or data.max_target_length={self.limits[1]}."
            )
        if name == "train":
            empty = kept & ((corpus.sources.lengths() == 0) | (corpus.targets.lengths() == 0))
            if empty.any():
                log.warning(f"{empty.sum():,} train pairs have an empty side, and are left out.")
            kept = kept & ~empty & ~(long & drop)
        elif name == "valid" and self.paths["train"] and not self.paths["valid"]:
            log.info(f"No data.valid was given, so {kept.sum():,} pairs are held out from training.")
        return Pairs(corpus, ids, np.arange(len(kept), dtype=np.uint32)[kept], self.limits)

    def _ids(self, corpus: Corpus, report: bool) -> list[Ragged]:
        def build(folder: Path) -> None:
            lost: Counter[str] = Counter()
            for side, texts in zip(SIDES, (corpus.sources, corpus.targets), strict=True):
                writer = RaggedWriter(folder / side, np.int32)
                for chunk in tracked(texts.texts(), f"Tokenising {side}s", len(corpus)):
                    writer.add(ids := self.tokenize(chunk, side))
                    lost.update(self.unwritable(chunk, ids) if side == "target" else ())
            (folder / "unwritable.json").write_text(json.dumps([lost.total(), lost.most_common(8)]))

        folder = cached("pair-ids-1", [corpus.folder.name, self.tokenizer_key()], build)
        count, commonest = json.loads((folder / "unwritable.json").read_text())
        if count and report:
            examples = ", ".join(f"{text!r} ({times:,})" for text, times in commonest)
            log.warning(
                f"The tokenizer cannot write {count:,} pieces of the targets in {corpus.name}: {examples}."
            )
        return [Ragged(folder / side, np.int32) for side in SIDES]

    @override
    def report(self) -> dict[str, str]:
        splits: tuple[SplitName, ...] = ("train", "valid", "test")
        hashes = {name: found[0].hashes[found[1]] for name in splits if (found := self.rows(name))}
        train = np.sort(hashes.pop("train"))
        seen = {
            name: train[np.searchsorted(train, other) % len(train)] == other for name, other in hashes.items()
        }
        return {
            "overlap": ", ".join(
                f"{s.sum():,} of {len(s):,} {name} sources are in train" for name, s in seen.items()
            )
        }

    @override
    def read_inputs(self, path: Path) -> Iterator[str]:
        encoding = self.layout.encoding
        if not is_table(path):
            return read_lines(path, encoding)
        return (
            as_text(cells[0])
            for _, cells in read_table(path, {"data.source": self.layout.source}, encoding=encoding)
        )

    @override
    def encode(self, inputs: list[str]) -> Examples:
        ids = self.tokenize([text.strip().encode(errors="replace").decode() for text in inputs], "source")
        if long := sum(len(row) > self.limits[0] for row in ids):
            log.warning(f"{long:,} inputs are over data.max_source_length={self.limits[0]}, and are cut.")
        rows = (_cut(np.array(row, np.int32), self.limits[0]) for row in ids)
        return Inputs(Pair(row, None, text, []) for row, text in zip(rows, inputs, strict=True))

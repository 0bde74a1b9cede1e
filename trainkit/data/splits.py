"""The one path from `data.train`, `data.valid` and `data.test` to examples."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, override

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from trainkit.data.base import SPLITS, Data, Examples, SplitName
from trainkit.data.corpus import Corpus
from trainkit.data.paths import Files, find_files
from trainkit.errors import InputError

log = logging.getLogger(__name__)

type Mask = NDArray[np.bool_]
"""One value for each row of a corpus."""


@dataclass(frozen=True)
class Selection[C: Corpus[Any]]:
    """The rows of a corpus that make up a split."""

    name: SplitName
    noun: str
    corpus: C
    kept: Mask

    def __len__(self) -> int:
        return int(np.count_nonzero(self.kept))

    @property
    def rows(self) -> NDArray[np.uint32]:
        return np.arange(len(self.kept), dtype=np.uint32)[self.kept]

    def spaced(self, most: int) -> NDArray[np.uint32]:
        """At most so many rows, evenly spaced."""
        return self.rows[:: -(-len(self) // most)]

    def only(self, wanted: Mask) -> Selection[C]:
        return replace(self, kept=self.kept & wanted)

    def warn(self, concerned: Mask, what: str) -> None:
        if count := len(self.only(concerned)):
            log.warning(f"{count:,} of {len(self):,} {self.name} {self.noun} {what}")

    def without(self, unfit: Mask, why: str) -> Selection[C]:
        """Leave some rows out, and say so. `why` is a predicate, such as "have no label"."""
        self.warn(unfit, f"{why}, and are left out{self.corpus.mention(self.only(unfit).rows)}")
        if not len(rest := self.only(~unfit)):
            raise InputError(f"All the {self.name} {self.noun} that are left {why}.")
        return rest


def lowest(hashes: NDArray[np.uint64], place: int) -> Mask:
    """The rows up to this place in the order of their hashes, and every copy of them."""
    return hashes <= np.partition(hashes, place)[place]


class FileData[C: Corpus[Any]](Data):
    """Data from files. A subclass supplies `read_corpus` and `make_examples`."""

    noun: ClassVar[str] = "rows"
    """What messages call the rows."""
    compared: ClassVar[str] = "inputs"
    """What they call the part of the rows that is hashed."""

    def __init__(
        self,
        train: Files | None = None,
        valid: Files | None = None,
        test: Files | None = None,
        encoding: str = "utf-8",
        batch_size: PositiveInt | None = 32,
        batch_tokens: PositiveInt | None = None,
    ) -> None:
        super().__init__(batch_size, batch_tokens)
        self.paths: dict[SplitName, Files | None] = {"train": train, "valid": valid, "test": test}
        self.encoding = encoding
        self._corpora: dict[SplitName, C] = {}

    def read_corpus(self, files: Files, is_sample: bool) -> C:
        """A sample has the default columns and encoding, whatever the settings say."""
        raise NotImplementedError

    def make_examples(self, chosen: Selection[C]) -> Examples:
        """A split's examples, without any that are unfit."""
        raise NotImplementedError

    def find_sample(self) -> tuple[str, Mapping[SplitName, Files]]:
        """What stands in for `data.train`: its description and its files. Missing splits are held out."""
        raise InputError("Set data.train to your training files.")

    def hold_out(self, corpus: C, name: SplitName) -> Mask:
        """The training rows that go to a split with no files. A hash chooses, so copies stay together."""
        if name == "valid":
            return lowest(corpus.hashes, min(len(corpus) // 20, 1999))
        return lowest(~corpus.hashes, min(len(corpus) // 20, 4999))  # from the other end

    def files_of(self, name: SplitName) -> Files | None:
        if self.paths[name] or self.paths["train"]:
            return self.paths[name]
        return self._sample_files.get(name)

    def corpus_of(self, name: SplitName) -> C | None:
        """None for a split that has no files of its own."""
        if name not in self._corpora and (files := self.files_of(name)):
            self._corpora[name] = self.read_corpus(files, is_sample=not self.paths[name])
        return self._corpora.get(name)

    def divide(self) -> dict[SplitName, Selection[C]]:
        """The training corpus as the rows to train on, and the splits that are held out of it."""
        corpus = self.corpus_of("train")
        assert corpus
        masks: dict[SplitName, Mask] = {"train": np.ones(len(corpus), bool)}
        if not self.files_of("valid"):
            masks["valid"] = self.hold_out(corpus, "valid")
            masks["train"] &= ~masks["valid"]
        if not self.paths["train"] and "test" not in self._sample_files:
            masks["test"] = self.hold_out(corpus, "test")
            masks["train"] &= ~masks["test"]
        if not masks["train"].any():
            raise InputError(
                f"{corpus.name} has too few different {self.compared} to hold some out. Give data.valid."
            )
        return {name: Selection(name, self.noun, corpus, mask) for name, mask in masks.items()}

    @property
    def training_rows(self) -> Selection[C]:
        return self._division["train"]

    def selection(self, name: SplitName) -> Selection[C] | None:
        if name != "train" and (corpus := self.corpus_of(name)):
            return Selection(name, self.noun, corpus, np.ones(len(corpus), bool))
        if name == "test" and self.paths["train"]:
            return None  # Users' rows are never held out for it, so their files need not be at hand.
        return self._division[name]

    @override
    def split(self, name: SplitName) -> Examples | None:
        if (chosen := self.selection(name)) is None:
            return None
        if name == "valid" and self.paths["train"] and not self.paths["valid"]:
            log.info(f"No data.valid was given, so {len(chosen):,} {self.noun} are held out from training.")
        return self.make_examples(chosen)

    @override
    def files(self) -> list[Path]:
        return [path for files in self.paths.values() for path in find_files(files or [])]

    @override
    def overlap(self) -> dict[str, int]:
        return {name: int(seen.sum()) for name, seen in self._seen_in_training().items()}

    @override
    def report(self) -> dict[str, str]:
        counts = (
            f"{seen.sum():,} of {len(seen):,} {name} {self.compared} are in train"
            for name, seen in self._seen_in_training().items()
        )
        return {"overlap": ", ".join(counts)}

    def _seen_in_training(self) -> dict[SplitName, Mask]:
        train = self.training_rows.corpus.hashes[self.training_rows.kept]
        train.sort()
        seen = {}
        for name in SPLITS[1:]:
            if (chosen := self.selection(name)) is not None:
                hashes = chosen.corpus.hashes[chosen.kept]
                seen[name] = train[train.searchsorted(hashes) % len(train)] == hashes
        return seen

    @cached_property
    def _division(self) -> dict[SplitName, Selection[C]]:
        return self.divide()

    @cached_property
    def _sample_files(self) -> Mapping[SplitName, Files]:
        description, files = self.find_sample()
        log.info(f"Training on {description}. Set data.train to use your own data.")
        return files

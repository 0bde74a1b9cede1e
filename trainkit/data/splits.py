"""The one path from `data.train`, `data.valid` and `data.test` to examples."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, override

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from trainkit.data.base import SPLITS, Data, Examples, SplitName
from trainkit.data.corpus import Corpus
from trainkit.data.folds import deal
from trainkit.data.mixing import NamedSets, mixed
from trainkit.data.paths import Files, Sets, find_files, listed, matches
from trainkit.data.tables import Cell, Column, is_table, read_as_written, starts_with_header
from trainkit.errors import InputError, plural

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


def changed_fields(layout: Any, usual: Any) -> list[str]:
    """The fields in which two dataclasses differ."""
    return [each.name for each in fields(layout) if getattr(layout, each.name) != getattr(usual, each.name)]


class FileData[C: Corpus[Any]](Data):
    """Data from files. A subclass supplies `read_corpus` and `make_examples`.

    Its constructor takes `**settings` and passes them on, and so has all the keys of this one.
    """

    noun: ClassVar[str] = "rows"
    """What messages call the rows."""
    compared: ClassVar[str] = "inputs"
    """What they call the part of the rows that is hashed."""

    def __init__(
        self,
        train: Files | None = None,
        valid: Files | Sets | None = None,
        test: Files | Sets | None = None,
        encoding: str = "utf-8",
        batch_size: PositiveInt | None = 32,
        batch_tokens: PositiveInt | None = None,
        weights: list[NonNegativeFloat] | None = None,
        folds: Annotated[int, Field(ge=2)] | None = None,
        fold: NonNegativeInt = 0,
    ) -> None:
        super().__init__(batch_size, batch_tokens)
        given: dict[SplitName, Files | Sets | None] = {"train": train, "valid": valid, "test": test}
        self.paths: dict[SplitName, Files | None] = {
            name: listed(files) if isinstance(files, dict) else files for name, files in given.items()
        }
        self.encoding = encoding
        self._sets = {name: files for name, files in given.items() if isinstance(files, dict) and files}
        self._weights, self._folds, self._fold = weights, folds, fold
        self._corpora: dict[SplitName, C] = {}
        if fold and not folds:
            raise InputError(f"data.fold={fold} needs data.folds, the number of folds.")
        if folds and fold >= folds:
            raise InputError(f"With data.folds={folds}, data.fold runs from 0 to {folds - 1}, not to {fold}.")
        if weights is not None and not any(weights):
            raise InputError("data.weights needs at least one weight above 0.")

    def read_corpus(self, files: Files, is_sample: bool) -> C:
        """A sample has the default columns and encoding, whatever the settings say."""
        raise NotImplementedError

    def make_examples(self, chosen: Selection[C]) -> Examples:
        """A split's examples, without any that are unfit."""
        raise NotImplementedError

    def find_sample(self) -> tuple[str, Mapping[SplitName, Files]]:
        """What stands in for `data.train`: its description and its files. Missing splits are held out."""
        raise InputError("Set data.train to your training files.")

    def file_settings(self) -> list[str]:
        """Keys that were set to describe the user's files, such as columns. They rule the sample out."""
        return []

    def hold_out(self, corpus: C, name: SplitName) -> Mask:
        """The training rows that go to a split with no files. A hash chooses, so copies stay together."""
        if name == "valid":
            return lowest(corpus.hashes, min(len(corpus) // 20, 1999))
        return lowest(~corpus.hashes, min(len(corpus) // 20, 4999))  # from the other end

    def groups(self, corpus: C) -> NDArray[np.uint64]:
        """A hash for each row. Rows that share one lie in the same fold."""
        return corpus.hashes

    def strata(self, corpus: C) -> NDArray[Any] | None:
        """A value for each row, such as its label, that is to be spread evenly over the folds."""
        return None

    @override
    def check_new_run(self) -> None:
        if self._folds and self.paths["valid"]:
            raise InputError("Set data.valid or data.folds, not both: a fold is the validation split.")
        if self.paths["train"]:
            return
        given = {"valid": self.paths["valid"], "encoding": self.encoding != "utf-8", "weights": self._weights}
        if not self.has_real_sample():
            given["test"] = self.paths["test"]
        if keys := [*self.file_settings(), *(key for key, value in given.items() if value)]:
            raise InputError(f"data.{keys[0]} is set, but data.train is not. Set it to your training files.")

    def has_real_sample(self) -> bool:
        """Whether the sample teaches something that is worth testing on the user's own `data.test`."""
        return False

    def files_of(self, name: SplitName) -> Files | None:
        if self.paths[name] or self.paths["train"]:
            return self.paths[name]
        return self._sample_files.get(name)

    def corpus_of(self, name: SplitName) -> C | None:
        """None for a split that has no files of its own."""
        if name == "valid" and self._folds and not self.paths["valid"]:
            return None  # even if the sample has some
        if name not in self._corpora and (files := self.files_of(name)):
            self._corpora[name] = self.read_corpus(files, is_sample=not self.paths[name])
        return self._corpora.get(name)

    def divide(self) -> dict[SplitName, Selection[C]]:
        """The training corpus as the rows to train on, and the splits that are held out of it."""
        corpus = self.corpus_of("train")
        assert corpus
        masks: dict[SplitName, Mask] = {"train": np.ones(len(corpus), bool)}
        if not self.paths["train"] and "test" not in self._sample_files:
            masks["test"] = self.hold_out(corpus, "test")
            masks["train"] &= ~masks["test"]
        if self._folds:
            masks["valid"] = masks["train"] & self._in_fold(corpus, self._folds)
        elif not self.files_of("valid"):
            masks["valid"] = self.hold_out(corpus, "valid")
        if "valid" in masks:
            masks["train"] &= ~masks["valid"]
        if not masks["train"].any():
            raise InputError(
                f"{corpus.name} has too few different {self.compared} to hold some out. Give data.valid."
            )
        return {name: Selection(name, self.noun, corpus, mask) for name, mask in masks.items()}

    def _in_fold(self, corpus: C, folds: int) -> Mask:
        dealt = deal(self.groups(corpus), self.strata(corpus), folds)
        if dealt.max() + 1 < folds:
            raise InputError(f"{corpus.name} has too few different {self.compared} for data.folds={folds}.")
        return dealt == self._fold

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
        if name == "train" and self._weights:
            return self._weighted(chosen, self._weights)
        if sets := self._sets.get(name):
            parts = self._by_files(chosen, list(sets.values()))
            return NamedSets(dict(zip(sets, map(self.make_examples, parts), strict=True)))
        if name == "valid" and self._folds and not self.paths["valid"]:
            log.info(f"Fold {self._fold} of {self._folds} is held out: {len(chosen):,} {self.noun}.")
        elif name == "valid" and self.paths["train"] and not self.paths["valid"]:
            log.info(f"No data.valid was given, so {len(chosen):,} {self.noun} are held out from training.")
        return self.make_examples(chosen)

    def _weighted(self, chosen: Selection[C], weights: list[float]) -> Examples:
        names = listed(self.paths["train"])
        if len(names) != len(weights):  # They may be meant for the files of a glob.
            names = [path for name in names for path in matches(name) or [name]]
        if len(names) != len(weights):
            raise InputError(
                f"data.weights has {plural(len(weights), 'number')}, "
                f"but data.train names {plural(len(names), 'file')}."
            )
        parts = []
        for name, part, weight in zip(names, self._by_files(chosen, names), weights, strict=True):
            if weight and not len(part):
                raise InputError(f"data.weights draws from {name}, but none of it is left to train on.")
            if weight:
                parts.append(self.make_examples(part))
        examples = mixed(parts, [weight for weight in weights if weight])
        passes = (f"{count / len(part):.3g}" for part, count in zip(parts, examples.counts, strict=True))
        log.info(f"For data.weights, an epoch holds each file this many times: {', '.join(passes)}.")
        return examples

    def _by_files(self, chosen: Selection[C], files: Sequence[Files]) -> list[Selection[C]]:
        """The selection in parts, one for each of the files that its corpus was read from."""
        sizes = [len(self.read_corpus(each, is_sample=False)) for each in files[:-1]]
        sizes.append(len(chosen.corpus) - sum(sizes))
        origins = np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)
        return [chosen.only(origins == number) for number in range(len(sizes))]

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

    def input_columns(self) -> Sequence[Column]:
        """The columns that an input to `predict` needs."""
        return []

    def holds_table(self, path: Path) -> bool:
        """Whether a file for `predict` is a table, by its name or by its header, and not plain lines."""
        if path.is_dir():
            return False
        return is_table(path) or starts_with_header(path, self.input_columns(), self.encoding)

    @override
    def input_rows(self, path: Path) -> Iterator[dict[str, Cell]] | None:
        return read_as_written(path, self.input_columns(), self.encoding) if self.holds_table(path) else None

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

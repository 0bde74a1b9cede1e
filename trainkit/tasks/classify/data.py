"""What labelled texts and labelled images share: labels, stratified splits and the targets of a batch."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, override

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from trainkit.data.base import LazyExamples, SplitName
from trainkit.data.splits import FileData, Mask, Selection
from trainkit.data.tables import Column
from trainkit.errors import InputError, plural
from trainkit.pretrained.base import WithBase
from trainkit.tasks.classify.corpus import LabelledCorpus
from trainkit.tasks.classify.labels import Kind, Labels, Target, find_labels
from trainkit.tasks.classify.strata import held_out, spread

log = logging.getLogger(__name__)

type OneOrMore = Column | Annotated[list[Column], Field(min_length=1)]


@dataclass
class Example:
    shown: str
    """The text, or the image's name."""
    content: Any
    target: Target | None = None


@dataclass
class Batch:
    shown: list[str]
    contents: list[Any]
    truths: list[Target | None]
    inputs: dict[str, Tensor]
    targets: Tensor  # (batch, outputs): 1 for each of an example's labels, or its number
    logits: Tensor | None = None
    """What a validation's loss leaves for its predictions."""


class Labelled[C: LabelledCorpus](WithBase, FileData[C]):
    """A subclass reads the corpus, and says what a row's content is and how contents make a batch."""

    fixed: ClassVar[tuple[str, ...]] = ("model", "kind", "separator", "merge_labels")
    joined_batches = 8

    def __init__(
        self,
        label: OneOrMore = "label",
        kind: Kind | None = None,
        separator: Annotated[str, Field(min_length=1)] | None = None,
        merge_labels: bool = True,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.label_columns = label if isinstance(label, list) else [label]
        self.kind, self.separator, self.merge_labels = kind, separator, merge_labels
        self._targets: dict[Path, list[Target | None]] = {}
        self._trained_on: list[NDArray[np.uint32]] = []  # in a part for each of `data.weights`

    def example(self, corpus: C, training: bool, row: int) -> Example:
        raise NotImplementedError

    def join(self, contents: list[Any]) -> dict[str, Tensor]:
        """The inputs of a batch."""
        raise NotImplementedError

    def usable(self, chosen: Selection[C]) -> Selection[C]:
        """Without the rows whose input is unfit."""
        raise NotImplementedError

    def lengths(self, corpus: C) -> NDArray[Any] | None:
        return None

    def inputs_key(self) -> Any:
        """A JSON value that changes whenever the network would get other inputs for the training corpus."""
        return self.training_rows.corpus.folder.name, self.base.cache_key()

    @cached_property
    def labels(self) -> Labels:
        return Labels(**self.learned["labels"])

    @override
    def fit(self) -> None:
        super().fit()
        self.prepare_base()
        self._learn(self._find_labels())

    def prepare_base(self) -> None:
        """Change the published preprocessing, before any input is read."""

    @override
    def inherit(self, assets: Path) -> None:
        """Labels that the source knows keep their places. Any new one makes for a new head."""
        super().inherit(assets)
        old, found = self.labels, self._find_labels()
        same = found.kind == old.kind and all(old.name(name) in old.places for name in found.names)
        self.learned["relabelled"] = not same
        self._learn(replace(found, names=old.names) if same else found)

    def _find_labels(self) -> Labels:
        """From all the training files, so that what is held out of them has no unseen label."""
        corpus = self.corpus_of("train")
        assert corpus
        counts = dict(zip(corpus.cells, np.bincount(corpus.codes).tolist(), strict=True))
        if self.has_class_folders():  # Their names are meant as they are, as `a` and `A` may be.
            kind = self.kind or (None if self.separator else "single")
            return find_labels(counts, kind, self.separator, merge=False)
        return find_labels(counts, self.kind, self.separator, self.merge_labels)

    def has_class_folders(self) -> bool:
        return False

    def _learn(self, labels: Labels) -> None:
        self.labels, self.learned["labels"] = labels, asdict(labels)
        advice = "" if self.kind else " If that is wrong, set data.kind to single, multi or number."
        log.info(f"The task is {labels.describe()}.{advice}")
        train = self.training_rows
        uses, targets = self._uses(train.corpus, train.kept), self.targets(train.corpus)
        self.learned["counts"] = [uses[name] for name in labels.names]
        self.learned["rows"], self.learned["may_have_none"] = len(train), () in targets
        self.learned["spread"] = 1.0
        if labels.kind == "number":
            self.learned["spread"] = float(np.nanstd(np.array(targets, np.float64)[train.corpus.codes]))

    def targets(self, corpus: C) -> list[Target | None]:
        """One for each of the corpus's different cells."""
        if corpus.folder not in self._targets:
            try:
                self._targets[corpus.folder] = list(map(self.labels.read, corpus.cells))
            except InputError as error:
                raise InputError(f"{corpus.name}: {error}") from None
        return self._targets[corpus.folder]

    def _uses(self, corpus: C, rows: Mask) -> Counter[str]:
        uses: Counter[str] = Counter()
        counts = np.bincount(corpus.codes[rows], minlength=len(corpus.cells)).tolist()
        for target, count in zip(self.targets(corpus), counts, strict=True):
            if isinstance(target, tuple) and count:
                uses.update(dict.fromkeys(target, count))
        return uses

    @override
    def strata(self, corpus: C) -> NDArray[np.int64]:
        """Each row's rarest label, or the tenth that its number lies in. An unlabelled row has -1."""
        targets = self.targets(corpus)
        labelled = np.array([target is not None for target in targets])[corpus.codes]
        if self.labels.kind == "number":
            values = np.array(targets, np.float64)[corpus.codes]
            strata = np.quantile(values[labelled], np.arange(1, 10) / 10).searchsorted(values)
        else:
            uses = self._uses(corpus, labelled)
            ranks = {
                name: rank for rank, name in enumerate(sorted(uses, key=lambda name: (uses[name], name)))
            }
            lists = (target if isinstance(target, tuple) else () for target in targets)
            strata = np.array([min(map(ranks.__getitem__, each), default=len(ranks)) for each in lists])
            strata = strata[corpus.codes]
        return np.where(labelled, strata, -1)

    @override
    def hold_out(self, corpus: C, name: SplitName) -> Mask:
        return held_out(corpus.hashes, self.strata(corpus))

    @override
    def make_examples(self, chosen: Selection[C]) -> LazyExamples:
        corpus = chosen.corpus
        blank = np.array([cell == "" for cell in corpus.cells])[corpus.codes]
        if self.labels.blank_is_none:
            chosen.warn(blank, "have a blank label, which is read as none of the labels.")
        unlabelled = np.array([target is None for target in self.targets(corpus)])[corpus.codes]
        chosen = self.usable(chosen.without(unlabelled, "have no label"))
        self._name_unseen(chosen)
        if chosen.name == "train":
            self._trained_on.append(chosen.rows)
        return self._examples(corpus, chosen.rows, chosen.name == "train")

    def probe(self, most: int) -> LazyExamples:
        """Training examples without augmentation, for the head's first fit. Rare labels keep theirs."""
        corpus, rows = self.training_rows.corpus, np.unique(np.concatenate(self._trained_on))
        return self._examples(
            corpus, rows[spread(corpus.hashes[rows], self.strata(corpus)[rows], most)], False
        )

    def _examples(self, corpus: C, rows: NDArray[np.uint32], training: bool) -> LazyExamples:
        lengths = self.lengths(corpus)
        make = partial(self._labelled_example, corpus, training)
        return LazyExamples(make, rows, None if lengths is None else lengths[rows])

    def _labelled_example(self, corpus: C, training: bool, row: int) -> Example:
        example = self.example(corpus, training, row)
        example.target = self.targets(corpus)[corpus.codes[row]]
        return example

    def _name_unseen(self, chosen: Selection[C]) -> None:
        uses = self._uses(chosen.corpus, chosen.kept)
        unseen = [name for name, _ in uses.most_common() if name not in self.labels.places]
        if not unseen:
            return
        listed = ", ".join(f"{name[:40]!r} ({plural(uses[name], 'row')})" for name in unseen[:10])
        problem = (
            f"{chosen.corpus.name} has {plural(len(unseen), 'label')} that training never saw: {listed}."
        )
        if len(unseen) == len(uses):
            raise InputError(f"{problem} It has no others, and the task is {self.labels.describe()}.")
        log.warning(f"{problem} They count as mistakes.")

    def target_matrix(self, truths: Sequence[Target | None]) -> Tensor:
        matrix = np.zeros((len(truths), max(1, len(self.labels.names))), np.float32)
        for row, truth in enumerate(truths):
            if isinstance(truth, tuple):
                matrix[row, [self.labels.places[name] for name in truth if name in self.labels.places]] = 1
            elif truth is not None:
                matrix[row] = truth
        return torch.from_numpy(matrix)

    @override
    def collate(self, examples: list[Example]) -> Batch:
        truths = [example.target for example in examples]
        shown, contents = [example.shown for example in examples], [example.content for example in examples]
        return Batch(shown, contents, truths, self.join(contents), self.target_matrix(truths))

    @override
    def file_settings(self) -> list[str]:
        changed = {"label": self.label_columns != ["label"], "kind": self.kind, "separator": self.separator}
        return [key for key, value in changed.items() if value]

    @override
    def report(self) -> dict[str, str]:
        facts = {"labels": self.labels.describe()}
        if counts := sorted(zip(self.learned["counts"], self.labels.names, strict=True)):
            facts["balance"] = "from {:,} examples of {} to {:,} of {}".format(*counts[0], *counts[-1])
        return facts | super().report()

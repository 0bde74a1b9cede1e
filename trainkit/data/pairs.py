"""Paired text as a data set, for any tokenizer: ids in the cache, and their length limits."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, override

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from trainkit.data.base import Examples, LazyExamples, SplitName
from trainkit.data.cache import cached, chunks, tracked
from trainkit.data.pair_files import Layout, PairCorpus
from trainkit.data.paths import Files
from trainkit.data.ragged import Ragged, append_rows
from trainkit.data.samples import DESCRIPTIONS, Sample, sample_file
from trainkit.data.splits import FileData, Selection, changed_fields
from trainkit.data.tables import Column, as_text, read_table
from trainkit.data.text import read_lines

log = logging.getLogger(__name__)

type Side = Literal["source", "target"]
type Ids = NDArray[np.int32]
type Limit = Annotated[int, Field(ge=2, le=65_535)]

SIDES: tuple[Side, Side] = ("source", "target")
LEARN_FROM = 200_000  # pairs at most, evenly spaced


@dataclass
class Pair:
    source: Ids
    target: Ids | None
    """None for an input to `predict`."""
    text: str
    references: list[str]


def _at_once(count: int, characters: int) -> int:
    """How many texts to tokenise together. A tokenizer may take hundreds of bytes for each token."""
    return max(1, min(4096, 500_000 * count // max(1, characters)))


def _cut(ids: Ids, limit: int) -> Ids:
    return ids if len(ids) <= limit else np.append(ids[: limit - 1], ids[-1])  # keeping the end token


class PairData(FileData[PairCorpus]):
    """A subclass supplies the tokenizer (`tokenize`, `tokenizer_key`, `unwritable`) and `collate`."""

    drops_long_pairs: ClassVar[bool] = True
    """Whether training leaves out a pair that is over a limit, or else cuts it. Evaluation always cuts."""

    noun, compared = "pairs", "sources"
    joined_batches = 4

    def __init__(
        self,
        source: Column = "source",
        target: Column = "target",
        references: Column | None = None,
        keep_space: bool = False,
        sample: Sample = "sentences",
        max_source_length: Limit = 256,
        max_target_length: Limit = 256,
        batch_size: PositiveInt | None = None,
        batch_tokens: PositiveInt | None = 2048,
        **settings: Any,
    ) -> None:
        super().__init__(batch_size=batch_size, batch_tokens=batch_tokens, **settings)
        self.layout, self.sample = Layout(source, target, references, self.encoding, keep_space), sample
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

    def note_space(self) -> None:
        """For `fit`: learn on which sides training texts have space around them, such as indentation."""
        corpus, rows = self.training_rows.corpus, self.training_rows.spaced(LEARN_FROM).tolist()
        self.learned.pop("spaced", None)
        for side, column in zip(SIDES, (corpus.sources, corpus.targets), strict=True):
            if any(text != text.strip() for text in map(column.text, rows)):
                self.learned.setdefault("spaced", []).append(side)

    def trim(self, text: str, side: Side) -> str:
        """An input or an output without the space around it, unless the model has learned such space."""
        return text if side in self.learned.get("spaced", ()) else text.strip()

    @override
    def read_corpus(self, files: Files, is_sample: bool) -> PairCorpus:
        return PairCorpus(files, Layout() if is_sample else self.layout)

    @override
    def find_sample(self) -> tuple[str, Mapping[SplitName, Files]]:
        return DESCRIPTIONS[self.sample], {"train": sample_file(self.sample)}

    @override
    def file_settings(self) -> list[str]:
        return changed_fields(self.layout, Layout(verbatim=self.layout.verbatim))

    @override
    def has_real_sample(self) -> bool:
        return self.sample == "cmudict"

    @override
    def files(self) -> list[Path]:
        shards = (shard for files in self.paths.values() if files for shard in self.layout.shards(files))
        return [path for shard in shards for path in shard]

    @override
    def make_examples(self, chosen: Selection[PairCorpus]) -> Examples:
        corpus, training = chosen.corpus, chosen.name == "train"
        sources, targets = self._ids(corpus, report=training or bool(self.paths[chosen.name]))
        source_limit, target_limit = self.limits
        long = (sources.lengths() > source_limit) | (targets.lengths() > target_limit)
        over = f"being over data.max_source_length={source_limit} or data.max_target_length={target_limit}."
        if training and self.drops_long_pairs:
            chosen.warn(long, f"are left out, {over}")
            chosen = chosen.only(~long)
        else:
            chosen.warn(long, f"are cut, {over}")
        if training and len(chosen):
            empty = (corpus.sources.lengths() == 0) | (corpus.targets.lengths() == 0)
            chosen = chosen.without(empty, "have an empty side")

        def pair(row: int) -> Pair:
            source, target = _cut(sources[row], source_limit), _cut(targets[row], target_limit)
            return Pair(source, target, corpus.sources.text(row), corpus.references(row))

        lengths = np.empty((len(chosen), 2), np.uint16)
        lengths[:, 0] = sources.lengths()[chosen.kept].clip(max=source_limit)
        lengths[:, 1] = targets.lengths()[chosen.kept].clip(max=target_limit)
        return LazyExamples(pair, chosen.rows, lengths)

    def _ids(self, corpus: PairCorpus, report: bool) -> list[Ragged]:
        def build(folder: Path) -> None:
            lost: Counter[str] = Counter()
            for side, texts in zip(SIDES, (corpus.sources, corpus.targets), strict=True):
                size = _at_once(len(corpus), len(texts.values))
                for chunk in tracked(texts.texts(), f"Tokenising {side}s", len(corpus), size):
                    ids = self.tokenize(chunk, side)
                    append_rows(folder / side, ids, np.int32)
                    if side == "target":
                        lost.update(self.unwritable(chunk, ids))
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
    def input_columns(self) -> Sequence[Column]:
        return [self.layout.source]

    @override
    def read_inputs(self, path: Path) -> Iterator[str]:
        if not self.holds_table(path):
            return read_lines(path, self.encoding)
        columns = {"data.source": self.layout.source}
        rows = read_table(path, columns, encoding=self.encoding, blanks=True, verbatim=self.layout.verbatim)
        return (as_text(source) for _, (source,) in rows)

    @override
    def encode(self, inputs: list[str]) -> Examples:
        texts = [self.trim(text, "source").encode(errors="replace").decode() for text in inputs]
        parts = chunks(texts, _at_once(len(texts), sum(map(len, texts))))
        ids = [np.array(row, np.int32) for part in parts for row in self.tokenize(part, "source")]
        if long := sum(len(row) > self.limits[0] for row in ids):
            log.warning(f"{long:,} inputs are over data.max_source_length={self.limits[0]}, and are cut.")
        rows = [_cut(row, self.limits[0]) for row in ids]
        lengths = np.array([len(row) for row in rows])
        return LazyExamples(lambda n: Pair(rows[n], None, inputs[n], []), range(len(rows)), lengths)

"""Labelled texts, or pairs of texts, under a pretrained model's tokenizer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, override

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from torch import Tensor

from trainkit.data.base import Examples, LazyExamples, SplitName
from trainkit.data.cache import cached, tracked
from trainkit.data.corpus import content_key, text_hash
from trainkit.data.paths import Files, find_files
from trainkit.data.ragged import Ragged, append, append_rows, mapped
from trainkit.data.splits import Selection
from trainkit.data.tables import Column
from trainkit.data.text import read_lines
from trainkit.errors import InputError
from trainkit.pretrained.base import Base, Kind
from trainkit.pretrained.text import keep_literal
from trainkit.tasks.classify.corpus import Columns, LabelledCorpus, Row
from trainkit.tasks.classify.data import Example, Labelled, OneOrMore
from trainkit.tasks.classify.samples import sample_texts
from trainkit.tasks.classify.spelling import number

KIND = Kind("a text encoder", ("AutoModelForSequenceClassification",))
USUAL_LENGTH = 256  # tokens
SUMMED = 5  # rows at least, or the last may be their sum by chance
LONGEST_TOKEN = 64  # characters; text beyond so many for each token is cut before the tokenizer sees it


class TextCorpus(LabelledCorpus):
    kind = "labelled-texts-1"

    def __init__(self, files: Files, columns: Columns) -> None:
        paths = find_files(files)
        rows = (row for path in paths for row in columns.rows(path))
        super().__init__(paths, [content_key(paths), astuple(columns)], rows)
        self.blank = mapped(self.folder / "blank", np.bool_)

    @override
    def store_inputs(self, folder: Path, rows: list[Row]) -> list[int]:
        append(folder / "blank", np.array([not any(texts) for texts, _ in rows]))
        return [text_hash("\0".join(texts)) for texts, _ in rows]

    @cached_property
    def totals(self) -> NDArray[np.bool_]:
        """Marks the last row if its label is the sum of all the others, as under a spreadsheet's column."""
        numbers = [number(cell) if isinstance(cell, str) else None for cell in self.cells]
        values = np.array([value or 0.0 for value in numbers])[self.codes]
        marks, above = np.zeros(len(values), bool), values[:-1]
        if len(above) >= SUMMED and abs(values[-1]) > abs(above).max():
            marks[-1] = np.isclose(values[-1], above.sum(), rtol=1e-4, atol=0)
        return marks


class LabelledTexts(Labelled[TextCorpus]):
    noun = compared = "texts"

    def __init__(
        self,
        model: str,
        text: OneOrMore = "text",
        max_length: Annotated[int, Field(ge=8)] | None = None,
        batch_size: PositiveInt | None = 32,
        **settings: Any,
    ) -> None:
        super().__init__(batch_size=batch_size, **settings)
        inputs = text if isinstance(text, list) else [text]
        self.columns = Columns("data.text", inputs, self.label_columns, self.encoding)
        self.base, self._wanted_length = Base(model, KIND), max_length
        self._tokens: dict[Path, tuple[Ragged, Ragged]] = {}

    @override
    def opened(self) -> None:
        self.tokenizer = self.base.tokenizer
        keep_literal(self.tokenizer)
        # RoBERTa and its kin keep two positions for padding.
        positions = max(0, getattr(self.base.config, "max_position_embeddings", 0) - 2) or USUAL_LENGTH
        self.max_length = self._wanted_length or min(USUAL_LENGTH, positions, self.tokenizer.model_max_length)
        self.base.check_length("data.max_length", self.max_length)
        if self.max_length > (most := self.tokenizer.model_max_length):
            raise InputError(f"{self.base.name} takes only {most} tokens. Set data.max_length={most}.")
        if self.tokenizer.pad_token_id is None:
            raise InputError(f"{self.base.name} has no padding token. Choose an encoder, such as a BERT.")

    @override
    def find_sample(self) -> tuple[str, Mapping[SplitName, Files]]:
        return "a small made-up sample of customers' messages", sample_texts()

    @override
    def file_settings(self) -> list[str]:
        return ["text"] if self.columns.inputs != ["text"] else super().file_settings()

    @override
    def read_corpus(self, files: Files, is_sample: bool) -> TextCorpus:
        return TextCorpus(files, Columns("data.text", ["text"], ["label"]) if is_sample else self.columns)

    def tokenize(self, inputs: Sequence[list[str]]) -> tuple[list[list[int]], list[list[int]]]:
        """Ids and segment ids. Of more than two columns, all but the first make the second text."""
        most = self.max_length * LONGEST_TOKEN
        sides = [[texts[0][:most] for texts in inputs]]
        if len(self.columns.inputs) > 1:
            sides.append([" ".join(texts[1:])[:most] for texts in inputs])
        found = self.tokenizer(
            *sides, truncation=True, max_length=self.max_length, return_attention_mask=False
        )
        ids = [row or [self.tokenizer.pad_token_id] for row in found["input_ids"]]
        return ids, found.get("token_type_ids") or [[] for _ in ids]

    def tokens(self, corpus: TextCorpus) -> tuple[Ragged, Ragged]:
        def build(folder: Path) -> None:
            for chunk in tracked(map(corpus.inputs, range(len(corpus))), "Tokenising", len(corpus), 512):
                ids, segments = self.tokenize(chunk)
                append_rows(folder / "ids", ids, np.int32)
                append_rows(folder / "segments", segments, np.uint8)

        if corpus.folder not in self._tokens:
            key = corpus.folder.name, self.base.cache_key(), self.max_length
            folder = cached("labelled-tokens-1", key, build)
            self._tokens[corpus.folder] = Ragged(folder / "ids", np.int32), Ragged(folder / "segments")
        return self._tokens[corpus.folder]

    @override
    def inputs_key(self) -> Any:
        return super().inputs_key(), self.max_length

    @override
    def lengths(self, corpus: TextCorpus) -> NDArray[np.int32]:
        return self.tokens(corpus)[0].lengths()

    @override
    def usable(self, chosen: Selection[TextCorpus]) -> Selection[TextCorpus]:
        chosen = chosen.without(chosen.corpus.blank, "are blank")
        chosen = chosen.without(chosen.corpus.totals, "are the total of the rows above")
        long = self.lengths(chosen.corpus) == self.max_length
        chosen.warn(long, f"reach data.max_length={self.max_length} tokens, and are cut there.")
        return chosen

    @override
    def example(self, corpus: TextCorpus, training: bool, row: int) -> Example:
        ids, segments = self.tokens(corpus)
        return Example(" | ".join(corpus.inputs(row)), (ids[row], segments[row]))

    @override
    def join(self, contents: list[Any]) -> dict[str, Tensor]:
        ids, segments = zip(*contents, strict=True)
        lengths = np.array(list(map(len, ids)))
        mask = np.arange(lengths.max()) < lengths[:, None]
        inputs = {"input_ids": _padded(ids, mask, self.tokenizer.pad_token_id)}
        if len(segments[0]):
            inputs["token_type_ids"] = _padded(segments, mask, 0)
        return inputs | {"attention_mask": torch.from_numpy(mask).long()}

    @override
    def suitable_steps(self, epoch: int) -> int:
        """Three passes, but more over a few rows, and only one over very many."""
        return max(min(10 * epoch, 100), min(3 * epoch, 3000), epoch)

    @override
    def input_columns(self) -> Sequence[Column]:
        return self.columns.inputs

    @override
    def read_inputs(self, path: Path) -> Iterator[list[str] | str]:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give --input a table, or a file with a text on each line.")
        return self.columns.unlabelled(path) if self.holds_table(path) else read_lines(path, self.encoding)

    @override
    def encode(self, inputs: list[Any]) -> Examples:
        rows = list(map(self._texts, inputs))
        ids, segments = self.tokenize(rows)
        pairs = zip(rows, zip(ids, segments, strict=True), strict=True)
        examples = [Example(" | ".join(texts), content) for texts, content in pairs]
        return LazyExamples(lambda example: example, examples, np.array(list(map(len, ids))))

    def _texts(self, given: Any) -> list[str]:
        """From a line, with tabs between its columns, or from a row."""
        count = len(self.columns.inputs)
        if isinstance(given, str):
            given = given.split("\t", count - 1) if given.strip() else [""] * count
        texts = self.columns.cells(given)
        if len(texts) != count:
            raise InputError(
                f"This model takes {count} texts for each input. Put a tab between them, or give a table."
            )
        return texts


def _padded(rows: Sequence[Any], mask: NDArray[np.bool_], fill: int) -> Tensor:
    grid = np.full(mask.shape, fill, np.int64)
    grid[mask] = np.concatenate(rows)
    return torch.from_numpy(grid)

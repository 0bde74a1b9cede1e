"""Plain text as windows of tokens."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, override

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from torch import Tensor

from trainkit.data.base import Examples, SplitName
from trainkit.data.cache import cached
from trainkit.data.paths import Files
from trainkit.data.splits import FileData, Mask, Selection
from trainkit.data.tables import Column, as_text, read_table
from trainkit.data.text import read_lines
from trainkit.data.vocabulary import Kind
from trainkit.errors import InputError, plural
from trainkit.nn.loss import IGNORE
from trainkit.nn.prefixes import Targets
from trainkit.tasks.language_model.passages import END_MARK, Passages, has_column
from trainkit.tasks.language_model.sample import sample_files
from trainkit.tasks.language_model.tokens import Tokenizer, Tokens, Window, Windows
from trainkit.tasks.language_model.vocabulary import OwnTokenizer, write_vocabulary
lazy from trainkit.tasks.language_model.pretrained import PretrainedTokenizer

log = logging.getLogger(__name__)

OWN_CONTEXT, PRETRAINED_CONTEXT = 128, 512
OWN_BATCH, PRETRAINED_BATCH = 1024, 2048  # tokens
ALPHABET = 400  # characters at most
MOST_HELD_OUT = 250_000  # bytes
LEARN_FROM = 5_000_000  # bytes at most, evenly spaced


@dataclass
class Prompt:
    number: int
    text: str
    ids: list[int]


@dataclass
class Batch:
    """Windows, in the form that the model takes."""

    ids: Tensor  # (windows, context + 1), with end tokens as filler
    parts: list[tuple[Tensor, Tensor]] | list[Targets]
    """None is larger than a training batch. Our own GPT takes inputs and targets, each (windows, context)."""


class TextData(FileData[Passages]):
    fixed = ("model", "tokenizer", "vocab_size")
    noun = compared = "passages"
    joined_batches = 8
    vast = True

    tokenizer: Tokenizer

    def __init__(
        self,
        model: str | None = None,
        text: Column | None = None,
        tokenizer: Kind = "subword",
        vocab_size: PositiveInt | None = None,
        context: Annotated[int, Field(ge=4)] | None = None,
        batch_size: PositiveInt | None = None,
        batch_tokens: PositiveInt | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(batch_size=batch_size, batch_tokens=None, **settings)
        self.model, self.column, self.kind, self.vocab_size = model, text, tokenizer, vocab_size
        self._context, self._batch_tokens = context, batch_tokens
        if model and (tokenizer != "subword" or vocab_size):
            raise InputError(f"{model} has its own tokenizer. Leave out data.tokenizer and data.vocab_size.")

    @override
    def check_new_run(self) -> None:
        super().check_new_run()
        paths = self.files() if self.column is not None else []
        if paths and not any(has_column(path, self.column, self.encoding) for path in paths):
            raise InputError(
                f"data.text={self.column} names a column, but {paths[0]} is read as plain text. "
                "Leave the key out, or give the table a name that ends in .csv, .tsv or .jsonl."
            )

    @override
    def fit(self) -> None:
        self.learned["model"] = self.model
        if self.model:
            self._use(PretrainedTokenizer(self.model, None))
        else:
            chosen = self.training_rows
            size = int(np.diff(chosen.corpus.offsets)[chosen.kept].sum())
            rows = chosen.rows[:: -(-size // LEARN_FROM)].tolist()
            key = [chosen.corpus.folder.name, rows, self.kind, self.vocab_size]
            self._use(OwnTokenizer(cached("text-vocabulary-1", key, lambda to: self._learn(rows, to))))
        self._measure()

    def _learn(self, rows: list[int], folder: Path) -> None:
        corpus = self.training_rows.corpus
        text = "".join(map(corpus.text, rows))
        if not text.replace(END_MARK, "").strip():
            raise InputError(f"{corpus.name} holds nothing but spaces and line breaks.")
        write_vocabulary(folder, text.split(END_MARK), self.kind, self.vocab_size)

    @override
    def inherit(self, assets: Path) -> None:
        self.load(assets)
        if isinstance(self.tokenizer, OwnTokenizer):
            log.info("The vocabulary comes from init_from, whatever data.tokenizer and data.vocab_size say.")
        else:
            self.pretrained.base.inherited = assets
        self._measure()

    def _measure(self) -> None:
        self.learned["tokens"] = count = self._windows(self.training_rows).token_count
        if count < self.context:
            raise InputError(
                f"{self.training_rows.corpus.name} leaves {plural(count, 'token')} to train on, which is "
                f"shorter than one window of {self.context:,}. Give more text, or lower data.context."
            )

    @override
    def save(self, assets: Path) -> None:
        super().save(assets)
        self.tokenizer.save(assets)

    @override
    def load(self, assets: Path) -> None:
        super().load(assets)
        if bool(self.model) != bool(before := self.learned["model"]):
            origin = before or "scratch"
            raise InputError(f"That run was trained from {origin}. Set model.name={before or 'null'}.")
        self._use(PretrainedTokenizer(self.model, assets) if self.model else OwnTokenizer(assets))

    @property
    def has_alphabet(self) -> bool:
        """Whether tokens are characters, and few, as those of Chinese are not."""
        return (
            isinstance(self.tokenizer, OwnTokenizer)
            and self.tokenizer.is_chars
            and self.tokenizer.size <= ALPHABET
        )

    @property
    def pretrained(self) -> PretrainedTokenizer:
        assert isinstance(self.tokenizer, PretrainedTokenizer)
        return self.tokenizer

    def _use(self, tokenizer: Tokenizer) -> None:
        """Settle what depends on the model: the size of a window, and so of a batch."""
        self.tokenizer, self.context = tokenizer, self._context or OWN_CONTEXT
        tokens = self._batch_tokens or (PRETRAINED_BATCH if self.model else OWN_BATCH)
        if self.model:
            most = self.pretrained.positions or PRETRAINED_CONTEXT
            self.context = self._context or min(PRETRAINED_CONTEXT, most)
            self.pretrained.base.check_length("data.context", self.context)
        if self._batch_tokens or not self.batch_size:
            fitting = max(1, tokens // self.context)
            self.batch_size = min(fitting, self.batch_size or fitting)

    @override
    def find_sample(self) -> tuple[str, Mapping[SplitName, Files]]:
        return "a small made-up sample of a harbour's log", sample_files()

    @override
    def file_settings(self) -> list[str]:
        return [] if self.column is None else ["text"]

    @override
    def read_corpus(self, files: Files, is_sample: bool) -> Passages:
        if is_sample:
            return Passages(files, None, "utf-8")
        return Passages(files, self.column, self.encoding)

    @override
    def hold_out(self, corpus: Passages, name: SplitName) -> Mask:
        """The end of the text. Under `data.weights` it is the end of each file, so that all take part."""
        starts, ends = corpus.offsets[:-1], corpus.offsets[1:]
        first, last = starts[:1], ends[-1:]
        if self._weights:
            first = starts[corpus.origins.searchsorted(corpus.origins)]
            last = ends[corpus.origins.searchsorted(corpus.origins, "right") - 1]
        share = min(0.1, MOST_HELD_OUT / ends[-1])
        held: Mask = last - (starts + ends) / 2 < share * (last - first)
        held[-1] = True
        if held.all():
            raise InputError(
                f"{corpus.name} is too short to train on and to hold a part out. Give more text."
            )
        return held

    @override
    def groups(self, corpus: Passages) -> NDArray[np.uint64]:
        """A fold is one stretch of the text."""
        assert self._folds
        return (corpus.offsets[:-1] * self._folds // corpus.offsets[-1]).astype(np.uint64)

    def _windows(self, chosen: Selection[Passages]) -> Windows:
        return Windows(Tokens(chosen.corpus, self.tokenizer), chosen.kept, self.context)

    @override
    def make_examples(self, chosen: Selection[Passages]) -> Examples:
        return self._windows(chosen)

    @override
    def suitable_steps(self, epoch: int) -> int:
        if self.model:  # It knows the language already, and would soon know a small text by heart.
            return max(min(5 * epoch, 40), min(2 * epoch, 1000), epoch)
        return min(super().suitable_steps(epoch), max(100, 6 * epoch))

    @override
    def collate(self, examples: list[Any]) -> Batch | list[Prompt]:
        if isinstance(examples[0], Prompt):
            return examples
        windows: list[Window] = examples
        ids = np.full((len(windows), self.context + 1), self.tokenizer.end)
        scored = np.zeros(ids.shape, bool)
        for row, window in enumerate(windows):
            ids[row, : len(window.ids)], scored[row, : len(window.ids)] = window.ids, window.scored
        assert self.batch_size
        parts = [slice(first, first + self.batch_size) for first in range(0, len(ids), self.batch_size)]
        if self.model:
            return Batch(torch.from_numpy(ids), [Targets.of(list(ids[p]), list(scored[p])) for p in parts])
        inputs, targets = torch.tensor(ids[:, :-1]), torch.tensor(np.where(scored, ids, IGNORE)[:, 1:])
        return Batch(torch.from_numpy(ids), [(inputs[part], targets[part]) for part in parts])

    @override
    def report(self) -> dict[str, str]:
        return {
            "vocabulary": f"{self.tokenizer.size:,} ({self.model or self.kind})",
            "text": f"{self.learned['tokens']:,} tokens to train on, in windows of {self.context:,}",
            **super().report(),
        }

    @override
    def input_columns(self) -> list[Column]:
        return ["text" if self.column is None else self.column]

    @override
    def read_inputs(self, path: Path) -> Iterator[str]:
        if not self.holds_table(path):
            return read_lines(path, self.encoding)
        columns = {"data.text": self.input_columns()[0]}
        rows = read_table(path, columns, encoding=self.encoding, blanks=True, verbatim=True)
        return (as_text(cell).replace("\r\n", "\n") for _, (cell,) in rows)

    @override
    def encode(self, inputs: list[Any]) -> Examples:
        texts, lead = list(map(self._text_of, inputs)), self.tokenizer.lead
        rows = self.tokenizer.encode([text.encode(errors="replace").decode() for text in texts])
        return [
            Prompt(number, text, [*lead, *ids] or [self.tokenizer.end])
            for number, (text, ids) in enumerate(zip(texts, rows, strict=True))
        ]

    def _text_of(self, given: Any) -> str:
        column = self.input_columns()[0]
        text = given.get(column) if isinstance(given, dict) else given
        if not isinstance(text, str):
            raise InputError(f"An input is a text, or a row with one as {column!r}, not {str(given)[:60]}.")
        return text

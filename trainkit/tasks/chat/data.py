"""Conversations under a pretrained model's tokenizer and chat template."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import batched, groupby
from pathlib import Path
from typing import Annotated, Any, Literal, override

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from trainkit.data.base import Examples, LazyExamples, SplitName
from trainkit.data.paths import Files, find_files
from trainkit.data.splits import FileData, Selection, changed_fields
from trainkit.data.tables import Cell, Column, read_as_written
from trainkit.data.text import read_lines
from trainkit.errors import InputError
from trainkit.nn.prefixes import Targets
from trainkit.pretrained.base import Base, WithBase
from trainkit.pretrained.causal import KIND, positions_of, published_stops
from trainkit.tasks.chat import templates
from trainkit.tasks.chat.conversations import DIALOGUES, Columns
from trainkit.tasks.chat.corpus import Conversations, Example, Tokenized, Turn, with_system
from trainkit.tasks.chat.sample import sample_files
from trainkit.tasks.chat.sandbox import TemplateError
from trainkit.tasks.chat.tokens import new_tokens
from trainkit.tasks.chat.turns import Format

log = logging.getLogger(__name__)

MAX_LENGTH = 2048
SHOWN = 160  # characters of each part of an example

type Variable = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]


@dataclass
class Batch:
    examples: list[Example]
    parts: list[Targets]
    """One, unless evaluation has joined several batches so as to decode them together."""


class ChatData(WithBase, FileData[Conversations]):
    fixed = ("model", "template", "template_options", "added_tokens")
    noun, compared = "conversations", "prompts"
    joined_batches = 16
    pads = False

    def __init__(
        self,
        model: str,
        source: Column | None = None,
        target: Column | None = None,
        system: str | None = None,
        template: Literal["plain"] | Path | None = None,
        template_options: dict[Variable, bool | int | str] | None = None,
        added_tokens: list[Annotated[str, Field(min_length=2)]] | None = None,
        max_length: Annotated[int, Field(ge=2)] | None = None,
        batch_size: PositiveInt | None = 8,
        batch_tokens: PositiveInt | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(batch_size=batch_size, batch_tokens=batch_tokens, **settings)
        self.base, self.columns, self.system = Base(model, KIND), Columns(source, target), system
        self.template, self.template_options = template, template_options or {}
        self.added_tokens, self.max_length = added_tokens or [], max_length

    @override
    def opened(self) -> None:
        self.limit = self.max_length or min(MAX_LENGTH, positions_of(self.base) or MAX_LENGTH)
        self.base.check_length("data.max_length", self.limit)
        if not hasattr(self.base.tokenizer, "backend_tokenizer"):
            raise InputError(
                f"The tokenizer of {self.base.name} gives no offsets. It needs a tokenizer.json."
            )

    @cached_property
    def format(self) -> Format:
        return Format(self.base.tokenizer, self.learned["date"], published_stops(self.base))

    @override
    def fit(self) -> None:
        super().fit()
        tokenizer = self.base.tokenizer
        tokenizer.add_tokens(self.added_tokens)
        options = list(templates.candidates(tokenizer, self.template, self.template_options))
        # Some templates write today's date, which must not change within a run.
        is_dated = any("strftime_now" in template for template, _ in options)
        self.learned |= {
            "date": str(date.today() if is_dated else date.min),
            "tokenizer": self.base.cache_key(),
        }
        self._choose_template(options)
        size = self.base.config.get_text_config().vocab_size
        self.learned["new_tokens"] = new_tokens(self.format, self.training_tokens(), size, self.added_tokens)
        self.base.keep(tokenizer)

    def _choose_template(self, options: list[tuple[str, str]]) -> None:
        """Give the tokenizer the first that loses nothing of any split."""
        corpora = [corpus for name in ("train", "valid", "test") if (corpus := self.corpus_of(name))]
        tokenizer, failures = self.base.tokenizer, []
        has_none = not self.template and not tokenizer.chat_template
        for template, description in options:
            tokenizer.chat_template = template
            vars(self).pop("format", None)
            try:
                for corpus in corpora:
                    self._tokenized(corpus)
            except TemplateError as error:
                failures.append(f"{description} {error}")
                continue
            if failures:
                log.warning(f"Using {description}, since {failures[0]}.")
            elif has_none:
                log.warning(f"{self.base.name} has no chat template. Using {description}.")
            self.learned |= {"template": description, "stops": self.format.stops}
            return
        raise InputError(f"Cannot train, since {failures[0]}. Mend that, or set data.template=plain.")

    def _tokenized(self, corpus: Conversations) -> Tokenized:
        template = self.base.tokenizer.chat_template
        key = [self.learned["tokenizer"], self.learned["date"], self.added_tokens, template]
        return Tokenized(corpus, key, lambda: self.format, self.limit)

    @override
    def find_sample(self) -> tuple[str, Mapping[SplitName, Files]]:
        return "a small made-up sample of questions to a bakery", sample_files()

    @override
    def file_settings(self) -> list[str]:
        return changed_fields(self.columns, Columns())

    @override
    def read_corpus(self, files: Files, is_sample: bool) -> Conversations:
        if is_sample:
            return Conversations(find_files(files), Columns(), self.system, "utf-8")
        return Conversations(find_files(files), self.columns, self.system, self.encoding)

    @override
    def make_examples(self, chosen: Selection[Conversations]) -> Examples:
        try:
            tokens = self._tokenized(chosen.corpus)
        except TemplateError as error:
            raise InputError(f"The template that this model was trained with {error}.") from None
        is_empty, limit = tokens.lengths == 0, f"data.max_length={self.limit}"
        chosen = chosen.without(is_empty & ~tokens.is_cut, "have a blank prompt or no answer to learn from")
        chosen = chosen.without(is_empty, f"reach {limit} before their first answer")
        chosen.warn(tokens.is_cut, f"are cut at {limit}. What is left of their answers is kept.")
        lengths, prompts = tokens.lengths[chosen.kept], chosen.corpus.hashes[chosen.kept]
        if chosen.name != "train":  # Rows with one prompt then meet in a batch, which answers it once.
            lengths = _longest_of_each(prompts, lengths)
        return LazyExamples(tokens.example, chosen.rows, lengths, prompts)

    def training_tokens(self) -> Tokenized:
        return self._tokenized(self.training_rows.corpus)

    @override
    def suitable_steps(self, epoch: int) -> int:
        """Three epochs, or more of a few rows, or fewer of very many."""
        least = min(10 * epoch, 40) if self.paths["train"] else 0
        return max(least, min(3 * epoch, 1200), epoch)

    @override
    def collate(self, examples: list[Example]) -> Batch:
        parts = []
        for part in batched(examples, self._part_size(examples), strict=False):
            if sequences := [sequence for example in part for sequence in example.sequences]:
                parts.append(Targets.of([ids for ids, _ in sequences], [mask for _, mask in sequences]))
        return Batch(examples, parts)

    def _part_size(self, examples: list[Example]) -> int:
        """As many as a training batch may hold."""
        longest = max(len(turn.ids) for example in examples for turn in example.turns)
        most = self.batch_size or len(examples)
        return max(1, min(most, self.batch_tokens // longest)) if self.batch_tokens else most

    @override
    def report(self) -> dict[str, str]:
        tokens = self.training_tokens()
        example = tokens.example(int(self.training_rows.only(tokens.lengths > 0).rows[0]))
        return {
            "template": self.learned["template"],
            "stop tokens": " ".join(self.format.stop_texts),
            "example": f"the loss is on the tokens ⟦like these⟧\n{self.marked(example)}",
            **super().report(),
        }

    def decode(self, ids: list[int]) -> str:
        return self.base.tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=False)

    def marked(self, example: Example) -> str:
        ids, trained = example.sequences[-1]
        parts = []
        for is_trained, group in groupby(zip(ids.tolist(), trained, strict=True), lambda pair: pair[1]):
            text = self.decode([id for id, _ in group])
            if len(text) > 2 * SHOWN:
                text = f"{text[:SHOWN]} … {text[-SHOWN:]}"
            parts.append(f"⟦{text}⟧" if is_trained else text)
        return "".join(parts)

    @override
    def input_columns(self) -> list[Column]:
        return [] if self.columns.source is None else [self.columns.source]

    @override
    def read_inputs(self, path: Path) -> Iterator[Any]:
        if self.holds_table(path):
            return (row for _, row in self.columns.rows(path, self.encoding, for_prediction=True))
        return read_lines(path, self.encoding)

    @override
    def input_rows(self, path: Path) -> Iterator[dict[str, Cell]] | None:
        if not self.holds_table(path):
            return None
        return read_as_written(path, self.input_columns(), self.encoding, self.columns.has_prompts)

    @override
    def encode(self, inputs: list[Any]) -> Examples:
        examples = []
        for number, given in enumerate(inputs):
            try:
                examples.append(self.question(given, number))
            except InputError as error:
                raise InputError(f"Cannot answer {str(given)[:60]!r}: {error}") from None
        lengths = np.array([example.turns[0].start for example in examples])
        return LazyExamples(examples.__getitem__, range(len(examples)), lengths)

    def question(self, given: Any, number: int, room: int = 1) -> Example:
        """From a user's line, a list of messages, or a row. A last answer is not shown to the model."""
        conversation = with_system(self._asked(given), self.system)
        messages = conversation["messages"]
        place = len(messages) - 1 if messages and messages[-1]["role"] == "assistant" else len(messages)
        if not place:
            raise InputError("there is no message to answer.")
        try:
            ids = self.format.prompt(conversation | {"messages": messages[:place]})
        except TemplateError as error:
            raise InputError(f"the template that this model was trained with {error}.") from None
        if (most := positions_of(self.base)) and len(ids) + min(room, most // 2) > most:
            raise TooLong(f"it has {len(ids):,} tokens, and {self.base.name} has only {most:,} positions.")
        return Example(number, conversation, [Turn(ids, len(ids), place)], [])

    def _asked(self, given: Any) -> Any:
        if isinstance(given, str) and given.startswith("{"):  # A line of JSON Lines, on standard input?
            with suppress(ValueError, RecursionError):
                row = json.loads(given)
                given = row if any(isinstance(row.get(name), list) for name in DIALOGUES) else given
        if isinstance(given, list):
            given = {"messages": given}
        if not isinstance(given, dict) or not given:
            return Columns().conversation({"prompt": given or ""}, needs_answer=False)
        columns = Columns() if "messages" in given else self.columns
        return columns.conversation(given, needs_answer=False)


class TooLong(InputError):
    """A prompt leaves the model no position for an answer."""


def _longest_of_each(keys: NDArray[np.uint64], lengths: NDArray[np.int32]) -> NDArray[np.int32]:
    """For each row, the greatest length among the rows with its key."""
    _, groups = np.unique(keys, return_inverse=True)
    longest = np.zeros_like(lengths)
    np.maximum.at(longest, groups, lengths)
    return longest[groups]

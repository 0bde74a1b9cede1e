"""Conversations in the mapped cache: as they were read, and as tokens."""

import json
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from trainkit.data.cache import cached, tracked
from trainkit.data.corpus import Corpus, content_key, text_hash
from trainkit.data.ragged import Ragged, append, append_rows, append_texts, mapped
from trainkit.errors import InputError
from trainkit.nn.prefixes import Ids
from trainkit.tasks.chat.conversations import Columns, Conversation
from trainkit.tasks.chat.sandbox import TemplateError
from trainkit.tasks.chat.turns import Format

type Row = tuple[int, int, Conversation]  # the file's number, and the line's


class Conversations(Corpus[Row]):
    kind = "conversations-2"
    chunk_size = 256

    def __init__(self, paths: list[Path], columns: Columns, system: str | None, encoding: str) -> None:
        key = [content_key(paths), astuple(columns), system, encoding]
        super().__init__(paths, key, _read(paths, columns, system, encoding))
        self.paths, self._rows = paths, Ragged(self.folder / "rows")
        self._places = mapped(self.folder / "places", np.int64).reshape(-1, 2)

    @override
    def store(self, folder: Path, rows: list[Row]) -> list[int]:
        texts = (json.dumps(row[2], ensure_ascii=False, default=str) for row in rows)
        append_texts(folder / "rows", texts)
        append(folder / "places", np.array([row[:2] for row in rows], np.int64))
        return [text_hash(json.dumps(row[2]["messages"][:-1], default=str)) for row in rows]

    @override
    def mention(self, rows: NDArray[np.uint32]) -> str:
        return f". The first is at {self.place(rows[0])}." if len(rows) else "."

    def place(self, row: int) -> str:
        file, line = self._places[row]
        return f"{self.paths[file]}, line {line}"

    def conversation(self, row: int) -> Conversation:
        return json.loads(self._rows.text(row))


def _read(paths: list[Path], columns: Columns, system: str | None, encoding: str) -> Iterator[Row]:
    for file, path in enumerate(paths):
        for line, row in columns.rows(path, encoding):
            try:
                conversation = with_system(columns.conversation(row), system)
                if not any(message["role"] == "assistant" for message in conversation["messages"][1:]):
                    raise InputError("the conversation has no answer of the assistant to learn from.")
            except InputError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
            yield file, line, conversation


def with_system(conversation: Conversation, system: str | None) -> Conversation:
    """A conversation's own system message wins."""
    messages = conversation["messages"]
    if system and not (messages and messages[0]["role"] == "system"):
        messages.insert(0, {"role": "system", "content": system})
    return conversation


class Turn(NamedTuple):
    """An answer, or for `predict` the place of one."""

    ids: Ids
    """The prompt and then the answer."""
    start: int
    message: int


@dataclass
class Example:
    number: int
    conversation: Conversation
    turns: list[Turn]
    sequences: list[tuple[Ids, NDArray[np.bool_]]]
    """Each with the tokens that have a loss. `predict` has none."""


class Tokenized:
    """A corpus under one template. It raises `TemplateError` if that cannot write all of it."""

    def __init__(self, corpus: Conversations, key: Any, format: Callable[[], Format], limit: int) -> None:
        def build(folder: Path) -> None:
            for rows in tracked(range(len(corpus)), "Tokenising", len(corpus), corpus.chunk_size):
                ids, turns, sizes = zip(
                    *(_tokenize(corpus, row, format(), limit) for row in rows), strict=True
                )
                append_rows(folder / "ids", ids, np.int32)
                append_rows(folder / "turns", turns, np.int32)
                append(folder / "sizes", np.array(sizes, np.int32))

        folder = cached("chat-tokens-1", [corpus.folder.name, key, limit], build)
        self.corpus = corpus
        self.ids, self._turns = Ragged(folder / "ids", np.int32), Ragged(folder / "turns", np.int32)
        self.lengths, cuts = mapped(folder / "sizes", np.int32).reshape(-1, 2).T
        self.is_cut: NDArray[np.bool_] = cuts > 0

    def used_tokens(self) -> set[int]:
        ids, used = self.ids.values, set()
        for start in range(0, len(ids), 1 << 22):
            used.update(np.unique(ids[start : start + (1 << 22)]).tolist())
        return used

    def example(self, row: int) -> Example:
        ids, turns = self.ids[row], []
        trained, ends = np.zeros(len(ids), bool), {}
        for offset, start, end, message in self._turns[row].reshape(-1, 4).tolist():
            turns.append(Turn(ids[offset : offset + end], start, message))
            trained[offset + start : offset + end], ends[offset] = True, offset + end
        sequences = [(ids[offset:end], trained[offset:end]) for offset, end in ends.items()]
        return Example(row, self.corpus.conversation(row), turns, sequences)


def _tokenize(corpus: Conversations, row: int, format: Format, limit: int) -> tuple[list[int], ...]:
    """Its sequences end to end; four numbers for each answer; its longest length, and whether it is cut."""
    try:
        sequences, is_cut = format.sequences(corpus.conversation(row), limit)
    except TemplateError as error:
        raise TemplateError(f"{error} ({corpus.place(row)})") from None
    ids: list[int] = []
    turns: list[int] = []
    for sequence in sequences:
        for answer in sequence.answers:
            turns += len(ids), *answer
        ids += sequence.content
    return ids, turns, [max((len(sequence.content) for sequence in sequences), default=0), is_cut]

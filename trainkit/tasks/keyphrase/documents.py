"""Documents, read once from tables into the memory-mapped cache."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, override

import numpy as np
import regex

from trainkit.data.corpus import Corpus, text_hash
from trainkit.data.paths import Files, find_files
from trainkit.data.ragged import Ragged, append, append_rows, append_texts, mapped
from trainkit.data.tables import Cell, Column, as_text, read_table
from trainkit.files import digest
from trainkit.tasks.keyphrase.terms import word_keys
from trainkit.tasks.keyphrase.words import Tokenizer, Words, words

TITLE_END, PHRASE_END = "<title>", "<phrase>"
SEPARATORS = {"kp20k": (r"[;|·\n]", ","), "unicode": (r"[;|·\n；؛]", "[,，、،]")}  # noqa: RUF001
"""What separates the keywords in a cell, and what does so in a cell with none of that."""


class Document(NamedTuple):
    id: str
    title: str
    abstract: str
    phrases: list[str]
    tokenizer: Tokenizer = "kp20k"

    def words(self, text: str) -> Words:
        return words(text, self.tokenizer)

    def source(self) -> Words:
        return (*self.words(self.title.rstrip(". ")), TITLE_END, *self.words(self.abstract))

    def answers(self) -> list[Words]:
        return list(map(self.words, self.phrases))

    def phrase_list(self) -> Words:
        return tuple(word for phrase in self.answers() for word in (*phrase, PHRASE_END))

    def fingerprint(self) -> np.uint64:
        """The same for copies that differ in capitals, spacing, punctuation or phrases."""
        text = f"{self.title}{self.abstract}".lower()
        # Only to `regex` are vowel signs part of a word.
        letters = re.sub(r"\W+", "", text) if self.tokenizer == "kp20k" else regex.sub(r"\W+", "", text)
        return np.uint64(text_hash(letters))


@dataclass(frozen=True)
class Layout:
    """Where a table has the parts of a document."""

    title: Column | None = "title"
    abstract: Column = "abstract"
    keywords: Column | None = "keywords"
    id: Column = "id"
    separator: str | None = None
    encoding: str = "utf-8"
    tokenizer: Tokenizer = "kp20k"

    def read(self, path: Path, blanks: bool = False) -> Iterator[Document]:
        named = {"abstract": self.abstract, "title": self.title, "keywords": self.keywords, "id": self.id}
        columns = {f"data.{key}": column for key, column in named.items() if column is not None}
        optional = ["data.id"] if self.id == "id" else []
        for line, cells in read_table(
            path, columns, optional=optional, encoding=self.encoding, blanks=blanks
        ):
            row = dict(zip(columns, cells, strict=True))
            name, title, abstract = (_text(row.get(f"data.{key}", "")) for key in ("id", "title", "abstract"))
            phrases = [_text(phrase).strip() for phrase in self._split(row.get("data.keywords", []))]
            phrases = [phrase for phrase in phrases if words(phrase, self.tokenizer)]
            yield Document(name or f"{path.name}:{line}", title, abstract, phrases, self.tokenizer)

    def _split(self, cell: Cell) -> list[str]:
        if isinstance(cell, list):
            return cell
        if self.separator:
            return cell.split(self.separator)
        if cell.startswith(("[]", "['", '["')):  # pandas writes a list to CSV like this.
            with suppress(SyntaxError, ValueError):
                return list(map(str, ast.literal_eval(cell)))
        marks, commas = SEPARATORS[self.tokenizer]
        parts = re.split(marks, cell)
        return parts if len(parts) > 1 else re.split(commas, cell)


def _text(cell: Cell) -> str:
    return as_text(cell).encode(errors="replace").decode()  # JSON can hold half of a surrogate pair.


class StoredDocuments:
    def __init__(self, path: Path) -> None:
        self._rows = Ragged(path)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> Document:
        return Document(*json.loads(self._rows.text(row)))


class DocumentCorpus(Corpus[Document]):
    kind = "documents-3"

    def __init__(self, files: Files, layout: Layout) -> None:
        paths = find_files(files)
        key = asdict(layout), [(path.name, digest(path)) for path in paths]  # Ids can hold a file's name.
        super().__init__(paths, key, (document for path in paths for document in layout.read(path)))
        self.documents = StoredDocuments(self.folder / "documents")
        self.sources = Ragged(self.folder / "sources", np.uint32)
        """The key of each word of each source."""
        self.phrases = Ragged(self.folder / "phrases", np.uint32)
        """The same for each list of phrases."""
        self.longest_phrases = mapped(self.folder / "longest", np.int32)

    @override
    def store(self, folder: Path, rows: list[Document]) -> list[int]:
        append_texts(folder / "documents", map(json.dumps, rows))
        append_rows(folder / "sources", [word_keys(document.source()) for document in rows], np.uint32)
        append_rows(folder / "phrases", [word_keys(document.phrase_list()) for document in rows], np.uint32)
        longest = [max(map(len, document.answers()), default=0) for document in rows]
        append(folder / "longest", np.array(longest, np.int32))
        return [int(document.fingerprint()) for document in rows]

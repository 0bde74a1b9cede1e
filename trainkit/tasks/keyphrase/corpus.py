"""Documents, read once from tables into the memory-mapped cache."""

import ast
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainkit.data.cache import cached, tracked
from trainkit.data.corpus import as_text
from trainkit.data.paths import Files, find_files
from trainkit.data.ragged import Ragged, RaggedWriter, append, mapped
from trainkit.data.tables import Cell, Column, read_table
from trainkit.errors import InputError
from trainkit.files import digest
from trainkit.tasks.keyphrase.terms import word_keys
from trainkit.tasks.keyphrase.text import Words, words

TITLE_END, PHRASE_END = "<title>", "<phrase>"


class Document(NamedTuple):
    id: str
    title: str
    abstract: str
    phrases: list[str]

    def source(self) -> Words:
        return (*words(self.title.rstrip(". ")), TITLE_END, *words(self.abstract))

    def phrase_list(self) -> Words:
        return tuple(word for phrase in self.phrases for word in (*words(phrase), PHRASE_END))

    def fingerprint(self) -> np.uint64:
        """The same for copies that differ in capitals, spacing, punctuation or phrases."""
        letters = re.sub(r"\W+", "", f"{self.title}{self.abstract}".lower())
        return np.frombuffer(hashlib.blake2b(letters.encode(), digest_size=8).digest(), np.uint64)[0]


@dataclass(frozen=True)
class Layout:
    """Where a table has the parts of a document."""

    title: Column | None = "title"
    abstract: Column = "abstract"
    keywords: Column | None = "keywords"
    id: Column = "id"
    separator: str | None = None
    encoding: str = "utf-8"

    def read(self, path: Path) -> Iterator[Document]:
        named = {"abstract": self.abstract, "title": self.title, "keywords": self.keywords, "id": self.id}
        columns = {f"data.{key}": column for key, column in named.items() if column is not None}
        optional = ["data.id"] * (self.id == "id")
        for line, cells in read_table(path, columns, optional=optional, encoding=self.encoding):
            row = dict(zip(columns, cells, strict=True))
            name, title, abstract = (_text(row.get(f"data.{key}", "")) for key in ("id", "title", "abstract"))
            phrases = [_text(phrase).strip() for phrase in self._split(row.get("data.keywords", []))]
            yield Document(name or f"{path.name}:{line}", title, abstract, list(filter(words, phrases)))

    def _split(self, cell: Cell) -> list[str]:
        if isinstance(cell, list):
            return cell
        if self.separator:
            return cell.split(self.separator)
        if cell.startswith(("[]", "['", '["')):  # pandas writes a list to CSV like this.
            with suppress(SyntaxError, ValueError):
                return list(map(str, ast.literal_eval(cell)))
        parts = re.split(r"[;|·\n]", cell)
        return parts if len(parts) > 1 else cell.split(",")


def _text(cell: Cell) -> str:
    return as_text(cell).encode(errors="replace").decode()  # JSON can hold half of a surrogate pair.


class Shelf(Ragged):
    """Documents by their row."""

    def document(self, row: int) -> Document:
        return Document(*json.loads(self.text(row)))


class Corpus:
    def __init__(self, files: Files, layout: Layout) -> None:
        paths = find_files(files)
        key = asdict(layout), [(path.name, digest(path)) for path in paths]
        self.folder = cached("documents-1", key, lambda folder: _store(paths, layout, folder))
        self.shelf = Shelf(self.folder / "documents")
        self.sources = Ragged(self.folder / "sources", np.uint32)
        """The key of each word of each source."""
        self.phrases = Ragged(self.folder / "phrases", np.uint32)
        """The same for each list of phrases."""
        self.fingerprints = mapped(self.folder / "fingerprints", np.uint64)
        self.longest_phrases = mapped(self.folder / "longest", np.int32)

    def __len__(self) -> int:
        return len(self.fingerprints)


def _store(paths: list[Path], layout: Layout, folder: Path) -> None:
    shelf = RaggedWriter(folder / "documents")
    sources, phrases = (RaggedWriter(folder / name, np.uint32) for name in ("sources", "phrases"))
    for documents in tracked((document for path in paths for document in layout.read(path)), "Reading"):
        shelf.add_texts([json.dumps(document) for document in documents])
        sources.add([word_keys(document.source()) for document in documents])
        phrases.add([word_keys(document.phrase_list()) for document in documents])
        append(folder / "fingerprints", np.array([document.fingerprint() for document in documents]))
        longest = [max(map(len, map(words, document.phrases)), default=0) for document in documents]
        append(folder / "longest", np.array(longest, np.int32))
    if not sources.size:
        raise InputError(f"{paths[0]} is empty: it has no rows of data.")

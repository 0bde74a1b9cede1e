"""The short way to a data set of one's own: say what a row of a table is as an example."""

import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, override

from pydantic import PositiveInt

from trainkit.data.base import Examples, LazyExamples, SplitName
from trainkit.data.corpus import Corpus, content_key, text_hash
from trainkit.data.paths import Files, Sets, find_files
from trainkit.data.ragged import Ragged, append_texts
from trainkit.data.splits import FileData, Mask, Selection, lowest
from trainkit.data.tables import Column, read_rows
from trainkit.data.text import read_lines
from trainkit.errors import InputError

type Row = dict[str, Any]
"""Cells as text, under their headers in lower case."""


class TableCorpus(Corpus[Row]):
    kind = "rows-1"

    def __init__(self, files: Files, inputs: Sequence[str], targets: Sequence[str], encoding: str) -> None:
        paths, self.inputs = find_files(files), [name.lower() for name in inputs]
        rows = (row for path in paths for row in read_rows(path, [*inputs, *targets], encoding))
        super().__init__(paths, [content_key(paths), self.inputs, list(targets), encoding], rows)
        self._rows = Ragged(self.folder / "rows")

    @override
    def store(self, folder: Path, rows: list[Row]) -> list[int]:
        append_texts(folder / "rows", map(json.dumps, rows))
        texts = (json.dumps([row[name] for name in self.inputs] or row) for row in rows)
        # The upper half decides what is held out. Alone, it would find overlap by chance in a large table.
        return [zlib.crc32(text.encode()) << 32 | text_hash(text) >> 32 for text in texts]

    def row(self, number: int) -> Row:
        return json.loads(self._rows.text(number))


class TableData(FileData[TableCorpus]):
    """Tables of any size, in any format that trainkit reads. A subclass supplies `example`."""

    inputs: ClassVar[Sequence[str]] = ()
    """The columns that a prediction needs. If there is only one, `predict` takes plain lines too."""
    targets: ClassVar[Sequence[str]] = ()
    """The columns that only training and evaluation need."""

    def __init__(
        self,
        train: Files,
        valid: Files | Sets | None = None,
        test: Files | Sets | None = None,
        encoding: str = "utf-8",
        batch_size: PositiveInt = 32,
        **settings: Any,
    ) -> None:
        super().__init__(train, valid, test, encoding, batch_size, **settings)
        if type(self).example is TableData.example:
            raise InputError(f"{type(self).__name__} needs a method `example(self, row)`.")

    def example(self, row: Row) -> Any:
        """One example. A row given to `predict` may lack the `targets` columns."""
        raise NotImplementedError

    def rows(self, name: SplitName) -> Sequence[Row]:
        chosen = self.selection(name)
        return [] if chosen is None else LazyExamples(chosen.corpus.row, chosen.rows)

    @override
    def read_corpus(self, files: Files, is_sample: bool) -> TableCorpus:
        return TableCorpus(files, self.inputs, self.targets, self.encoding)

    @override
    def hold_out(self, corpus: TableCorpus, name: SplitName) -> Mask:
        hashes = corpus.hashes if name == "valid" else ~corpus.hashes
        return lowest(hashes >> 32, min(len(corpus) // 10, 5000))

    @override
    def make_examples(self, chosen: Selection[TableCorpus]) -> Examples:
        return LazyExamples(self.example, LazyExamples(chosen.corpus.row, chosen.rows))

    @override
    def input_columns(self) -> Sequence[Column]:
        return self.inputs

    @override
    def read_inputs(self, path: Path) -> Iterator[Row | str]:
        if self.holds_table(path):
            return read_rows(path, self.inputs, self.encoding, blanks=True)
        return read_lines(path, self.encoding)

    @override
    def encode(self, inputs: list[Row | str]) -> Examples:
        if len(self.inputs) != 1 and any(isinstance(item, str) for item in inputs):
            raise InputError("A plain line fills only one column. Give --input a table with a header.")
        rows = [{self.inputs[0].lower(): item} if isinstance(item, str) else item for item in inputs]
        return LazyExamples(self.example, rows)

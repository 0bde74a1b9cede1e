"""The short way to a data set of one's own: say what a row of a table is as an example."""

import json
import logging
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, override

from pydantic import PositiveInt

from trainkit.data.base import Data, Examples, SplitName
from trainkit.data.paths import Files, find_files
from trainkit.data.tables import is_table, read_rows
from trainkit.data.text import read_lines
from trainkit.errors import InputError

log = logging.getLogger(__name__)

type Row = dict[str, Any]
"""Cells as text, under their headers in lower case."""


class Rows:
    """Examples are made when they are asked for, so that making one may involve chance."""

    def __init__(self, rows: list[Row], data: TableData) -> None:
        self.rows, self.data = rows, data

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        return self.data.example(self.rows[index])


class TableData(Data):
    """Tables that fit in memory, in any format that trainkit reads. A subclass supplies `example`."""

    inputs: ClassVar[Sequence[str]] = ()
    """The columns that a prediction needs. If there is only one, `predict` takes plain lines too."""
    targets: ClassVar[Sequence[str]] = ()
    """The columns that only training and evaluation need."""

    def __init__(
        self,
        train: Files,
        valid: Files | None = None,
        test: Files | None = None,
        encoding: str = "utf-8",
        batch_size: PositiveInt = 32,
    ) -> None:
        super().__init__(batch_size)
        self.paths, self.encoding = {"train": train, "valid": valid, "test": test}, encoding
        if type(self).example is TableData.example:
            raise InputError(f"{type(self).__name__} needs a method `example(self, row)`.")

    def example(self, row: Row) -> Any:
        """One example. A row given to `predict` may lack the `targets` columns."""
        raise NotImplementedError

    def rows(self, name: SplitName) -> list[Row]:
        if name == "train" or (name == "valid" and not self.paths["valid"]):
            return self._divided[name == "valid"]
        return self._read(self.paths[name] or [])

    @override
    def split(self, name: SplitName) -> Examples | None:
        return Rows(rows, self) if (rows := self.rows(name)) else None

    @override
    def files(self) -> list[Path]:
        return [path for files in self.paths.values() for path in find_files(files or [])]

    @override
    def report(self) -> dict[str, str]:
        train, others = set(map(self._hash, self.rows("train"))), [*self.rows("valid"), *self.rows("test")]
        shared = sum(self._hash(row) in train for row in others)
        return {"overlap": f"{shared:,} of {len(others):,} valid and test inputs are in train"}

    @override
    def read_inputs(self, path: Path) -> Iterator[Row | str]:
        return (
            read_rows(path, self.inputs, self.encoding) if is_table(path) else read_lines(path, self.encoding)
        )

    @override
    def encode(self, inputs: list[Row | str]) -> Examples:
        if len(self.inputs) != 1 and any(isinstance(item, str) for item in inputs):
            raise InputError("A plain line fills only one column. Give --input a table with a header.")
        return Rows(
            [{self.inputs[0].lower(): item} if isinstance(item, str) else item for item in inputs], self
        )

    def _read(self, files: Files) -> list[Row]:
        columns = [*self.inputs, *self.targets]
        return [row for path in find_files(files) for row in read_rows(path, columns, self.encoding)]

    def _hash(self, row: Row) -> int:
        return zlib.crc32(json.dumps([row[name.lower()] for name in self.inputs] or row).encode())

    @cached_property
    def _divided(self) -> tuple[list[Row], list[Row]]:
        """Without data.valid, a tenth is held out, by a hash so that equal inputs stay together."""
        rows = self._read(self.paths["train"] or [])
        if self.paths["valid"]:
            return rows, []
        hashes = list(map(self._hash, rows))
        last = sorted(hashes)[min(len(rows) // 10, 5000)]
        train, valid = (
            [row for row, h in zip(rows, hashes, strict=True) if (h <= last) == held] for held in (0, 1)
        )
        if not train:
            raise InputError("data.train has too few different inputs to hold some out. Give data.valid.")
        log.info(f"No data.valid was given, so {len(valid):,} rows are held out from training.")
        return train, valid

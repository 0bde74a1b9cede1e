"""Inputs with their label cells as written, in the memory-mapped cache."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, override

import numpy as np

from trainkit.data.cells import as_cell
from trainkit.data.corpus import Corpus
from trainkit.data.ragged import Ragged, append, append_texts, mapped
from trainkit.data.tables import Column, as_text, read_rows, read_table
from trainkit.errors import InputError
from trainkit.tasks.classify.spelling import Written, is_mark, ticked, written

type Row = tuple[list[str], Written]
"""The inputs, which are texts or one image's path, and the label."""


@dataclass(frozen=True)
class Columns:
    key: str
    """The one that names the inputs, such as `data.text`."""
    inputs: Sequence[Column]
    labels: Sequence[Column]
    encoding: str = "utf-8"

    def rows(self, path: Path, raw: bool = False) -> Iterator[tuple[list[Any], Written]]:
        """With `raw`, a lone input is as the file has it, which may be bytes."""
        names, count = list(map(str, self.labels)), len(self.inputs)
        columns = _keyed(self.key, self.inputs) | _keyed("data.label", self.labels)
        rows = read_table(path, columns, raw=[self.key] if raw else [], encoding=self.encoding)
        try:
            for line, cells in rows:
                if len(names) == 1:
                    label = written(cells[count])
                else:
                    label = ticked(names, cells[count:], f"{path}, line {line}")
                yield cells[:count] if raw else list(map(as_text, cells[:count])), label
        except InputError as error:
            raise InputError(f"{error}{self._advice(path) if 'no column' in str(error) else ''}") from None

    def unlabelled(self, path: Path, raw: bool = False) -> Iterator[list[Any]]:
        """The inputs of every row, blank or not."""
        columns = _keyed(self.key, self.inputs)
        rows = read_table(path, columns, raw=columns if raw else [], encoding=self.encoding, blanks=True)
        return (cells if raw else list(map(as_text, cells)) for _, cells in rows)

    def cells(self, row: Mapping[Any, Any] | Sequence[Any]) -> list[str]:
        """The inputs of a row that was given in Python."""
        if isinstance(row, Mapping):
            named = {str(key).lower(): value for key, value in row.items()}
            if missing := [column for column in self.inputs if str(column).lower() not in named]:
                raise InputError(f"An input has no {missing[0]!r}, which {self.key} names.")
            row = [named[str(column).lower()] for column in self.inputs]
        return [as_text(as_cell(value, verbatim=False)) for value in row]

    def _advice(self, path: Path) -> str:
        rows = list(islice(read_rows(path, encoding=self.encoding), 200))
        header = list(rows[0]) if rows else []
        flags = [name for name in header if all(is_mark(row.get(name, "")) for row in rows)]
        if flags[1:] and all(str(column).lower() in header for column in self.inputs):
            return f" If each 0/1 column is a label, set data.label=[{','.join(flags)}]."
        return ""


def _keyed(key: str, columns: Sequence[Column]) -> dict[str, Column]:
    if len(columns) == 1:
        return {key: columns[0]}
    return {f"{key}[{place}]": column for place, column in enumerate(columns)}


class LabelledCorpus(Corpus[Row]):
    """Each different label cell is stored once, and `codes` says which one a row has."""

    def __init__(
        self, paths: Sequence[Path], key: Any, rows: Iterable[Row], total: int | None = None
    ) -> None:
        self._seen: dict[Written, int] = {}
        super().__init__(paths, key, rows, total)
        self._seen.clear()
        self._inputs = Ragged(self.folder / "inputs")
        self.codes = mapped(self.folder / "codes", np.int32)

    @override
    def store(self, folder: Path, rows: list[Row]) -> Sequence[int]:
        new = [cell for cell in dict.fromkeys(cell for _, cell in rows) if cell not in self._seen]
        self._seen.update({cell: code for code, cell in enumerate(new, len(self._seen))})
        append_texts(folder / "cells", map(json.dumps, new))
        append(folder / "codes", np.array([self._seen[cell] for _, cell in rows], np.int32))
        append_texts(folder / "inputs", (json.dumps(inputs, ensure_ascii=False) for inputs, _ in rows))
        return self.store_inputs(folder, rows)

    def store_inputs(self, folder: Path, rows: list[Row]) -> Sequence[int]:
        """Append what is made of the inputs, and return their hashes."""
        raise NotImplementedError

    def inputs(self, row: int) -> list[str]:
        return json.loads(self._inputs.text(row))

    @cached_property
    def cells(self) -> list[Written]:
        cells = map(json.loads, Ragged(self.folder / "cells").texts())
        return [cell if isinstance(cell, str) else tuple(cell) for cell in cells]

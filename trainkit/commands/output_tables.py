"""Predictions as a table: each input's own columns, and then those of its record."""

import json
import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TextIO

lazy import pyarrow
lazy from pyarrow import parquet

from trainkit.commands.outputs import as_json
from trainkit.data.cache import chunks
from trainkit.errors import plural
from trainkit.spreadsheet import write_rows
from trainkit.task import Record

log = logging.getLogger(__name__)

SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
TABLES = (*SEPARATORS, ".parquet")
GROUP = 8192  # rows in memory at once

type Row = dict[str, Any]


@dataclass
class Table:
    """Rows wait on disk, since the last of them may still add a column."""

    spool: IO[str]
    kept: dict[str, None] = field(default_factory=dict)
    added: dict[str, None] = field(default_factory=dict)

    @classmethod
    @contextmanager
    def of(cls, pairs: Iterable[tuple[Row, Record]]) -> Iterator[Table]:
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="\n") as spool:
            table = cls(spool)
            for row, record in pairs:
                # A task may repeat its input in the record, which the row has already.
                answer = {key: value for key, value in record.items() if key != "input" or not row}
                table.kept |= dict.fromkeys(row)
                table.added |= dict.fromkeys(answer)
                spool.write(as_json([row, answer]) + "\n")
            table.added.setdefault("output")
            yield table

    def header(self) -> list[str]:
        """The input's columns keep their names, even if one is called `output`."""
        names = list(self.kept)
        for name in self.added:
            while name.lower() in map(str.lower, names):
                name = f"predicted_{name}"
            names.append(name)
        return names

    def rows(self) -> Iterator[list[Any]]:
        self.spool.seek(0)
        for row, answer in map(json.loads, self.spool):
            yield [*map(row.get, self.kept), *map(answer.get, self.added)]


def write_delimited(table: Table, file: TextIO, separator: str) -> None:
    rows = (map(_as_text, row) for row in table.rows())
    if guarded := write_rows(file, chain([table.header()], rows), separator):
        log.warning(
            f"An apostrophe was put before {plural(guarded, 'cell')} that a spreadsheet would run as a "
            "formula. A .jsonl or .parquet --output holds the exact text."
        )


def write_parquet(table: Table, file: IO[bytes], source: Path | None) -> None:
    """The kept columns of a Parquet `source` are copied from it, with their types."""
    header, types, rows = table.header(), _types(table), table.rows()

    def arrays(some: list[list[Any]], first: int) -> list[Any]:
        return [_array([row[place] for row in some], types[place]) for place in range(first, len(header))]

    fields = [
        (name, pyarrow.string() if kind is None else kind) for name, kind in zip(header, types, strict=True)
    ]
    if source and source.suffix.lower() == ".parquet" and table.kept:
        original, first = parquet.ParquetFile(source), len(table.kept)
        fields = [*original.schema_arrow, *fields[first:]]
        groups = (
            [*batch.columns, *arrays(list(islice(rows, len(batch))), first)]
            for batch in original.iter_batches(GROUP)
        )
    else:
        groups = (arrays(some, 0) for some in chunks(rows, GROUP))
    with parquet.ParquetWriter(file, pyarrow.schema(fields)) as writer:
        for group in groups:
            writer.write_batch(pyarrow.record_batch(group, schema=writer.schema))


def _types(table: Table) -> list[Any]:
    """Each column's type in Arrow, or None where its values share none and are written as JSON."""
    types = [pyarrow.null()] * len(table.header())
    for some in chunks(table.rows(), GROUP):
        columns = zip(*some, strict=True)
        types = [_widened(kind, values) for kind, values in zip(types, columns, strict=True)]
    return [None if "struct<>" in str(kind) else kind for kind in types]  # which Parquet cannot hold


def _widened(kind: Any, values: tuple[Any, ...]) -> Any:
    if kind is None:
        return None
    try:
        schemas = [pyarrow.schema({"column": each}) for each in (kind, pyarrow.array(values).type)]
        return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except pyarrow.ArrowException, OverflowError:
        return None


def _array(values: list[Any], kind: Any) -> Any:
    if kind is None:
        return pyarrow.array(map(_as_text, values), pyarrow.string())
    return pyarrow.array(values, kind)


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else as_json(value)

"""The one reader of tables: CSV, TSV, JSON, JSON Lines and Parquet, gzipped or not.

Cells are text, exactly as written but for surrounding space: `007`, `1.10` and `null` are never
interpreted. A list in JSON or Parquet is a list of texts, and an absent value is the empty text.
"""

import gzip
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

lazy import pyarrow
lazy from pyarrow import parquet

from trainkit.data.delimited import read_delimited
from trainkit.data.text import open_text, read_lines
from trainkit.errors import InputError

type Cell = str | list[str]
type Column = int | str
"""A position in a file without a header, or a header's name in any letter case."""

MAX_JSON = 256_000_000  # characters; an array has to be parsed whole
DELIMITED = (".csv", ".tsv", ".tab")
JSON = (".json", ".jsonl", ".ndjson")
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def as_text(cell: Cell) -> str:
    """A list, such as the turns of a dialogue, is read as one text."""
    return cell if isinstance(cell, str) else " ".join(cell)


def table_format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table(path: Path) -> bool:
    """Whether the name says so. `read_table` takes any other file as delimited text."""
    return table_format(path) in (*DELIMITED, *JSON, ".parquet")


def read_table(
    path: Path, columns: Mapping[str, Column], *, optional: Collection[str] = (), encoding: str = "utf-8"
) -> Iterator[tuple[int, list[Any]]]:
    """Stream `(line number, cells)` for each row that is not blank.

    `columns` maps the key that chose a column (`data.source`), which messages name, to that column.
    Cells come in that order. The columns of `optional` keys may be missing, and then read as empty.
    """
    required = [column for key, column in columns.items() if key not in optional]
    known: list[str] | None = None
    positions: list[int | None] = []
    for number, header, cells in _read(path, required, encoding):
        if header != known:  # JSON objects need not all have the same keys.
            known = header
            positions = [
                _position(column, header, key, key in optional, f"{path}, line {number}")
                for key, column in columns.items()
            ]
        if cells:
            yield number, ["" if position is None else cells[position] for position in positions]


def read_rows(path: Path, required: Sequence[str] = (), encoding: str = "utf-8") -> Iterator[dict[str, Any]]:
    """Stream whole rows, keyed by their headers in lower case."""
    for number, header, cells in _read(path, required, encoding):
        for column in required:
            _position(column, header, None, False, f"{path}, line {number}")
        if cells:
            yield {_fold(name): cell for name, cell in zip(header, cells, strict=True)}


def read_records(
    path: Path, required: Sequence[str] = (), encoding: str = "utf-8"
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Stream `(line number, row)` with values as the file has them: nested, numbers, bytes or None.

    Rows are keyed by their headers in lower case. Keys inside a value stay as written.
    """
    for number, header, cells in _read(path, required, encoding, raw=True):
        for column in required:
            _position(column, header, None, False, f"{path}, line {number}")
        if cells:
            yield number, {_fold(name): cell for name, cell in zip(header, cells, strict=True)}


def _fold(name: Column) -> str:
    return str(name).strip().lower()


def _position(column: Column, header: list[str], key: str | None, optional: bool, where: str) -> int | None:
    if isinstance(column, int):
        matches = [column] if 0 <= column < len(header) else []
    else:
        matches = [i for i, name in enumerate(header) if name == column]
        matches = matches or [i for i, name in enumerate(header) if _fold(name) == _fold(column)]
    if len(matches) > 1:
        raise InputError(f"{where}: {len(matches)} columns are named {column!r}. Rename all but one.")
    if matches or optional:
        return matches[0] if matches else None
    found = ", ".join(repr(name[:40]) for name in header[:20])
    advice = f" Set {key} to one of them, or to a position (0, 1) if there is no header." if key else ""
    raise InputError(f"{where}: no column {column!r}. The columns found are {found}.{advice}")


type Entry = tuple[int, list[str], Sequence[Cell]]  # line number, header, cells (none on a header's own line)


def _read(path: Path, required: Sequence[Column], encoding: str, raw: bool = False) -> Iterator[Entry]:
    kind = table_format(path)
    if kind in JSON:
        entries = _json(path, encoding, raw)
    elif kind == ".parquet":
        entries = _parquet(path, raw)
    else:
        entries = _delimited(path, required, encoding)
    empty = True
    for entry in entries:
        empty = empty and not entry[2]
        yield entry
    if empty:
        raise InputError(f"{path} is empty: it has no rows of data.")


def _delimited(path: Path, required: Sequence[Column], encoding: str) -> Iterator[Entry]:
    wanted = {_fold(name) for name in required if isinstance(name, str)}
    is_header = (lambda cells: wanted <= set(map(_fold, cells))) if wanted else None
    headless = bool(required) and not wanted
    # If only the first column is wanted, nothing shows whether a comma in a TSV file is a separator.
    separators = "\t" if list(required) == [0] else "\t,;|"
    if table_format(path) == ".csv":
        separators = ",\t;|"
    rows = read_delimited(path, separators, encoding, is_header)
    number, header = next(rows, (0, []))
    if any("\0" in cell for cell in header):
        raise InputError(f"{path} holds NUL bytes. If it is UTF-16 text, set data.encoding=utf-16-le.")
    if header:
        yield number, header, header if headless else []
    width = len(header)
    least = max((i + 1 for i, name in enumerate(header) if name), default=0)  # ignoring trailing separators
    for number, cells in rows:
        if len(cells) != width:
            if len(cells) < least or any(cells[width:]):
                raise InputError(
                    f"{path}, line {number}: {len(cells)} cells, where the first row has {width}. "
                    "Look for a stray separator or line break, or a line that is not data."
                )
            cells = (cells + [""] * width)[:width]
        yield number, header, cells


def _json(path: Path, encoding: str, raw: bool) -> Iterator[Entry]:
    with open_text(path, encoding) as file:
        start = file.read(4096)
        is_array = table_format(path) == ".json" and start.lstrip().startswith("[")
        text = start + file.read(MAX_JSON) if is_array else ""
    if len(text) > MAX_JSON:
        raise InputError(f"{path} is a JSON array of over {MAX_JSON:,} characters. Save it as JSON Lines.")
    if is_array:
        rows: Iterator[tuple[int, Any]] = enumerate(_decode(text, path, 1, raw), 1)
    else:
        lines = enumerate(read_lines(path, encoding), 1)
        rows = ((number, _decode(line, path, number, raw)) for number, line in lines if line.strip())
    for number, row in rows:
        if isinstance(row, list):
            row = {str(position): value for position, value in enumerate(row)}
        if not isinstance(row, dict):
            raise InputError(f"{path}, row {number}: expected an object, not {str(row)[:40]!r}.")
        if row:
            yield number, list(row), [value if raw else _cell(value) for value in row.values()]


def _decode(text: str, path: Path, first_line: int, raw: bool) -> Any:
    try:
        return json.loads(text) if raw else DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(
            f"{path}, line {line}: broken JSON ({error.msg} at column {error.colno}). "
            "Expected an array of objects, or one object a line."
        ) from None


def _parquet(path: Path, raw: bool) -> Iterator[Entry]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            table = parquet.ParquetFile(file)
            header = table.schema_arrow.names
            batches = (batch.columns for batch in table.iter_batches(8192))
            rows = chain.from_iterable(zip(*(c.to_pylist() for c in batch), strict=True) for batch in batches)
            for number, row in enumerate(rows, 1):
                yield number, header, [_present(value) if raw else _cell(value) for value in row]
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def _present(value: Any) -> Any:
    """Parquet gives every object in a column the same keys, and fills in those it lacked with nulls."""
    if isinstance(value, dict):
        return {key: _present(item) for key, item in value.items() if item is not None}
    return [_present(item) for item in value] if isinstance(value, list) else value


def _cell(value: Any) -> Cell:
    return [_text(item) for item in value] if isinstance(value, list) else _text(value)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)

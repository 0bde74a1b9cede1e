"""The one reader of tables: CSV, TSV, JSON, JSON Lines, Parquet and spreadsheets, compressed or not.

Cells are text, exactly as written but for surrounding space: `007`, `1.10` and `null` are never
interpreted. A list in JSON or Parquet is a list of texts, and an absent value is the empty text.

The functions share two options. With `blanks`, blank rows come too, so that outputs can be put beside
inputs. With `verbatim`, cells keep the space around them.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from trainkit.data.cells import Cell as Cell
from trainkit.data.cells import as_cell, as_value
from trainkit.data.delimited import HeaderTest
from trainkit.data.entries import STRUCTURED, TABLES, Entry, fold, read_entries
from trainkit.data.entries import Column as Column
from trainkit.data.text import inner_suffix, read_lines
from trainkit.errors import InputError


def as_text(cell: Cell) -> str:
    """A list, such as the turns of a dialogue, is read as one text."""
    return cell if isinstance(cell, str) else " ".join(cell)


def table_format(path: Path) -> str:
    return inner_suffix(path)


def is_table(path: Path) -> bool:
    """Whether the name says so. `read_table` takes any other file as delimited text."""
    return table_format(path) in TABLES


def starts_with_header(path: Path, columns: Sequence[Column], encoding: str = "utf-8") -> bool:
    """Whether a text file is a table with these columns, and not plain lines."""
    wanted = {fold(name) for name in columns if isinstance(name, str)}
    if not wanted or not path.is_file():
        return False
    lines = list(islice(filter(str.strip, read_lines(path, encoding)), 2))
    return any(
        wanted <= {fold(name.strip(' "')) for name in lines[0].split(separator)}
        for separator in "\t,;|"
        if lines and all(separator in line for line in lines)
    )


def read_table(
    path: Path,
    columns: Mapping[str, Column],
    *,
    optional: Collection[str] = (),
    raw: Collection[str] = (),
    encoding: str = "utf-8",
    blanks: bool = False,
    verbatim: bool = False,
) -> Iterator[tuple[int, list[Any]]]:
    """Stream `(line number, cells)` for each row.

    `columns` maps the key that chose a column (`data.source`), which messages name, to that column.
    Cells come in that order. The columns of `optional` keys may be missing, and then read as empty.
    Those of `raw` keys come as the file has them: nested, numbers, bytes or None.
    """
    required = [column for key, column in columns.items() if key not in optional]
    structured = table_format(path) in STRUCTURED
    known: list[str] | None = None
    positions: list[int | None] = []
    for number, header, values in read_entries(path, required, encoding, blanks, verbatim):
        if header != known:  # JSON objects need not all have the same keys.
            known = header
            where = f"{path}, line {number}"
            positions = [_position(column, header, where) for column in columns.values()]
            absent = [key for key, place in zip(columns, positions, strict=True) if place is None]
            if keys := [key for key in absent if key not in optional]:
                raise _lacking(columns[keys[0]], header, where, keys)
        if values is None:
            continue
        cells = ["" if position is None else values[position] for position in positions]
        if structured:
            cells = [
                _convert(value, key in raw, verbatim, path, number, column)
                for value, (key, column) in zip(cells, columns.items(), strict=True)
            ]
        yield number, cells


def read_rows(
    path: Path, required: Sequence[Column] = (), encoding: str = "utf-8", *, blanks: bool = False
) -> Iterator[dict[str, Any]]:
    """Stream whole rows, keyed by their headers in lower case."""
    entries = read_entries(path, required, encoding, blanks, verbatim=False)
    for _, header, cells in _whole_rows(path, entries, required, raw=False, verbatim=False):
        yield dict(zip(map(fold, header), cells, strict=True))


def read_records(
    path: Path,
    required: Sequence[Column] = (),
    encoding: str = "utf-8",
    *,
    blanks: bool = False,
    verbatim: bool = False,
    is_header: HeaderTest | None = None,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Stream `(line number, row)` with values as the file has them: nested, numbers, bytes or None.

    Rows are keyed by their headers in lower case. Keys inside a value stay as written.
    """
    entries = read_entries(path, required, encoding, blanks, verbatim, is_header)
    for number, header, values in _whole_rows(path, entries, required, raw=True, verbatim=verbatim):
        yield number, dict(zip(map(fold, header), values, strict=True))


def read_as_written(
    path: Path, required: Sequence[Column], encoding: str, is_header: HeaderTest | None = None
) -> Iterator[dict[str, Cell]]:
    """Every row, blank or not, under its headers as written. A repeated name gets a number, as in `id.1`."""
    entries = read_entries(path, required, encoding, blanks=True, verbatim=True, is_header=is_header)
    for _, header, cells in _whole_rows(path, entries, required, raw=False, verbatim=True):
        row: dict[str, Cell] = {}
        for name, cell in zip(header, cells, strict=True):
            unique, copies = name, 0
            while unique in row:
                copies += 1
                unique = f"{name}.{copies}"
            row[unique] = cell
        yield row


def _whole_rows(
    path: Path, entries: Iterator[Entry], required: Sequence[Column], raw: bool, verbatim: bool
) -> Iterator[tuple[int, list[str], Sequence[Any]]]:
    structured = table_format(path) in STRUCTURED
    known: list[str] | None = None
    needed: list[int | None] = []
    for number, header, values in entries:
        if header != known:
            known = header
            where = f"{path}, line {number}"
            needed = [_position(column, header, where) for column in required]
            if None in needed:
                raise _lacking(required[needed.index(None)], header, where)
        if values is not None and structured:
            values = [
                _convert(value, raw, verbatim, path, number, header[place] if place in needed else None)
                for place, value in enumerate(values)
            ]
        if values is not None:
            yield number, header, values


def _convert(value: Any, raw: bool, verbatim: bool, path: Path, number: int, column: Column | None) -> Any:
    """Binary data is refused in a `column` that was asked for, and is an empty cell in any other."""
    try:
        return as_value(value) if raw else as_cell(value, verbatim)
    except UnicodeError:
        if column is None:
            return ""
        raise InputError(f"{path}, row {number}: column {column!r} holds bytes that are not text.") from None
    except RecursionError, ValueError:
        raise InputError(f"{path}, row {number}: a value is nested too deeply, or is too large.") from None


def _position(column: Column, header: list[str], where: str) -> int | None:
    if isinstance(column, int):
        matches = [column] if 0 <= column < len(header) else []
    else:
        matches = [i for i, name in enumerate(header) if name == column]
        matches = matches or [i for i, name in enumerate(header) if fold(name) == fold(column)]
    if len(matches) > 1:
        raise InputError(f"{where}: {len(matches)} columns are named {column!r}. Rename all but one.")
    return matches[0] if matches else None


def _lacking(column: Column, header: list[str], where: str, keys: Sequence[str] = ()) -> InputError:
    """It names all the keys that are wrong, so that one more try is enough."""
    found = ", ".join(repr(name[:40]) for name in header[:20])
    message = f"{where}: no column {column!r}. The columns found are {found}."
    if keys:
        message += f" Set {keys[0]} to one of them, or to a position (0, 1) if there is no header."
    if keys[1:]:
        message += f" Set {' and '.join(keys[1:])} too."
    return InputError(message)

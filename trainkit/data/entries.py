"""A table of any format as a stream of rows, each under its header."""

from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from trainkit.data.cells import as_meant
from trainkit.data.delimited import HEAD, HeaderTest, Row, read_delimited
from trainkit.data.json_rows import JSON, read_json
from trainkit.data.parquet_rows import read_parquet
from trainkit.data.spreadsheets import SPREADSHEETS, read_spreadsheet
from trainkit.data.text import inner_suffix
from trainkit.errors import InputError

type Column = int | str
"""A position in a file without a header, or a header's name in any letter case."""
type Entry = tuple[int, list[str], Sequence[Any] | None]
"""A line number, the header, and the row's values, or None on a header's own line."""

STRUCTURED = (*JSON, ".parquet", ".pq")
"""The formats whose values are not all text."""
TABLES = (".csv", ".tsv", ".tab", *STRUCTURED, *SPREADSHEETS)


def fold(name: Column) -> str:
    return str(name).strip().lower()


def read_entries(
    path: Path,
    required: Sequence[Column],
    encoding: str,
    blanks: bool,
    verbatim: bool,
    is_header: HeaderTest | None = None,
) -> Iterator[Entry]:
    """The header is the first row with the `required` names. If there are none, `is_header` may tell it."""
    kind, wanted = inner_suffix(path), {fold(name) for name in required if isinstance(name, str)}
    if kind in STRUCTURED:
        entries = _objects(path, required, encoding, blanks) if kind in JSON else _parquet(path)
        if dotted := [name for name in wanted if "." in name]:
            entries = (_with_nested(entry, dotted) for entry in entries)
    else:
        is_header = (lambda cells: wanted <= set(map(fold, cells))) if wanted else is_header
        if kind in SPREADSHEETS:
            rows = read_spreadsheet(path, is_header)
        else:
            rows = read_delimited(path, _separators(kind, required), encoding, is_header, verbatim)
        rows = _below_title(rows, is_header) if is_header else rows
        entries = _grid(rows, path, bool(required) and not wanted, blanks, verbatim)
    empty = True
    for entry in entries:
        empty = empty and entry[2] is None
        yield entry
    if empty:
        raise InputError(f"{path} is empty: it has no rows of data.")


def _separators(kind: str, required: Sequence[Column]) -> list[str]:
    if kind == ".csv":
        return [",", "\t", ";", "|", "::"]
    # If only the first column is wanted, nothing shows whether a comma in a TSV file is a separator.
    usual = ["\t"] if list(required) == [0] else ["\t", ",", ";", "|", "::"]
    return ["::", *usual] if kind == ".dat" else usual


def _below_title(rows: Iterator[Row], is_header: HeaderTest) -> Iterator[Row]:
    """If the header was not found, the message should list the table's columns, and not its title."""
    head = list(islice(rows, 1))
    if head and not is_header(head[0][1]):
        head += islice(rows, HEAD)
        table = list(dropwhile(lambda row: sum(map(bool, row[1])) < 2, head))
        if table and all(len(cells) > 1 or not any(cells) for _, cells in table):
            head = table
    return chain(head, rows)


def _grid(rows: Iterator[Row], path: Path, headless: bool, blanks: bool, verbatim: bool) -> Iterator[Entry]:
    """Rows of text under the first of them."""
    number, first = next((row for row in rows if any(map(str.strip, row[1]))), (0, []))
    if not first:
        return
    if any("\0" in cell for cell in first):
        raise InputError(f"{path} holds NUL bytes. If it is UTF-16 text, set data.encoding=utf-16-le.")
    names, width = [cell.strip() for cell in first], len(first)
    least = max(place for place, name in enumerate(names, 1) if name)  # ignoring trailing separators
    if headless:
        header = list(map(str, range(width)))
        yield number, header, [as_meant(cell, verbatim) for cell in first]
    else:
        verbatim &= names == first  # Space around the names shows that the columns are padded.
        header = names
        yield number, header, None

    repeated = set(names) if least > 1 and not headless else set()
    empty_lines: list[int] = []  # Those that end a file are no rows.
    for number, written in rows:
        cells = [cell.strip() for cell in written]
        if not any(cells) and (not blanks or len(cells) == 1):
            if blanks and width == 1:
                empty_lines.append(number)
            continue
        if cells[0] in repeated and sorted(cells) == sorted(names):  # Files were joined.
            header = cells
            continue
        if empty_lines:
            yield from ((line, header, [""]) for line in empty_lines)
            empty_lines.clear()
        if len(cells) != width and any(cells) and (len(cells) < least or any(cells[width:])):
            raise InputError(
                f"{path}, line {number}: {len(cells)} cells, where the first row has {width}. "
                "Look for a stray separator or line break, or a line that is not data."
            )
        if verbatim:
            cells = [as_meant(cell, verbatim) for cell in written]
        yield number, header, cells if len(cells) == width else (cells + [""] * width)[:width]


def _objects(path: Path, required: Sequence[Column], encoding: str, blanks: bool) -> Iterator[Entry]:
    names = [str(name) for name in required]
    if positions := [name for name in required if isinstance(name, int)]:
        names = list(map(str, range(max(positions) + 1)))
    wanted = {part for name in names for part in (fold(name), fold(name).partition(".")[0])}
    for number, row in read_json(path, encoding, wanted):
        if row or blanks:
            row = row or dict.fromkeys(names)
            yield number, list(row), list(row.values())


def _parquet(path: Path) -> Iterator[Entry]:
    return ((number, header, row) for number, (header, row) in enumerate(read_parquet(path), 1))


def _with_nested(entry: Entry, dotted: list[str]) -> Entry:
    """A name such as `translation.en` makes a column of a value inside another."""
    number, header, values = entry
    assert values is not None
    row = dict(zip(map(fold, header), values, strict=True))
    for name in sorted(set(dotted) - row.keys()):
        value: Any = row
        for key in name.split("."):
            inside = {fold(k): item for k, item in value.items()} if isinstance(value, dict) else {}
            if key not in inside:
                break
            value = inside[key]
        else:
            header, values = [*header, name], [*values, value]
    return number, header, values

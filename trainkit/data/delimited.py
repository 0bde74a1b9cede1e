"""CSV and TSV as people save them: any common separator, quoted or not, maybe under a title."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from trainkit.data.text import MAX_LINE, read_lines
from trainkit.errors import InputError

type Row = tuple[int, list[str]]  # line number, cells

HEAD = 20  # lines in which to look for the header
QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def read_delimited(
    path: Path, separators: str, encoding: str, is_header: Callable[[list[str]], bool] | None
) -> Iterator[Row]:
    """The rows that are not blank, from the first that satisfies `is_header`, or else from the top.

    `separators` are the characters that may separate cells, the likeliest first.
    """
    lines = enumerate(read_lines(path, encoding), 1)
    head = list(islice((line for line in lines if line[1].strip()), 1))
    head += islice(lines, HEAD - 1)
    if len(head) == 1 and head[0][1].count("\r") > 1:
        raise InputError(f"{path} ends its lines with CR alone. Save it with LF or CRLF line ends.")
    samples = {separator: _sample(head, separator, path) for separator in separators}

    # The header tells the separator. Without one, it is the first separator that cuts every line alike.
    headers = [
        (number, separator)
        for separator, rows in samples.items()
        for number, cells in rows
        if is_header and is_header(cells)
    ]
    regular = (separator for separator, rows in samples.items() if _is_regular(rows))
    start, separator = min(headers, key=lambda header: header[0], default=(0, next(regular, separators[0])))
    body = [line for line in head if line[0] >= start]
    # Most TSV has no quoting at all; a quoted header shows that this file does.
    quoting = separator != "\t" or bool(headers and body[0][1].startswith('"'))
    return _rows(chain(body, lines), separator, quoting, path)


def _sample(head: list[tuple[int, str]], separator: str, path: Path) -> list[Row]:
    rows: list[Row] = []
    for line in head:
        with suppress(InputError):  # The wrong separator, or a cell that goes on in the next line.
            rows += _rows([line], separator, True, path)
    return rows


def _is_regular(rows: list[Row]) -> bool:
    widths = {len(cells) for _, cells in rows}
    return len(widths) == 1 and widths != {1}


def _rows(numbered: Iterable[tuple[int, str]], separator: str, quoting: bool, path: Path) -> Iterator[Row]:
    lines = iter(numbered)
    for number, line in lines:
        if '"' not in line:
            cells = line.split(separator)
        elif quoting:
            try:
                cells = _parse_quoted(chain([line], (text for _, text in lines)), separator)
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {number}: a quote mark opens a cell but does not close it ({error}). "
                    "Quote the whole cell and double the marks inside it."
                ) from None
        else:
            cells = [_unescape(cell) for cell in line.split(separator)]
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield number, cells


def _parse_quoted(lines: Iterator[str], separator: str) -> list[str]:
    # The csv module ends a row at a lone CR, so a noncharacter stands in for it.
    masked = (line.replace("\r", "\uffff") + "\n" for line in lines)
    limit = csv.field_size_limit(MAX_LINE)
    try:
        cells = next(csv.reader(masked, delimiter=separator, strict=True, skipinitialspace=True))
    finally:
        csv.field_size_limit(limit)  # It is global, and belongs to the program that called trainkit.
    return [cell.replace("\uffff", "\r") for cell in cells]


def _unescape(cell: str) -> str:
    """Spreadsheets quote a TSV cell that holds quote marks, and double them. Other marks are text."""
    match = QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match and '""' in match[1] else cell

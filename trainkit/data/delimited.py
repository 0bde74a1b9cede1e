"""CSV and TSV as people save them: any common separator, quoted or not, maybe under a title."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, dropwhile, islice
from pathlib import Path

from trainkit.data.text import MAX_LINE, read_lines
from trainkit.errors import InputError

type Line = tuple[int, str]  # number, text
type Row = tuple[int, list[str]]  # line number, cells
type HeaderTest = Callable[[list[str]], int]
"""How much a row looks like the header. The first of the best is taken, and 0 never is."""

HEAD = 20  # lines in which to look for the header
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
OPENING_MARK = re.compile(r'(?:^|\t)"')
BARE_MARK = re.compile(r'(?:^|\t)[^"\t]+"')


def read_delimited(
    path: Path, separators: Sequence[str], encoding: str, is_header: HeaderTest | None, verbatim: bool
) -> Iterator[Row]:
    """The rows from the one that `is_header` prefers, or else from the first that is not blank.

    `separators` may separate cells, the likeliest first. Cells keep the space around them.
    """

    def numbered() -> Iterator[Line]:
        return enumerate(read_lines(path, encoding, headed=is_header is not None), 1)

    lines = numbered()
    head = list(islice((line for line in lines if line[1].strip()), 1))
    head += islice(lines, HEAD - 1)
    samples = {separator: _sample(head, separator, path) for separator in separators}

    # The header tells the separator. Without one, it is the first separator that cuts every line alike.
    headers = [
        (-likeness, number, separator)
        for separator, rows in samples.items()
        for number, cells in rows
        if is_header and (likeness := is_header(cells))
    ]
    regular = (separator for separator, rows in samples.items() if _is_regular(rows, bool(is_header)))
    _, start, separator = min(headers, key=lambda h: h[:2], default=(0, 0, next(regular, separators[0])))
    if not (body := [line for line in head if line[0] >= start]):
        return iter(())
    start, first = body[0]
    if separator == "::":
        return ((number, line.split(separator)) for number, line in chain(body, lines))
    if separator != "\t" or (headers and first.startswith('"')):
        spaced = not verbatim or f"{separator} " in first
        return _quoted_rows(chain(body, lines), separator, path, spaced)
    is_quoted = cache(lambda: _is_quoted_tsv(islice(numbered(), start - 1, None), path))
    return _tab_rows(chain(body, lines), path, is_quoted)


def _sample(head: list[Line], separator: str, path: Path) -> list[Row]:
    if separator == "::":
        return [(number, line.split(separator)) for number, line in head if line.strip()]
    rows: list[Row] = []
    for line in head:
        with suppress(InputError):  # The wrong separator, or a cell that goes on in the next line.
            rows += _quoted_rows([line], separator, path, spaced=True)
    return [(number, cells) for number, cells in rows if any(map(str.strip, cells))]


def _is_regular(rows: list[Row], may_have_title: bool) -> bool:
    widths = {len(cells) for _, cells in dropwhile(lambda row: may_have_title and len(row[1]) == 1, rows)}
    return len(widths) == 1 and widths != {1}


def _quoted_rows(numbered: Iterable[Line], separator: str, path: Path, spaced: bool) -> Iterator[Row]:
    lines = iter(numbered)
    for number, line in lines:
        if '"' not in line:
            yield number, line.split(separator)
            continue
        try:
            yield number, _parse(chain([line], (text for _, text in lines)), separator, spaced)
        except csv.Error as error:
            raise InputError(
                f"{path}, line {number}: a quote mark opens a cell but does not close it ({error}). "
                "Quote the whole cell and double the marks inside it."
            ) from None


def _parse(lines: Iterator[str], separator: str, spaced: bool = False) -> list[str]:
    """One row, from as many lines as it takes. If `spaced`, spaces may come before an opening mark."""
    # The csv module ends a row at a lone CR, so a noncharacter stands in for it.
    masked = (line.replace("\r", "\uffff") + "\n" for line in lines)
    limit = csv.field_size_limit(MAX_LINE)
    try:
        cells = next(csv.reader(masked, delimiter=separator, strict=True, skipinitialspace=spaced))
    finally:
        csv.field_size_limit(limit)  # It is global, and belongs to the program that called trainkit.
    return [cell.replace("\uffff", "\r") for cell in cells]


def _tab_rows(lines: Iterator[Line], path: Path, is_quoted: Callable[[], bool]) -> Iterator[Row]:
    for number, line in lines:
        if '"' not in line or not OPENING_MARK.search(line):
            yield number, line.split("\t")
        elif is_quoted():
            yield from _quoted_rows(chain([(number, line)], lines), "\t", path, spaced=False)
        else:
            yield number, [_unescape(cell) for cell in line.split("\t")]


def _unescape(cell: str) -> str:
    """Spreadsheets quote a TSV cell that holds quote marks, and double them. Other marks are text."""
    match = QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match and '""' in match[1] else cell


def _is_quoted_tsv(lines: Iterator[Line], path: Path) -> bool:
    """Most TSV has no quoting. A file has if all of it reads well that way, and some of it only that way."""
    width, needed, doubled, bare, spanning = 0, False, False, False, None
    for number, line in lines:
        if '"' not in line:
            width = width or line.count("\t") + 1
            continue
        try:
            cells = _parse(chain([line], (text for _, text in lines)), "\t")
        except csv.Error:
            return False
        width = width or len(cells)
        if len(cells) != width:
            return False
        first, *later = "\t".join(cells).split("\n")
        needed |= any(part.count("\t") + 1 != width for part in (first, *later))
        needed |= any(part.startswith("\t") for part in later)  # indentation, rather than an empty cell
        doubled |= '""' in line
        bare |= bool(BARE_MARK.search(line))
        if later:
            spanning = spanning or number
    if needed or not spanning or bare:
        return needed
    if not doubled:
        raise InputError(
            f"{path}, line {spanning}: its quote mark may be text, or may open a cell of several lines. "
            "Save the table as CSV or JSON Lines, which leave no doubt."
        )
    return True

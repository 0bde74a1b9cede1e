"""Reading a catalogue, and telling which of its columns describe an item."""

import logging
import re
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path

from trainkit.data.tables import Cell, Column, read_rows, table_format
from trainkit.errors import InputError
from trainkit.tasks.recommend.ids import respelled
from trainkit.tasks.recommend.reading import (
    RECBOLE,
    Layout,
    is_movielens,
    plain_name,
    read_columns,
    require_values,
)

log = logging.getLogger(__name__)

type Catalogue = dict[str, tuple[str, str]]
"""Each item's title and text."""

TITLES = ("title", "name", "description")
SAMPLED = 1000  # rows that the choice of columns is based on

INDEX = re.compile(r"|unnamed: ?\d+(\.\d+)?|index|level_\d+|__index_level_\d+__")  # as pandas names one
LINK = re.compile(r"\w+://\S+|www\.\S+|data:image/.+|.+\.(jpe?g|png|gif|webp|avif|bmp|svg|tiff?)", re.I)
NUMBER = re.compile(r"[\W\d]+")  # also a price or a date
CODE = re.compile(r"[\W\d]+|(?a:\S*\d\S*)")


def read_catalogue(paths: Sequence[Path], layout: Layout, known: list[str]) -> Catalogue:
    """Ids come back as `known` spells them."""
    ids: list[str] = []
    rows: list[tuple[str, str]] = []
    for path in paths:
        key, names, has_title = _columns(path, layout)
        columns = {"data.items_key": key} | {f"data.text[{i}]": name for i, name in enumerate(names)}
        # JSON objects need not all have the same keys.
        optional = list(columns)[1:] if layout.text is None else []
        for line, (item, *cells) in read_columns(path, columns, layout.encoding, optional):
            require_values([item], [line], f"data.items_key ({key})", path)
            parts = list(map(_text, cells))
            ids.append(item)
            rows.append((parts[0] if has_title else "", ". ".join(filter(None, parts))))
    catalogue: Catalogue = {}
    for item, row in zip(respelled(ids, known), rows, strict=True):
        catalogue.setdefault(item, row)
    if repeated := len(ids) - len(catalogue):
        log.warning(f"{repeated:,} rows of the catalogue repeat an id. The first row of each is used.")
    return catalogue


def _text(cell: Cell) -> str:
    return ", ".join(cell) if isinstance(cell, list) else cell.strip()


def _columns(path: Path, layout: Layout) -> tuple[Column, Sequence[Column], bool]:
    """The id's column, the text's columns, and whether the first of those is a title."""
    key = layout.item if layout.items_key is None else layout.items_key
    text = layout.text
    if is_movielens(path, "movies", layout.encoding):
        key = 0 if layout.items_key is None else key
        text = [1, 2] if text is None else text
    if text is not None:
        return key, text if isinstance(text, list) else [text], text != []
    if isinstance(key, int):
        raise InputError(
            f"{path} is read by position, so set data.items_key and data.text, as in 0 and [1,2]."
        )
    cells = {name: some for name, some in _sample(path, key, layout).items() if _describes(name, some)}
    names = sorted(cells, key=lambda name: [word not in name for word in TITLES])
    titles = [name for name in names if plain_name(name) in TITLES or not _mostly(NUMBER, cells[name])]
    if titles:
        title = min(titles, key=lambda name: _doubts(name, cells[name]))
        names.sort(key=lambda name: name != title)
    log.info(f"Item text in {path.name}: {', '.join(names) or 'none'}.")
    return key, names, bool(titles)


def _sample(path: Path, key: str, layout: Layout) -> dict[str, list[str]]:
    """The first cells of each column but the id's, without the empty ones."""
    required = [] if table_format(path) in RECBOLE else [key]
    try:
        rows = list(islice(read_rows(path, required, layout.encoding), SAMPLED))
    except InputError as error:
        raise InputError(f"{error} (data.items_key names the catalogue's id column.)") from None
    names = dict.fromkeys(name for row in rows for name in row)
    return {
        name: [_text(row[name]) for row in rows if row.get(name)]
        for name in names
        if plain_name(name) != plain_name(key)
    }


def _describes(name: str, cells: list[str]) -> bool:
    """Row numbers, links and pictures' paths say nothing about an item."""
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]
    counts_rows = numbers[:1] in ([0], [1]) and all(b == a + 1 for a, b in pairwise(numbers))
    is_index = bool(INDEX.fullmatch(name)) or (counts_rows and len(numbers) == len(cells))
    return not is_index and not _mostly(LINK, cells)


def _doubts(name: str, cells: list[str]) -> tuple[bool, ...]:
    """Reasons against taking a column for the title, the gravest first."""
    is_shared = 2 * len(set(cells)) <= len(cells)  # as a brand or a category is
    return not cells, plain_name(name) not in TITLES[:2], _mostly(CODE, cells), is_shared


def _mostly(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in cells) > len(cells)

"""Reading event logs and catalogues."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainkit.data.cache import tracked
from trainkit.data.tables import Column, read_rows, read_table, table_format
from trainkit.errors import InputError
from trainkit.tasks.recommend.log import Ids, Log, Role
from trainkit.tasks.recommend.times import TimeColumn

log = logging.getLogger(__name__)

RECBOLE = (".inter", ".item")  # tab-separated, with headers such as `user_id:token`
TITLES = ("title", "name", "description")


type Catalogue = dict[str, tuple[str, str]]
"""Each item's title and text."""


@dataclass(frozen=True)
class Layout:
    """Where a log and its catalogue keep what."""

    user: Column = "user_id"
    item: Column = "item_id"
    time: Column = "timestamp"
    time_format: str | None = None
    encoding: str = "utf-8"
    items_key: Column | None = None  # by default, as in the log
    text: list[Column] | Column | None = None  # by default, every column but the id


@dataclass(frozen=True)
class Source:
    name: str
    events: list[Path]
    items: list[Path]
    layout: Layout


class Numbering(dict[str, int]):
    """Gives the next number to each id that it has not met."""

    def __init__(self, known: Sequence[str]) -> None:
        super().__init__((name, number) for number, name in enumerate(known))

    def __missing__(self, key: str) -> int:
        self[key] = len(self)
        return len(self) - 1

    def of(self, ids: Sequence[str]) -> Ids:
        return np.fromiter(map(self.__getitem__, ids), np.int32, len(ids))


def read_log(paths: Sequence[Path], layout: Layout, role: Role, after: Log | None = None) -> Log:
    """All the events with one role; or `after` another log, with only each user's last in that role."""
    users, items = Numbering(after.users if after else []), Numbering(after.items if after else [])
    columns = {"data.user": layout.user, "data.item": layout.item, "data.time": layout.time}
    who, what, when = [], [], TimeColumn(layout.time_format)
    for path in paths:
        # Small chunks die young, which spares the garbage collector.
        for chunk in tracked(read_columns(path, columns, layout.encoding), "Reading events", size=256):
            lines, rows = zip(*chunk, strict=True)
            cells = list(zip(*rows, strict=True))
            for key, column in zip(columns, cells, strict=True):
                _require_values(column, lines, f"{key} ({columns[key]})", path)
            who.append(users.of(cells[0]))
            what.append(items.of(cells[1]))
            when.add(cells[2], lines, path)
    arrays = np.concatenate(who), np.concatenate(what), when.values()
    events = Log.of(list(users), list(items), *arrays, Role.CONTEXT if after else role)
    return after.followed_by(events, role) if after else events


def read_catalogue(paths: Sequence[Path], layout: Layout) -> Catalogue:
    key = layout.item if layout.items_key is None else layout.items_key
    catalogue: Catalogue = {}
    repeated = 0
    for path in paths:
        names = _text_columns(path, key, layout)
        columns = {"data.items_key": key} | {f"data.text[{i}]": name for i, name in enumerate(names)}
        # JSON objects need not all have the same keys.
        optional = list(columns)[1:] if layout.text is None else []
        for line, (item, *cells) in read_columns(path, columns, layout.encoding, optional):
            _require_values([item], [line], f"data.items_key ({key})", path)
            parts = [", ".join(cell) if isinstance(cell, list) else cell for cell in cells]
            repeated += item in catalogue
            catalogue.setdefault(item, (parts[0] if parts else "", ". ".join(filter(None, parts))))
    if repeated:
        log.warning(f"{repeated:,} rows of the catalogue repeat an id. The first row of each is used.")
    return catalogue


def read_columns(
    path: Path, columns: Mapping[str, Column], encoding: str, optional: Sequence[str] = ()
) -> Iterator[tuple[int, list[Any]]]:
    """`read_table`, where `user_id` also finds RecBole's `user_id:token`."""
    if table_format(path) in RECBOLE:
        typed = {plain_name(name): name for name in header(path, encoding)}
        columns = {key: typed.get(str(column).lower(), column) for key, column in columns.items()}
    return read_table(path, columns, optional=optional, encoding=encoding)


def header(path: Path, encoding: str, required: Sequence[str] = ()) -> list[str]:
    return list(next(read_rows(path, () if table_format(path) in RECBOLE else required, encoding)))


def plain_name(name: Column) -> str:
    return str(name).partition(":")[0].strip().lower()


def _text_columns(path: Path, key: Column, layout: Layout) -> Sequence[Column]:
    """The first is the title."""
    if layout.text is not None:
        return layout.text if isinstance(layout.text, list) else [layout.text]
    if isinstance(key, int):
        raise InputError(
            f"{path} is read by position, so set data.items_key and data.text, as in 0 and [1,2]."
        )
    try:
        names = header(path, layout.encoding, [key])
    except InputError as error:
        raise InputError(f"{error} (data.items_key names the catalogue's id column.)") from None
    names = [name for name in names if name and plain_name(name) != plain_name(key)]
    names.sort(key=lambda name: [word not in name for word in TITLES])
    log.info(f"Item text in {path.name}: {', '.join(names) or 'none'}.")
    return names


def _require_values(cells: Sequence[Any], lines: Sequence[int], column: str, path: Path) -> None:
    if "" in cells or list in set(map(type, cells)):
        row = next(row for row, cell in enumerate(cells) if not cell or isinstance(cell, list))
        found = "holds a list" if cells[row] else "is empty"
        raise InputError(f"{path}, line {lines[row]}: {column} {found}. Each row needs one value there.")

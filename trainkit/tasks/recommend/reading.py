"""Reading event logs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainkit.data.cache import tracked
from trainkit.data.tables import Column, read_rows, read_table, table_format
from trainkit.errors import InputError
from trainkit.tasks.recommend.ids import respelled
from trainkit.tasks.recommend.log import Ids, Log, Role
from trainkit.tasks.recommend.times import TimeColumn

RECBOLE = (".inter", ".item")  # tab-separated, with headers such as `user_id:token`
MOVIELENS = {"user_id": 0, "item_id": 1, "timestamp": 3}  # the columns of ratings.dat, which has no header


@dataclass(frozen=True)
class Layout:
    """Where a log and its catalogue keep what."""

    user: Column = "user_id"
    item: Column = "item_id"
    time: Column = "timestamp"
    time_format: str | None = None
    encoding: str = "utf-8"
    items_key: Column | None = None  # by default, as in the log
    text: list[Column] | Column | None = None  # by default, every column that describes an item
    year_first: bool = True  # whether 23-12-31 may begin with its year


@dataclass(frozen=True)
class Source:
    name: str
    events: list[Path]
    items: list[Path]
    layout: Layout


class Numbering(dict[str, int]):
    """Gives the next number to each id that it has not met."""

    def __missing__(self, key: str) -> int:
        self[key] = len(self)
        return len(self) - 1

    def of(self, ids: Sequence[str]) -> Ids:
        return np.fromiter(map(self.__getitem__, ids), np.int32, len(ids))

    def after(self, known: list[str], numbers: list[Ids]) -> tuple[list[str], Ids]:
        """The known ids followed by the new ones, and the numbers that `of` gave as places among them."""
        every = Numbering((name, number) for number, name in enumerate(known))
        places = every.of(respelled(self, known))
        return list(every), places[np.concatenate(numbers)]


def read_log(paths: Sequence[Path], layout: Layout, role: Role, after: Log | None = None) -> Log:
    """All the events with one role; or `after` another log, with only each user's last in that role."""
    users, items = Numbering(), Numbering()
    who, what, when = [], [], TimeColumn(layout.time_format, layout.year_first)
    for path in paths:
        columns = log_columns(path, layout)
        # Small chunks die young, which spares the garbage collector.
        for chunk in tracked(read_columns(path, columns, layout.encoding), "Reading events", size=256):
            lines, rows = zip(*chunk, strict=True)
            cells = list(zip(*rows, strict=True))
            for key, column in zip(columns, cells, strict=True):
                require_values(column, lines, f"{key} ({columns[key]})", path)
            who.append(users.of(cells[0]))
            what.append(items.of(cells[1]))
            when.add(cells[2], lines, path)
    user_ids, user_numbers = users.after(after.users if after else [], who)
    item_ids, item_numbers = items.after(after.items if after else [], what)
    roles = np.full(len(user_numbers), Role.CONTEXT if after else role, np.uint8)
    events = Log(user_ids, item_ids, user_numbers, item_numbers, when.values(), roles)
    events = events.in_order(when.remainders())
    return after.followed_by(events, role) if after else events


def log_columns(path: Path, layout: Layout) -> dict[str, Column]:
    columns = {"data.user": layout.user, "data.item": layout.item, "data.time": layout.time}
    if is_movielens(path, "ratings", layout.encoding):
        return {key: MOVIELENS.get(str(column), column) for key, column in columns.items()}
    return columns


def is_movielens(path: Path, name: str, encoding: str) -> bool:
    """Whether this is `ratings.dat` or `movies.dat`, which begin with an id where others have a header."""
    if table_format(path) != ".dat" or name not in path.name.lower():
        return False
    _, (first, _) = next(read_table(path, {"first": 0, "second": 1}, encoding=encoding))
    return bool(first.isdecimal())


def read_columns(
    path: Path,
    columns: Mapping[str, Column],
    encoding: str,
    optional: Sequence[str] = (),
    blanks: bool = False,
) -> Iterator[tuple[int, list[Any]]]:
    """`read_table`, where `user_id` also finds RecBole's `user_id:token`."""
    if table_format(path) in RECBOLE:
        typed = {plain_name(name): name for name in header(path, encoding)}
        columns = {key: typed.get(str(column).lower(), column) for key, column in columns.items()}
    return read_table(path, columns, optional=optional, encoding=encoding, blanks=blanks)


def header(path: Path, encoding: str) -> list[str]:
    return list(next(read_rows(path, (), encoding)))


def plain_name(name: Column) -> str:
    return str(name).partition(":")[0].strip().lower()


def require_values(cells: Sequence[Any], lines: Sequence[int], column: str, path: Path) -> None:
    if "" in cells or list in set(map(type, cells)):
        row = next(row for row, cell in enumerate(cells) if not cell or isinstance(cell, list))
        found = "holds a list" if cells[row] else "is empty"
        raise InputError(f"{path}, line {lines[row]}: {column} {found}. Each row needs one value there.")

"""What `predict` takes: lines of item ids, tables of histories or of known users, and event logs."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from trainkit.data.tables import Cell, is_table, read_as_written, starts_with_header, table_format
from trainkit.data.text import read_lines
from trainkit.errors import InputError
from trainkit.tasks.recommend.batches import Example
from trainkit.tasks.recommend.ids import Numbers
from trainkit.tasks.recommend.log import Log, Role
from trainkit.tasks.recommend.reading import (
    RECBOLE,
    Layout,
    header,
    is_movielens,
    log_columns,
    plain_name,
    read_columns,
    read_log,
)

log = logging.getLogger(__name__)

NO_LOG = "This export holds no users and no events."
WITH_LOG = "use the run itself, or export it with --with-data"
OWN_HISTORIES = f"{NO_LOG} Each history is only what the file has. To continue known ones, {WITH_LOG}."


@dataclass
class Request:
    user: str | None
    history: list[str] | str | None  # None stands for the user's events in the training log


def read(path: Path, layout: Layout, known: Log) -> Iterator[str | Request]:
    match _form(path, layout):
        case "lines":
            yield from read_lines(path, layout.encoding)
        case "histories":
            user = layout.user if isinstance(layout.user, str) else "user_id"
            columns = {"data.user": user, "history": "history"}
            for _, (name, history) in read_columns(
                path, columns, layout.encoding, ["data.user"], blanks=True
            ):
                yield Request(str(name) or None, history)
        case "users":
            for _, (name,) in read_columns(path, {"data.user": layout.user}, layout.encoding, blanks=True):
                yield Request(str(name), None)
        case "log":
            yield from _histories(path, layout, known)


def rows(path: Path, layout: Layout) -> Iterator[dict[str, Cell]] | None:
    """The row behind each of those requests, where there is one."""
    form = _form(path, layout)
    if form in ("lines", "log"):
        return None
    headless = form == "users" and isinstance(layout.user, int)
    return read_as_written(path, [layout.user] if headless else [], layout.encoding)


def _form(path: Path, layout: Layout) -> Literal["lines", "histories", "users", "log"]:
    if is_movielens(path, "ratings", layout.encoding):
        return "log"
    if not is_table(path) and table_format(path) not in RECBOLE:
        headers = (starts_with_header(path, [name], layout.encoding) for name in ("history", layout.user))
        if not any(headers):
            return "lines"
    names = [plain_name(name) for name in header(path, layout.encoding)]
    if "history" in names:
        return "histories"
    if len(names) == 1 or (plain_name(layout.user) in names and plain_name(layout.item) not in names):
        return "users"
    return "log"


def _histories(path: Path, layout: Layout, known: Log) -> Iterator[Request]:
    """One for each user of an event log, in order of first appearance, with what was known of them."""
    if not known.users:
        log.warning(OWN_HISTORIES)
    events = read_log([path], layout, Role.TEST, after=known)
    ends = {events.who[row]: row + 1 for row in np.flatnonzero(events.role == Role.TEST)}
    table = read_columns(path, log_columns(path, layout), layout.encoding)
    numbers = Numbers(events.users)
    for user in dict.fromkeys(numbers.get(cells[0]) for _, cells in table):
        assert user is not None
        items = events.what[events.offsets[user] : ends[user]]
        yield Request(events.users[user], [events.items[item] for item in items])


class Requests(list[Example]):
    lengths: list[int]


class Encoder:
    def __init__(self, known: Log, max_length: int, by_user: bool) -> None:
        self.known, self.max_length, self.by_user = known, max_length, by_user
        self.items, self.users = Numbers(known.items), Numbers(known.users)

    def encode(self, inputs: list[str | Request]) -> Requests:
        examples = Requests(map(self._example, inputs))
        examples.lengths = [min(max(1, len(example.history)), self.max_length) for example in examples]
        if unknown := [name for example in examples for name in example.unknown]:
            advice = " If the lines are users, set data.by_user=true." if unknown[0] in self.users else ""
            first = unknown[0][:40]
            log.warning(f"Unknown item ids were skipped: {len(unknown):,}, such as {first!r}.{advice}")
        if cold := sum(not len(example.history) for example in examples):
            log.warning(f"Inputs with no known item or user got the most popular items: {cold:,}.")
        return examples

    def _example(self, request: str | Request) -> Example:
        if isinstance(request, str):
            request = Request(request.strip(), None) if self.by_user else Request(None, request)
        events, nothing = self.known, self.known.what[:0]
        if request.history is None:
            if not events.users:
                raise InputError(f"{NO_LOG} Give histories of items. To ask by user, {WITH_LOG}.")
            user = self.users.get(request.user or "")
            items = nothing if user is None else events.what[events.offsets[user] : events.offsets[user + 1]]
            return Example("predict", items, nothing, request.user)
        names = request.history if isinstance(request.history, list) else self._split(request.history)
        items = np.array([item for item in map(self.items.get, names) if item is not None], nothing.dtype)
        unknown = [name for name in names if name not in self.items]
        return Example("predict", items, nothing, request.user, unknown)

    def _split(self, line: str) -> list[str]:
        """Ids may hold spaces or commas themselves, so the cut that finds the most items wins."""
        marks = r"\s", ",", "\t", ";"
        cuts = ([name.strip() for name in re.split(mark, line) if name.strip()] for mark in marks)
        return max(cuts, key=lambda names: sum(name in self.items for name in names))

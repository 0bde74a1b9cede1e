"""A column of times, as numbers that keep their order. Dates become Unix seconds."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.errors import InputError

type Times = NDArray[Any]
"""int64 if all are whole numbers, since float64 cannot tell nanoseconds apart; otherwise float64."""

NUMERIC = ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d"]
DAYS = [day.replace("/", mark) for day in NUMERIC for mark in "/.-"] + [
    day.replace("%b", month)
    for day in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y")
    for month in ("%b", "%B")
]
CLOCKS = [" %H:%M:%S", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f", " %H:%M:%S%z"]
BELOW_MICROSECONDS = re.compile(r":\d\d[.,]\d{6}(\d+)")
MONTH = 28  # days at least


def _numbers(cells: Sequence[str]) -> Times:
    with suppress(ValueError, OverflowError):
        return np.array(list(map(int, cells)), np.int64)
    values = np.array(list(map(float, cells)))
    if not np.isfinite(values).all():
        raise ValueError
    return values


def _dates(parse: Callable[[str], datetime], cells: Sequence[str]) -> Times:
    @cache
    def seconds(cell: str) -> float:
        moment = parse(cell)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    return np.array(list(map(seconds, cells)))


def _iso(cell: str) -> datetime:
    if cell.isdecimal():  # Some Unix times would pass for dates without dashes.
        raise ValueError
    return datetime.fromisoformat(cell.removesuffix(" UTC"))


def _spelled(day: str, cell: str) -> datetime:
    for clock in CLOCKS:
        with suppress(ValueError):
            return datetime.strptime(cell, day + clock)
    raise ValueError


def _remainder(cell: str) -> float:
    """What is lost of a time when it becomes a float, which cannot tell nanoseconds apart."""
    if ":" in cell:
        digits = BELOW_MICROSECONDS.search(cell)
        return float(f"0.{digits[1]}") if digits else 0
    with suppress(ValueError):
        return float(-Decimal(float(cell)) + Decimal(cell)) if "." in cell else 0
    return 0


def _years(times: Times) -> int:
    return len(np.unique(times.astype("datetime64[s]").astype("datetime64[Y]")))


class TimeColumn:
    """Reads a column in every way that fits all of it so far, so that any row can settle day and month."""

    def __init__(self, time_format: str | None = None, year_first: bool = True) -> None:
        days = [day for day in DAYS if year_first or not day.startswith("%y")]
        self._ways: dict[str, Callable[[Sequence[str]], Times]] = {
            day: partial(_dates, partial(_spelled, day)) for day in ([time_format] if time_format else days)
        }
        if not time_format:
            self._ways |= {"numbers": _numbers, "ISO 8601": partial(_dates, _iso)}
        self._read: dict[str, list[Times]] = {way: [] for way in self._ways}
        self._remainders: list[NDArray[np.float32]] = []
        self._doubt = ""

    def add(self, cells: Sequence[str], lines: Sequence[int], path: Path | str) -> None:
        parts = self._attempt(list(self._read), cells)
        if not parts:
            raise self._unreadable(cells, lines, path)
        if "ISO 8601" in parts:  # A slower way to read the same dates adds nothing.
            parts.pop("%Y-%m-%d", None)
        self._read = {way: self._read[way] for way in parts}
        for way, part in parts.items():
            self._read[way].append(part)
        self._remainders.append(np.zeros(len(cells), np.float32))
        if "." in "".join(cells) or "," in cells[0]:
            self._remainders[-1][:] = [_remainder(cell) if len(cell) > 17 else 0 for cell in cells]
        first, *others = parts.values()
        for other in others:
            if not self._doubt and len(rows := np.flatnonzero(first != other).tolist()):
                self._doubt = f"{path}, line {lines[rows[0]]}: {cells[rows[0]]!r}"

    def values(self) -> Times:
        readings = {way: np.concatenate(parts) for way, parts in self._read.items()}
        if len(readings) > 1 and all("%y" in way for way in readings):
            # A part of the dates that takes as many values as a month has days is not their year.
            readings = {way: times for way, times in readings.items() if _years(times) < MONTH} or readings
        first, *others = readings.values()
        if any((first != other).any() for other in others):
            choices = " or ".join(f"data.time_format={way}" for way in readings)
            raise InputError(
                f"{self._doubt} is ambiguous: no date in data.time shows which part is the day, "
                f"the month or the year. Set {choices}."
            )
        return first

    def remainders(self) -> Times:
        """Orders the times whose `values` are equal."""
        return np.concatenate(self._remainders)

    def _attempt(self, ways: list[str], cells: Sequence[str]) -> dict[str, Times]:
        parts = {}
        for way in ways:
            with suppress(ValueError):
                parts[way] = self._ways[way](cells)
        return parts

    def _unreadable(self, cells: Sequence[str], lines: Sequence[int], path: Path | str) -> InputError:
        ways, row = list(self._read), 0
        while ways := list(self._attempt(ways, cells[row : row + 1])):
            row += 1
        return InputError(
            f"{path}, line {lines[row]}: cannot read {cells[row][:40]!r} as a time. data.time must "
            "hold plain numbers or dates, all written one way. For unusual dates, set data.time_format "
            "to their strptime codes."
        )


def parse_cut(key: str, value: str, times: Times) -> Any:
    """The time that a number, an ISO date or a share of the events (`90%`) stands for."""
    with suppress(ValueError):
        if value.endswith("%"):
            return np.quantile(times, float(value[:-1]) / 100, method="higher")
        with suppress(ValueError):
            return _numbers([value])[0]
        return _dates(_iso, [value])[0]
    raise InputError(
        f"{key}: expected a number, a date such as 2024-01-31 or a share such as 90%, not {value!r}."
    )

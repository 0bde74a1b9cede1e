"""Ids are text, but a whole number is one id whether a file has it as `21` or as `21.0`."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property

WHOLE = re.compile(r"(-?\d+)\.0+")  # pandas writes a column like this once it has held a gap.
FRACTION = re.compile(r"-?\d+\.\d*[1-9]\d*")


def plain(name: str) -> str:
    match = WHOLE.fullmatch(name) if "." in name else None
    return match[1] if match else name


def in_id_order(ids: set[str]) -> list[str]:
    """Numbers by value. The order of a file's rows then has no effect on an item's number."""
    return sorted(ids, key=lambda name: (len(name), name))


class Numbers:
    """Finds an id's place in a list, under either spelling."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._exact = {name: number for number, name in enumerate(ids)}

    @cached_property
    def _pointed(self) -> dict[str, int]:
        return {plain(name): number for name, number in self._exact.items() if "." in name}

    def get(self, name: str) -> int | None:
        if name in self._exact:
            return self._exact[name]
        return self._exact.get(plain(name), self._pointed.get(plain(name)))

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None


def respelled(ids: Collection[str], known: list[str]) -> list[str]:
    """Each id as `known` has it, or else without its `.0`, unless others such as `1.5` show it is meant."""
    if not any("." in name for names in (ids, known) for name in names):
        return list(ids)
    numbers, spelled = Numbers(known), []
    has_fractions = any(map(FRACTION.fullmatch, ids))
    for name in ids:
        number = numbers.get(name)
        if number is not None:
            spelled.append(known[number])
        else:
            spelled.append(name if has_fractions else plain(name))
    return spelled

"""What the labels are: their kind and their names, both decided from the training data."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from trainkit.errors import InputError, plural
from trainkit.tasks.classify.spelling import (
    MISSING,
    NO_NUMBER,
    WITH_COMMA,
    Written,
    loose,
    number,
    plain_digits,
    tidy,
    truth,
)

log = logging.getLogger(__name__)

type Kind = Literal["single", "multi", "number"]
type Target = tuple[str, ...] | float
"""An example's labels, under the model's names if it knows them, or its number."""
type Counts = Mapping[Written, int]
"""How many rows have each cell."""

SEPARATORS = ";|,"
FEW = 20  # So many different whole numbers are classes, as ratings are. More may be a quantity.
MOST = 20_000  # labels


@dataclass
class Labels:
    kind: Kind
    names: list[str] = field(default_factory=list)
    separator: str | None = None
    """What joins several labels in one cell."""
    vectors: bool = False
    """Whether a list has a 0 or a 1 for each label."""
    blank_is_none: bool = False
    """Whether a blank says that no label applies. Otherwise its row is unlabelled."""

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def read(self, cell: Written) -> Target | None:
        """None if it holds no label."""
        if self.kind == "number":
            return _quantity(cell)
        if cell == "":
            return () if self.blank_is_none else None
        if _is_missing(cell) and self.name(str(cell)) not in self.places:
            return None
        found = tuple(dict.fromkeys(map(self.name, self.parts(cell))))
        if self.kind == "single" and len(found) > 1:
            raise InputError(
                f"A row has {len(found)} labels, {_listed(found)}, but this model gives one. "
                "To learn several, train with data.kind=multi."
            )
        return found if found or self.kind == "multi" else None

    def parts(self, cell: Written) -> list[str]:
        if isinstance(cell, str):
            cell = tuple(cell.split(self.separator)) if self.separator else (cell,)
        elif self.vectors:
            cell = tuple(str(place) for place, mark in enumerate(cell) if truth(mark))
        return list(filter(None, map(tidy, cell)))

    def name(self, label: str) -> str:
        """The model's spelling of a label, if it has that label."""
        if label in self.places:
            return label
        return self._spellings.get(_key(label, self._is_boolean), label)

    @cached_property
    def _is_boolean(self) -> bool:
        return _all_boolean(self.names)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {_key(name, self._is_boolean): name for name in self.names}

    def describe(self) -> str:
        if self.kind == "number":
            return "a number to regress"
        amount = "one label" if self.kind == "single" else "any number of labels"
        return f"{amount} for each example, of {len(self.names):,}: {_listed(self.names)}"


def find_labels(cells: Counts, kind: Kind | None, separator: str | None, merge: bool) -> Labels:
    """Decide whatever was not given. With `merge`, spellings of one label are joined."""
    filled = {cell: count for cell, count in cells.items() if cell != ""}
    given = {cell: count for cell, count in filled.items() if not _is_missing(cell)}
    if all(map(_is_code, given)):  # Among names, NA may be one more.
        filled = given
    if not filled:
        raise InputError("Every label of the training data is blank.")
    texts = {cell: count for cell, count in filled.items() if isinstance(cell, str)}
    if kind is None and not separator and len(texts) == len(filled) and _are_quantities(texts):
        kind = "number"
    if kind == "number":
        _check_points(texts)
        if len(set(map(_quantity, filled)) - {None}) < 2:
            raise InputError("To regress, the training data needs at least two different numbers.")
        return Labels("number")

    if kind != "single":
        separator = separator or _find_separator(texts, sure=kind == "multi")
    labels = Labels("multi", [], separator, _are_vectors(filled))
    uses: Counter[str] = Counter()
    for cell, count in filled.items():
        uses.update(dict.fromkeys(labels.parts(cell), count))
    names = _merged(uses) if merge else list(uses)
    labels = Labels("multi", sorted(names, key=_natural), separator, labels.vectors, () not in cells)
    if kind is None:
        kind = "single" if all(_size(labels.read(cell)) == 1 for cell in filled) else "multi"
    _check_names(labels.names, kind, sum(filled.values()))
    if kind == "single":
        labels.kind, labels.blank_is_none = "single", False
    return labels


def _is_missing(cell: Written) -> bool:
    return isinstance(cell, str) and cell.lower() in MISSING


def _is_code(cell: Written) -> bool:
    return isinstance(cell, str) and (number(cell) is not None or truth(cell) is not None)


def _size(target: Target | None) -> int:
    return len(target) if isinstance(target, tuple) else 0


def _key(label: str, boolean: bool) -> str:
    return str(truth(label)) if boolean and truth(label) is not None else loose(label)


def _all_boolean(labels: Iterable[str]) -> bool:
    return all(truth(label) is not None for label in labels)


def _merged(uses: Counter[str]) -> list[str]:
    """The most usual spelling of each label."""
    groups: dict[str, list[str]] = {}
    boolean = _all_boolean(uses)
    for label in sorted(uses, key=lambda label: (-uses[label], label)):
        groups.setdefault(_key(label, boolean), []).append(label)
    if joined := [" = ".join(group) for group in groups.values() if len(group) > 1]:
        log.warning(f"These are one label each: {_listed(joined)}. data.merge_labels=false keeps them apart.")
    return [group[0] for group in groups.values()]


def _natural(name: str) -> tuple[list[str], str]:
    """Puts 2 before 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())], name


def _check_names(names: list[str], kind: Kind, rows: int) -> None:
    if len(names) < (2 if kind == "single" else 1):
        raise InputError(f"A classifier needs two labels, but the training data has only {_listed(names)}.")
    if len(names) > MOST or (kind == "single" and len(names) > max(FEW, 0.9 * rows)):
        raise InputError(
            f"{plural(rows, 'row')} have {len(names):,} different labels, such as {names[0][:60]!r}. "
            "Is data.label the right column? To learn to write text, use +recipe=hf_seq2seq."
        )


def _quantity(cell: Written) -> float | None:
    text = cell if isinstance(cell, str) else ";".join(cell)
    if text.lower() in NO_NUMBER:
        return None
    digits = plain_digits(text)
    if WITH_COMMA.fullmatch(digits):
        _refuse_doubt(digits, ",")
        digits = re.sub("[. ']", "", digits).replace(",", ".")
    if (value := number(re.sub(r"^0+(?=\d)", "", digits))) is None:
        raise InputError(
            f"The label {text[:60]!r} is not a number. For classes, train with data.kind=single."
        )
    return value


def _check_points(texts: Iterable[str]) -> None:
    """Beside decimal commas, the point in 1.250 marks thousands."""
    digits = list(map(plain_digits, texts))
    if any(map(WITH_COMMA.fullmatch, digits)):
        for text in digits:
            _refuse_doubt(text, ".")


def _refuse_doubt(digits: str, mark: str) -> None:
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}", digits):
        name = "comma" if mark == "," else "point"
        raise InputError(
            f"The {name} in the label {digits} may mark thousands or decimals. "
            "Write the numbers with a decimal point and no commas."
        )


def _are_quantities(texts: Mapping[str, int]) -> bool:
    """Whether these are numbers to regress, and not the names or ids of classes."""
    given = [text for text in texts if text.lower() not in NO_NUMBER]
    others = [text for text in given if number(text) is None]
    if others and all(WITH_COMMA.fullmatch(plain_digits(text)) for text in others):
        raise InputError(
            f"The label {others[0]} may be one number or two classes. Set data.kind to number or multi."
        )
    values = {value for value in map(number, given) if value is not None}
    has_fractions = not all(value.is_integer() for value in values)
    are_many = len(values) > FEW and not _are_ids(values)
    needed = len(others) * (2 if has_fractions else 10)  # Whole numbers may be codes among others.
    if others and (has_fractions or are_many) and len(values) > needed:
        raise InputError(
            f"The labels are numbers, but for {_listed(others)}. Correct those, or set data.kind=single."
        )
    if others or not values:
        return False
    if has_fractions:
        return True
    if len(values) > max(5, sum(texts[text] for text in given) / 2):  # Most of them occur once.
        return True
    if are_many:
        raise InputError(
            f"The labels are {len(values):,} whole numbers from {min(values):.0f} to {max(values):.0f}. "
            "Set data.kind=number if they are a quantity, or data.kind=single if they are classes."
        )
    return False


def _are_ids(values: set[float]) -> bool:
    return min(values) in (0, 1) and values == set(range(int(min(values)), int(min(values)) + len(values)))


def _are_vectors(cells: Iterable[Written]) -> bool:
    """Lists of one length, of nothing but 0 and 1. Pairs that all have both would be two ids."""
    lists = [cell for cell in cells if isinstance(cell, tuple)]
    lengths = set(map(len, lists))
    return len(lengths) == 1 and min(lengths) > 1 and all(map(_all_boolean, lists))


def _find_separator(texts: Iterable[str], sure: bool) -> str | None:
    """A mark joins labels if what it joins turns up in other cells too. `Food, Drink` alone is one label."""
    for separator in SEPARATORS:
        cells = {frozenset(filter(None, map(loose, text.split(separator)))) for text in texts}
        uses = Counter(part for cell in cells for part in cell)
        joined = [cell for cell in cells if len(cell) > 1]
        recurring = [cell for cell in joined if all(uses[part] > 1 for part in cell)]
        shared = [cell for cell in joined if any(uses[part] > 1 for part in cell)]
        evidence = recurring if separator == "," else shared  # Names hold commas more often than the rest.
        if joined and (sure or 2 * len(evidence) >= len(joined)):
            return separator
    return None


def _listed(names: Iterable[str]) -> str:
    names = [name[:40] for name in names]
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if names[8:] else "")

"""How people write a label, a list of labels or a number in a cell."""

import math
import re
import unicodedata
from collections.abc import Sequence

from trainkit.data.tables import Cell
from trainkit.errors import InputError

type Written = str | tuple[str, ...]
"""A label cell. The empty text is a blank, and the empty tuple says that no label applies."""

YES, NO = {"1", "true", "yes", "y"}, {"0", "false", "no", "n"}
TICKS = {"x", "✓", "✔"}
MISSING = {"na", "n/a", "#n/a", "nan", "null"}  # as R, spreadsheets and databases write a blank
NO_NUMBER = {*MISSING, "", "none", "-", "?"}

NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.ASCII)  # 007 is a name.
WITH_COMMA = re.compile(r"[-+]?(\d+|\d{1,3}([. ']\d{3})+),\d+", re.ASCII)
# A lone comma is left out of these, since it may as well mark decimals.
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,}|([ ']\d{3})+(\.\d+)?)", re.ASCII)
UNIT = re.compile(r" ?[$€£¥₹%] ?")
ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([-\d.]+|[Tt]rue|[Ff]alse)""")
ESCAPE = re.compile(r"\\u([0-9a-f]{4})")


def tidy(label: str) -> str:
    """Without stray space, or the `.0` that a table gives whole numbers once their column has a gap."""
    label = " ".join(unicodedata.normalize("NFC", label).split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label)


def loose(label: str) -> str:
    """Equal for all spellings of one label."""
    label = tidy(unicodedata.normalize("NFKC", label)).casefold()
    return label.removesuffix(".") if label[-2:-1].isalpha() else label


def truth(label: str) -> bool | None:
    return True if loose(label) in YES else False if loose(label) in NO else None


def plain_digits(text: str) -> str:
    """A number without what a spreadsheet puts on it for show, as in `-$1,250.50`."""
    text = UNIT.sub("", unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-"), count=1).lower()
    return re.sub("[, ']", "", text) if THOUSANDS.fullmatch(text) else text


def number(text: str) -> float | None:
    text = plain_digits(text)
    return float(text) if NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def written(cell: Cell) -> Written:
    """A list that pandas, NumPy or JSON printed into a cell of text is a list again."""
    if isinstance(cell, list):
        return tuple(cell)
    if cell[:1] + cell[-1:] != "[]" or ITEM.sub("", cell[1:-1]).strip(", \n"):
        return cell
    items = ("".join(groups) for groups in ITEM.findall(cell))
    return tuple(ESCAPE.sub(lambda match: chr(int(match[1], 16)), item) for item in items)


def is_mark(cell: Cell) -> bool:
    return isinstance(cell, str) and loose(cell) in {*YES, *NO, *TICKS, ""}


def ticked(columns: Sequence[str], cells: Sequence[Cell], where: str) -> Written:
    """The names of the 0/1 columns that are on."""
    for column, cell in zip(columns, cells, strict=True):
        if not is_mark(cell):
            raise InputError(
                f"{where}: column {column!r} holds {cell!r}. With several columns as data.label, "
                "each is one label, and holds 1 or 0, yes or no, or x or nothing."
            )
    on = (column for column, cell in zip(columns, cells, strict=True) if loose(str(cell)) in YES | TICKS)
    return tuple(on) if any(cells) else ""

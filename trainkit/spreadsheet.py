"""Writing CSV and TSV that a spreadsheet shows as the text that it is."""

import csv
import re
from collections.abc import Iterable
from typing import TextIO

FORMULA = re.compile(r"\s*[=+@-]")
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")


def write_rows(file: TextIO, rows: Iterable[Iterable[object]], separator: str = ",") -> int:
    """`file` is open as UTF-8, with `newline=""`. Returns how many cells were kept from being formulas."""
    file.write("\ufeff")  # Without this mark, Excel reads UTF-8 as another encoding.
    writer, guarded = csv.writer(file, delimiter=separator), 0
    for row in rows:
        cells = ["" if cell is None else str(cell) for cell in row]
        for place, cell in enumerate(cells):
            if FORMULA.match(cell) and not NUMBER.fullmatch(cell):
                cells[place] = f"'{cell}"
                guarded += 1
        writer.writerow(cells)
    return guarded

"""reports/: the latest of each exhibit, as a file."""

from pathlib import Path
from typing import override

lazy from matplotlib.image import imsave

from trainkit.files import atomic
from trainkit.report.base import Reporter, Start
from trainkit.report.exhibits import Prepared, Table, file_name
from trainkit.spreadsheet import write_rows


class ExhibitFiles(Reporter):
    @override
    def start(self, start: Start) -> None:
        self.run = start.run

    @override
    def exhibits(self, step: int, split: str, items: dict[str, Prepared]) -> None:
        for name, item in items.items():
            path = self.run.path / file_name(split, name, item)
            path.parent.mkdir(exist_ok=True)
            with atomic(path) as scratch:
                if isinstance(item, list):
                    _write_table(scratch, item)
                else:
                    imsave(scratch, item, format="png")


def _write_table(path: Path, table: Table) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write_rows(file, [list(table[0]), *(list(row.values()) for row in table)] if table else [])

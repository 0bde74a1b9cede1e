"""The sheet of a workbook that holds the table, as rows of text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from trainkit.data.delimited import HEAD, HeaderTest, Row
from trainkit.data.text import open_bytes
from trainkit.errors import InputError

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_spreadsheet(path: Path, is_header: HeaderTest | None) -> Iterator[Row]:
    """The rows from the one that `is_header` prefers, or else the first sheet's."""
    sheets = _visible_sheets(path)
    tables = {}
    for name, rows in sheets.items():
        likeness = [is_header(cells) for _, cells in rows[:HEAD]] if is_header else []
        if any(likeness):
            tables[name] = rows[likeness.index(max(likeness)) :]
    if len(tables) > 1:
        raise InputError(
            f"{path} has such a table on several sheets: {', '.join(tables)}. Save each as a file of its own."
        )
    return iter(next(filter(None, [*tables.values(), *sheets.values()]), []))


def _visible_sheets(path: Path) -> dict[str, list[Row]]:
    sheets = {}
    try:
        with open_bytes(path) as file, CalamineWorkbook.from_filelike(file) as book:
            for name in (s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible):
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                rows = enumerate(sheet.to_python(), sheet.start[0] + 1 if sheet.start else 1)
                sheets[name] = [(number, list(map(_as_shown, values))) for number, values in rows]
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a spreadsheet: {error}") from None
    return sheets


def _as_shown(value: Any) -> str:
    """A workbook holds every number as a float, of which it shows 15 digits."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    return str(value).upper() if isinstance(value, bool) else str(value)

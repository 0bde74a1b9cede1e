"""The rows of a JSON file: one a line, in an array, under a key, or laid out as pandas does it."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from trainkit.data.text import inner_suffix, open_text, read_lines
from trainkit.errors import InputError

JSON = (".json", ".jsonl", ".ndjson")
ARRAY_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
MAX_JSON = 256_000_000  # characters; a document has to be parsed whole


class Number(str):
    """A number as it was written, so that `1.10` can stay so in a cell."""

    __slots__ = ()


DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda name: None if name == "NaN" else Number(name)
)


def read_json(path: Path, encoding: str, wanted: set[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its number. `wanted` are columns in lower case, which tell rows from their wrapping."""
    rows: Iterable[tuple[int, Any]]
    if document := _document(path, encoding):
        rows = enumerate(_rows_in(_decode(document, path, 1), wanted, path), 1)
    else:
        lines = enumerate(read_lines(path, encoding), 1)
        rows = ((number, _decode(line, path, number)) for number, line in lines if line.strip())
    for number, row in rows:
        if isinstance(row, list):
            row = {str(position): value for position, value in enumerate(row)}
        if not isinstance(row, dict):
            raise InputError(f"{path}, row {number}: expected an object, not {str(row)[:40]!r}.")
        yield number, row


def _document(path: Path, encoding: str) -> str | None:
    """The whole text, unless the file is JSON Lines: by its name, or since more follows its first value."""
    with open_text(path, encoding) as file:
        start = file.readline(MAX_JSON + 1) + file.read(4096)
        if inner_suffix(path) != ".json" and not ARRAY_OF_OBJECTS.match(start):
            return None
        try:
            end = DECODER.raw_decode(start.lstrip())[1]
        except json.JSONDecodeError, RecursionError:
            end = len(start)
        if start.lstrip()[end:].strip():
            return None
        text = start + file.read(MAX_JSON)
    if len(text) > MAX_JSON:
        raise InputError(f"{path} is a JSON document of over {MAX_JSON:,} characters. Save it as JSON Lines.")
    return text if text.strip() else None


def _decode(text: str, path: Path, first_line: int) -> Any:
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(
            f"{path}, line {line}: broken JSON ({error.msg} at column {error.colno}). "
            "Expected an array of objects, or one object a line."
        ) from None
    except RecursionError:
        raise InputError(f"{path}, line {first_line}: the JSON is nested too deeply.") from None


def _rows_in(document: Any, wanted: set[str], path: Path) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or not document:
        return [document]
    values = list(document.values())
    has_columns = any(key.strip().lower() in wanted for key in document)
    if _all(document.get("columns"), str) and _all(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]

    lists = [key for key, value in document.items() if _are_rows(value)]
    if lists and not has_columns:
        if len(lists) > 1 and "data" not in lists:
            raise InputError(f"{path} has rows under several keys: {', '.join(lists)}. Save each by itself.")
        return document["data" if "data" in lists else lists[0]]

    if _all(values, dict):  # by column and then by index, or the other way round
        index = dict.fromkeys(label for column in values for label in column)
        if not has_columns and not all(map(str.isdigit, index)):
            return values
        return [{name: column.get(label) for name, column in document.items()} for label in index]

    if _all(values, list) and len(set(map(len, values))) == 1 and not any(_all(v, dict) for v in values):
        if len(values) == 1 and len(values[0]) > 1:
            raise InputError(
                f"{path} may be one row that holds a list, or a row for each item. "
                "Save it as an array of objects, or as .jsonl."
            )
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _all(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _are_rows(value: Any) -> bool:
    """The turns of a conversation are one row's cell."""
    return _all(value, dict) and not value[0].keys() & {"role", "from"}

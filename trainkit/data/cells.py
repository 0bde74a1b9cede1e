"""From a value in JSON or Parquet to a cell of text, or to a plain value."""

import json
import math
from typing import Any

from trainkit.data.json_rows import Number

type Cell = str | list[str]


def as_cell(value: Any, verbatim: bool) -> Cell:
    """Raises UnicodeError for bytes that are no text."""
    if isinstance(value, list):
        return [_trimmed(_text(item), verbatim) for item in value]
    return _trimmed(_text(value), verbatim)


def as_meant(text: str, verbatim: bool) -> str:
    """Where people type, one space before a text or any after it are slips. Indentation is not."""
    if not text[1:2].isspace():
        text = text.removeprefix(" ")
    return _trimmed(text.rstrip(" \t\xa0"), verbatim)


def _trimmed(text: str, verbatim: bool) -> str:
    """Even where text is kept `verbatim`, nothing but space is no text."""
    return text if verbatim and not text.isspace() else text.strip()


def _text(value: Any) -> str:
    if isinstance(value, bool | dict | list):
        return json.dumps(as_value(value), ensure_ascii=False, default=_text)
    if isinstance(value, bytes):
        return value.decode()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value)


def as_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: as_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_value(item) for item in value]
    if isinstance(value, float) and math.isnan(value):
        return None
    return json.loads(str(value)) if isinstance(value, Number) else value

"""Sounds inside a table, as Hugging Face's data sets have them, written out once as files of their own."""

from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from trainkit.data.cache import cached
from trainkit.data.corpus import content_key
from trainkit.data.tables import Column, read_table
from trainkit.errors import InputError


def holds_sound(cell: Any) -> bool:
    """Whether a cell has a file's bytes or its samples, and not only a path."""
    if isinstance(cell, dict):
        return isinstance(cell.get("bytes"), bytes) or isinstance(cell.get("array"), list)
    return isinstance(cell, bytes)


def unpacked(table: Path, column: Column, encoding: str) -> Path:
    """A folder in the cache, where each sound is named after its row's number."""

    def build(folder: Path) -> None:
        rows = read_table(table, {"data.source": column}, raw=["data.source"], encoding=encoding)
        for number, (cell,) in rows:
            if holds_sound(cell):
                _write(cell, folder / str(number), f"{table}, line {number}")

    return cached("sounds-1", [content_key([table]), column], build)


def _write(cell: Any, path: Path, where: str) -> None:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if isinstance(content, bytes):
        path.write_bytes(content)
        return
    try:
        samples = np.array(cell["array"], np.float32)
        soundfile.write(path, samples, int(cell["sampling_rate"]), "FLOAT", format="W64")
    except KeyError, TypeError, ValueError, soundfile.LibsndfileError:
        raise InputError(f"{where}: expected an `array` of samples with its `sampling_rate`.") from None

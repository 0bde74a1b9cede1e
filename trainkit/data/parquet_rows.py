"""The rows of a Parquet file, as plain values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

lazy import pyarrow
lazy from pyarrow import parquet

from trainkit.data.text import open_bytes
from trainkit.errors import InputError

BATCH_BYTES = 32_000_000  # A row may hold a whole recording.


def read_parquet(path: Path) -> Iterator[tuple[list[str], tuple[Any, ...]]]:
    """Each row, with the names of the columns."""
    try:
        with open_bytes(path) as file:
            table = parquet.ParquetFile(file)
            header, about = table.schema_arrow.names, table.metadata
            size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
            for batch in table.iter_batches(min(8192, 1 + BATCH_BYTES * about.num_rows // (size + 1))):
                for row in zip(*map(_values, batch.columns), strict=True):
                    yield header, row
    except (pyarrow.ArrowException, ValueError, KeyError, OverflowError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def _values(column: Any) -> list[Any]:
    if getattr(column.type, "unit", None) == "ns":
        return _times(column)
    if pyarrow.types.is_nested(column.type):
        return list(map(_without_filler, column.to_pylist(maps_as_pydicts="strict")))
    return column.to_pylist()


def _times(column: Any) -> list[Any]:
    """Python's times end at the microsecond, so any that are finer stay text."""
    counts, texts = (column.cast(kind).to_pylist() for kind in (pyarrow.int64(), pyarrow.string()))
    return [
        text if count and count % 1000 else scalar.as_py()
        for count, text, scalar in zip(counts, texts, column, strict=True)
    ]


def _without_filler(value: Any) -> Any:
    """Parquet gives every object in a column the same keys, and fills in those it lacked with nulls."""
    if isinstance(value, dict):
        return {key: _without_filler(item) for key, item in value.items() if item is not None}
    return list(map(_without_filler, value)) if isinstance(value, list) else value

"""A task's figures, images and tables, brought into the two forms that every reporter takes."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len, set_cell_size
lazy import torch
lazy from matplotlib import pyplot
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg
lazy from matplotlib.figure import Figure

from trainkit.errors import InputError
from trainkit.report.text import as_plain, number, one_line
lazy from trainkit.task import Exhibit

type Picture = NDArray[np.uint8]
"""(height, width, 3)."""
type Table = list[dict[str, Any]]
"""Rows of plain values, all with the same keys."""
type Prepared = Picture | Table

GRID_COLUMNS, GAP = 8, 2  # pictures, and pixels


def prepared(name: str, exhibit: Exhibit) -> Prepared:
    if isinstance(exhibit, list) and all(isinstance(row, dict) for row in exhibit):
        return as_table(exhibit)
    if isinstance(exhibit, torch.Tensor):
        values = exhibit.detach().cpu()
        return _picture(name, (values.float() if values.is_floating_point() else values).numpy())
    if isinstance(exhibit, np.ndarray):
        return _picture(name, exhibit)
    if isinstance(exhibit, Figure):
        close(exhibit)
        canvas = FigureCanvasAgg(exhibit)
        canvas.draw()
        return _picture(name, np.asarray(canvas.buffer_rgba()))
    raise InputError(
        f"illustrate gave {type(exhibit).__name__} for {name!r}. "
        "It takes a matplotlib figure, an image as an array or tensor, or a list of dicts."
    )


def close(exhibit: Exhibit) -> None:
    """pyplot would keep every figure that it made, and a notebook would show them."""
    if isinstance(exhibit, Figure) and exhibit.canvas.manager:
        pyplot.close(exhibit)


def as_table(rows: list[dict[str, Any]]) -> Table:
    columns = dict.fromkeys(key for row in rows for key in row)
    return [{str(key): as_plain(row.get(key)) for key in columns} for row in rows]


def _picture(name: str, values: NDArray[Any]) -> Picture:
    """Grey or colour, with channels last or first, as bytes or from 0 to 1. A batch makes a grid."""
    if values.ndim == 4 and values.size:
        return _grid([_picture(name, image) for image in values])
    channels = (1, 3, 4)
    image = values[..., None] if values.ndim == 2 else values
    if image.ndim == 3 and image.shape[2] not in channels and image.shape[0] in channels:
        image = image.transpose(1, 2, 0)
    if image.ndim != 3 or image.shape[2] not in channels or not image.size:
        raise InputError(f"illustrate gave the shape {values.shape} for {name!r}, not (height, width, 3).")
    if image.dtype != np.uint8:
        image = (255 * np.nan_to_num(image.astype(np.float32)).clip(0, 1)).round().astype(np.uint8)
    return np.broadcast_to(image[..., :3], (*image.shape[:2], 3)).copy()


def _grid(pictures: list[Picture]) -> Picture:
    """Row by row, with white between them."""
    height, width = (side + GAP for side in pictures[0].shape[:2])
    columns = min(len(pictures), GRID_COLUMNS)
    grid = np.full(
        (math.ceil(len(pictures) / columns) * height - GAP, columns * width - GAP, 3), 255, np.uint8
    )
    for place, picture in enumerate(pictures):
        top, left = place // columns * height, place % columns * width
        grid[top : top + height - GAP, left : left + width - GAP] = picture
    return grid


def file_name(split: str, name: str, item: Prepared) -> str:
    """Its place in the run's directory."""
    return f"reports/{file_stem(split, name)}.{'csv' if isinstance(item, list) else 'png'}"


def file_stem(split: str, name: str) -> str:
    return re.sub(r"[^\w.@-]+", "_", f"{split}-{name}")[:60]


def aligned(table: Table, widest: int) -> list[str]:
    """The header and the rows, as lines of plain text."""
    if not table:
        return []
    rows = [[_cell(value, widest) for value in row] for row in (table[0], *map(dict.values, table))]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths, strict=True)).rstrip() for row in rows]


def _cell(value: Any, widest: int) -> str:
    if value is None:
        return ""
    return number(value) if isinstance(value, float) else one_line(value, widest)

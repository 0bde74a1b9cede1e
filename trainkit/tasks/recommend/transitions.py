"""Counts of which item came soon after which. They recall rare pairs that a narrow model smooths away."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
lazy from scipy.sparse import csr_array

from trainkit.tasks.recommend.log import Ids, Log

REACH = 4  # events after an item that count as following it
FADE = 0.7  # for each event in between
LATEST = 8  # items of a history whose followers are looked up
AGEING = 0.6
SCALE = 8
FILE = "transitions.safetensors"


class Transitions:
    """A sparse (items, items) table, with an item's followers in its row."""

    def __init__(self, arrays: dict[str, NDArray[Any]]) -> None:
        self.arrays, self.damping = arrays, arrays["damping"]

    @classmethod
    def count(cls, training: Log) -> Transitions:
        size, who, what = len(training.items), training.who, training.what.astype(np.int32)
        table = csr_array((size, size), dtype=np.float32)
        for gap in range(1, REACH + 1):
            same = who[:-gap] == who[gap:]
            weights = np.full(same.sum(), FADE ** (gap - 1), np.float32)
            table += csr_array((weights, (what[:-gap][same], what[gap:][same])), (size, size))
        damping = SCALE / np.sqrt(np.bincount(what, minlength=size) + 1)
        return cls({"data": table.data, "indices": table.indices, "indptr": table.indptr, "damping": damping})

    @classmethod
    def load(cls, assets: Path) -> Transitions | None:
        return cls(load_file(assets / FILE)) if (assets / FILE).exists() else None

    def save(self, assets: Path) -> None:
        save_file(self.arrays, assets / FILE)

    @cached_property
    def followers(self) -> csr_array:
        size = len(self.damping)
        return csr_array((self.arrays["data"], self.arrays["indices"], self.arrays["indptr"]), (size, size))

    def evidence(self, rows: Ids, items: Ids, ages: Ids) -> tuple[Ids, Ids, NDArray[Any]]:
        """`(history, item, strength)` for each item that ever followed one of a history's latest."""
        rows, items, ages = (array[ages < LATEST] for array in (rows, items, ages))
        weights = (self.damping[items] * AGEING**ages).astype(np.float32)
        places = rows.astype(np.int32), items.astype(np.int32)  # Wider ones would have the table copied.
        latest = csr_array((weights, places), (rows.max() + 1, len(self.damping)))
        found = (latest @ self.followers).tocoo()
        return found.row, found.col, np.log1p(found.data)

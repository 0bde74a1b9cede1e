"""Counts of which item came soon after which. They recall rare pairs that a narrow model smooths away."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.tasks.recommend.log import Ids, Log

REACH = 4  # events after an item that count as following it
FADE = 0.7  # for each event in between
LATEST = 8  # items of a history whose followers are looked up
AGEING = 0.6
SCALE = 8


class Transitions:
    """A sparse (items, items) table: the followers of item `i` lie from `offsets[i]` to `offsets[i + 1]`."""

    def __init__(self, training: Log) -> None:
        self.size = size = len(training.items)
        who, what = training.who, training.what.astype(np.int64)
        # With the gap in its low digits, one array sorted in place is all that a large log needs.
        keys = np.concatenate(
            [
                ((what[:-n] * size + what[n:]) * REACH + n - 1)[who[:-n] == who[n:]]
                for n in range(1, REACH + 1)
            ]
        )
        keys.sort()
        weights = (FADE ** np.arange(REACH, dtype=np.float32))[keys % REACH]
        keys //= REACH
        keys, self.weights = _summed(keys, weights)
        self.offsets = keys.searchsorted(np.arange(size + 1) * size)
        self.followers = (keys % size).astype(np.int32)
        self.damping = SCALE / np.sqrt(np.bincount(what, minlength=size) + 1)

    def evidence(self, rows: Ids, items: Ids, ages: Ids) -> tuple[Ids, Ids, NDArray[Any]]:
        """`(history, item, strength)` for each item that ever followed one of a history's latest."""
        rows, items, ages = (array[ages < LATEST] for array in (rows, items, ages))
        counts = self.offsets[items + 1] - self.offsets[items]
        entries = np.arange(counts.sum()) + (self.offsets[items + 1] - counts.cumsum()).repeat(counts)
        keys = rows.repeat(counts) * self.size + self.followers[entries]
        weights = self.weights[entries] * (self.damping[items] * AGEING**ages).repeat(counts)
        order = keys.argsort(kind="stable")
        keys, weights = _summed(keys[order], weights[order])
        return keys // self.size, keys % self.size, np.log1p(weights, dtype=np.float32)


def _summed(keys: Ids, weights: NDArray[Any]) -> tuple[Ids, NDArray[Any]]:
    """Each distinct one of the sorted keys, with the sum of its weights."""
    first = np.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    return keys[first], np.add.reduceat(weights, np.flatnonzero(first))

"""Which examples make which batch. The answer depends only on the seed and the batch's number."""

from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from trainkit.data.base import Data, Examples
from trainkit.errors import InputError

type Indices = NDArray[np.integer[Any]]

GROWTH = 1.05  # Lengths within this ratio count as equal, so that they can trade places between epochs.
ENOUGH = 128  # examples, at which a step of decoding no longer spends its time fetching the weights
TOGETHER = 4  # examples of one group in a row, at most, so that a batch stays varied
MOST_LISTED = 2**18  # examples of vast data, beyond which their order is computed and never held


class BatchPlan:
    """Batch boundaries are cut once, so every epoch has as many batches and any batch can be sought."""

    def __init__(
        self,
        count: int,
        lengths: Indices | None,
        size: int | None,
        tokens: int | None,
        seed: int = 0,
        pads: bool = True,
        groups: Indices | None = None,
    ) -> None:
        self.count, self.seed, self._groups = count, seed, groups
        self._epoch = -1
        self._buckets: NDArray[np.uint16] | None
        self._buckets, widths = _bucket(lengths) if lengths is not None and count else (None, None)
        longest = 0 if widths is None else int(widths.max())
        self._sorts = pads or bool(tokens and (not size or size * longest > tokens))
        if tokens and self._sorts and self._buckets is not None and widths is not None:
            self.bounds = _cut(np.bincount(self._buckets, minlength=len(widths)), widths, size, tokens)
        else:
            self.bounds = np.append(np.arange(0, count, size), count)

    @classmethod
    def of(cls, examples: Examples, data: Data, seed: int = 0) -> BatchPlan:
        lengths = getattr(examples, "lengths", None)
        if not data.batch_size and not data.batch_tokens:
            raise InputError("Set data.batch_size or data.batch_tokens.")
        if data.batch_tokens and lengths is None:
            raise InputError("data.batch_tokens needs examples that have `lengths`. Use data.batch_size.")
        if data.vast and data.batch_size and len(examples) > MOST_LISTED:
            return VastPlan(len(examples), data.batch_size, seed)
        lengths = None if lengths is None else np.asarray(lengths)
        groups = getattr(examples, "prefix_groups", None)
        return cls(len(examples), lengths, data.batch_size, data.batch_tokens, seed, data.pads, groups)

    def __len__(self) -> int:
        """Batches in an epoch."""
        return len(self.bounds) - 1

    def __getitem__(self, number: int) -> Indices:
        """The examples of a batch, where `number` counts from the start of training."""
        epoch, position = divmod(number, len(self))
        if epoch != self._epoch:
            self._shuffle(epoch)
        batch = self._batches[position]
        return self._order[self.bounds[batch] : self.bounds[batch + 1]]

    def in_order(self, joined: int = 1) -> list[Indices]:
        """One pass without shuffling, shortest first, with up to `joined` small batches as one."""
        order = np.arange(self.count) if self._buckets is None else np.argsort(self._buckets, kind="stable")
        starts = [0]  # the first batch of each group
        for batch in range(1, len(self)):
            if batch - starts[-1] == joined or self.bounds[batch + 1] - self.bounds[starts[-1]] > ENOUGH:
                starts.append(batch)
        return np.split(order, self.bounds[starts[1:]]) if self.count else []

    def _shuffle(self, epoch: int) -> None:
        random = np.random.default_rng([self.seed, epoch])
        self._order = np.arange(self.count, dtype=np.uint32)
        random.shuffle(self._order)
        if self._groups is not None:
            self._order = self._order[gathered(self._groups[self._order], TOGETHER)]
        if self._sorts and self._buckets is not None:
            self._order = self._order[np.argsort(self._buckets[self._order], kind="stable")]
        self._batches = random.permutation(len(self))
        self._epoch = epoch


class VastPlan(BatchPlan):
    """Batches of one size, in the same memory for any number of examples."""

    def __init__(self, count: int, size: int, seed: int = 0) -> None:
        self.count, self.size, self.seed = count, size, seed

    @override
    def __len__(self) -> int:
        return -(-self.count // self.size)

    @override
    def __getitem__(self, number: int) -> Indices:
        """A Feistel network shuffles all numbers of some bits, again while one is too large."""
        epoch, position = divmod(number, len(self))
        keys = np.random.default_rng([self.seed, epoch]).integers(2**64, size=6, dtype=np.uint64) | 1
        half = (self.count.bit_length() + 1) // 2
        order = np.arange(position * self.size, min((position + 1) * self.size, self.count), dtype=np.uint64)
        pending = np.ones(len(order), bool)
        while pending.any():
            left, right = np.divmod(order[pending], 2**half)
            for key in keys:
                left, right = right, left ^ ((right ^ key) * key >> (64 - half))
            order[pending] = left << half | right
            pending = order >= self.count
        return order.astype(np.int64)

    @override
    def in_order(self, joined: int = 1) -> list[Indices]:
        return BatchPlan(self.count, None, self.size, None).in_order(joined)


def gathered(groups: Indices, most: int | None = None) -> Indices:
    """An order in which the members of a group move up behind its first, at `most` so many in a row."""
    by_group = np.argsort(groups, kind="stable")
    places = np.arange(len(groups))
    rank = places - groups[by_group].searchsorted(groups[by_group])
    leaders = np.empty_like(by_group)
    leaders[by_group] = by_group[places - rank % (most or len(groups))]
    return np.argsort(leaders, kind="stable")


def _bucket(lengths: Indices) -> tuple[NDArray[np.uint16], NDArray[np.int64]]:
    """Each example's bucket, and a bound on the length in each bucket. 16 bits make for a radix sort."""
    sides = lengths.reshape(len(lengths), -1)
    every = np.arange(sides.max() + 1)
    grade = (np.log(np.maximum(every, 1)) / np.log(GROWTH)).clip(max=255).astype(np.uint16)
    longest = sides.max(axis=1)
    # Pairs are sorted by their longer side and then by which side that is, which spares padding on both.
    tilt = (grade[sides[:, 0]].view(np.int16) - grade[sides[:, -1]].view(np.int16)).clip(-128, 127) + 128
    seen = np.flatnonzero(np.bincount(longest))
    widths = np.ones(256, np.int64)
    np.maximum.at(widths, grade[seen], seen)
    return grade[longest] << 8 | tilt.view(np.uint16), widths.repeat(256)


def _cut(counts: Indices, widths: Indices, size: int | None, tokens: int) -> Indices:
    """Fill each batch while its rows times its widest row stay within `tokens`."""
    bounds, placed = [0], 0
    for bucket in np.flatnonzero(counts):
        room = max(1, min(tokens // int(widths[bucket]), size or tokens))
        if placed - bounds[-1] >= room:
            bounds.append(placed)
        placed += int(counts[bucket])
        bounds += range(bounds[-1] + room, placed, room)
    return np.array([*bounds, placed])

"""Sequences laid end to end, so that only attention ever works on padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from trainkit.nn.linear import ONEDNN, ROWS

MULTIPLE = ROWS if ONEDNN else 8
"""oneDNN keeps a kernel for each shape. Without it, filler is only wasted work."""


def coarse(size: int, least: int = 1, steps: int = 4) -> int:
    """Round up to a multiple of `least`, on a ladder with so many `steps` in each doubling."""
    unit = max(least, (1 << size.bit_length()) // (2 * steps))
    return size + -size % unit


@dataclass
class Packing:
    """Maps between packed rows and a padded (batch, time) grid.

    Filler rows round the number of rows up, so that matrix products come in few shapes.
    """

    mask: Tensor  # (batch, time), true at real positions
    positions: Tensor  # (rows,) each row's place in its sequence
    cells: Tensor  # (rows,) each row's place in the flattened grid
    rows: Tensor  # (batch * time,) each cell's row
    real: Tensor  # (rows,) false at filler
    bounds: Tensor  # (batch + 1,) the row at which each sequence starts, and then where the last ends

    @classmethod
    def of(cls, lengths: Sequence[int]) -> Packing:
        """For sequences of these lengths, each at least 1."""
        count = sum(lengths)
        return cls._laid_out(
            np.array(lengths), max(lengths), count + (-count % MULTIPLE if count > ROWS else 0)
        )

    def rounded(self, time: int) -> Packing:
        """With empty sequences, a grid of at least `time` and more filler, so that few shapes occur."""
        lengths = np.diff(self.bounds.numpy())
        lengths = np.pad(lengths, (0, coarse(len(lengths), 8, steps=2) - len(lengths)))
        return self._laid_out(lengths, coarse(time, 8, steps=2), coarse(len(self.cells), 8))

    @classmethod
    def _laid_out(cls, lengths: NDArray[Any], time: int, count: int) -> Packing:
        mask = np.arange(time) < lengths[:, None]
        real = np.flatnonzero(mask)
        cells = np.pad(real, (0, count - len(real)))
        rows = np.zeros(mask.size, np.int64)
        rows[real] = np.arange(len(real))
        bounds = np.cumulative_sum(lengths, dtype=np.int32, include_initial=True)
        return cls(
            *map(torch.from_numpy, (mask, cells % time, cells, rows, np.arange(count) < len(real), bounds))
        )

    def join(self, sequences: Sequence[NDArray[Any]], fill: int = 0) -> Tensor:
        """Sequences of ids as one (rows,) tensor."""
        return self.filled(torch.from_numpy(np.concatenate(sequences, dtype=np.int64)), fill)

    def filled(self, values: Tensor, fill: int = 0) -> Tensor:
        return F.pad(values, (0, len(self.cells) - len(values)), value=fill)

    def pad(self, x: Tensor) -> Tensor:
        """(rows, width) to (batch, time, width). Padding holds arbitrary values: mask it."""
        return _Gather.apply(x, self.rows, self.cells, self.real).unflatten(0, self.mask.shape)

    def pack(self, x: Tensor) -> Tensor:
        """(batch, time, width) to (rows, width). Filler holds arbitrary values: keep it out of the loss."""
        return _Gather.apply(x.flatten(0, 1), self.cells, self.rows, self.mask.flatten())


class _Gather(torch.autograd.Function):
    """A gather whose gradient is a gather too, where autograd would use a far slower scatter."""

    @staticmethod
    @override
    def forward(ctx: Any, x: Tensor, index: Tensor, inverse: Tensor, real: Tensor) -> Tensor:
        ctx.save_for_backward(inverse, real)
        return x.index_select(0, index)

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inverse, real = ctx.saved_tensors
        return grad.index_select(0, inverse).mul_(real[:, None].to(grad.dtype)), None, None, None

"""Sequences laid end to end, so that only attention ever works on padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainkit.nn.linear import ONEDNN, ROWS

MULTIPLE = ROWS if ONEDNN else 8
"""oneDNN keeps a kernel for each shape. Without it, filler is only wasted work."""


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

    @classmethod
    def of(cls, lengths: Sequence[int]) -> Packing:
        """For sequences of these lengths, each at least 1."""
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
        real = np.flatnonzero(mask)
        cells = np.pad(real, (0, -len(real) % MULTIPLE if len(real) > ROWS else 0))
        rows = np.zeros(mask.size, np.int64)
        rows[real] = np.arange(len(real))
        parts = mask, cells % mask.shape[1], cells, rows, np.arange(len(cells)) < len(real)
        return cls(*map(torch.from_numpy, parts))

    def join(self, sequences: Sequence[NDArray[Any]], fill: int = 0) -> Tensor:
        """Sequences of ids as one (rows,) tensor."""
        ids = np.concatenate(sequences, dtype=np.int64)
        return torch.from_numpy(np.append(ids, np.full(len(self.cells) - len(ids), fill)))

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

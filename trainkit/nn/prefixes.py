"""A batch as a tree of tokens, in which a prefix that several sequences share is computed once.

Each node is one row, with its depth as its position, and attends to its ancestors. In sorted order, a
sequence shares most with the one before it, so the rows that it adds lie together: they are its branch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, override

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from trainkit.nn.linear import ONEDNN
from trainkit.nn.loss import IGNORE

type Ids = NDArray[np.integer[Any]]

MULTIPLE = 32  # oneDNN keeps a kernel for each shape, so sizes are rounded up to this.
ROW_MULTIPLE = MULTIPLE if ONEDNN else 8  # Without it, filler is only wasted work.
BLOCK = 96  # queries at a time: their weights stay in the cache, and later keys are never touched


class Branch(NamedTuple):
    sequence: int
    first_row: int
    shared: int
    """How many tokens lie on earlier branches."""
    length: int


@dataclass
class PrefixTree:
    ids: Tensor  # (rows,), with filler at the end
    positions: Tensor  # (rows,)
    grid: Tensor  # (sequences, time) each token's row; padding has row 0
    cells: Tensor  # (rows,) a place of each row in the flattened grid
    branches: list[Branch]
    longest: int

    @classmethod
    def of(cls, sequences: Sequence[Ids]) -> Self:
        """For sequences of at least one token."""
        sequences = [sequence.astype(np.int64) for sequence in sequences]
        longest = max(map(len, sequences))
        grid = np.zeros((len(sequences), longest), np.int64)
        branches, rows, before = [], 0, None
        for number in sorted(range(len(sequences)), key=lambda number: sequences[number].tobytes()):
            length, shared = len(sequences[number]), 0
            if before is not None:
                shared = _shared_length(sequences[before], sequences[number])
                grid[number, :shared] = grid[before, :shared]
            grid[number, shared:length] = np.arange(rows, rows + length - shared)
            if length > shared:
                branches.append(Branch(number, rows, shared, length))
            rows, before = rows + length - shared, number

        ids = _joined([sequences[b.sequence][b.shared :] for b in branches])
        cells = _joined([b.sequence * longest + np.arange(b.shared, b.length) for b in branches])
        return cls(ids, cells % longest, torch.from_numpy(grid), cells, branches, longest)

    def to(self, device: torch.device) -> Self:
        moved: dict[str, Any] = {
            name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor)
        }
        return replace(self, **moved)

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float, dropout: float) -> Tensor:
        """Causal attention along every sequence, on (rows, heads, width). Queries may share keys."""
        if q.is_cpu and not dropout:
            with torch.autocast("cpu", enabled=False):
                return _Attention.apply(q, k, v, scale, self)
        q, k, v = (x.to(v.dtype).index_select(0, self.grid.flatten()) for x in (q, k, v))
        q, k, v = (x.unflatten(0, self.grid.shape).transpose(1, 2) for x in (q, k, v))
        out = F.scaled_dot_product_attention(q, k, v, None, dropout, True, scale=scale, enable_gqa=True)
        return out.transpose(1, 2).flatten(0, 1).index_select(0, self.cells)


@dataclass
class Targets:
    """The tokens to predict. A row that predicts for several sequences is listed for each."""

    tree: PrefixTree
    cells: Tensor  # (targets,) the place in the flattened grid that predicts each
    ids: Tensor  # (targets,), with IGNORE as filler

    @classmethod
    def of(cls, sequences: Sequence[Ids], trained: Sequence[NDArray[np.bool_]] | None = None) -> Self:
        """`trained` marks the tokens that have a loss, by default all. A first token never has one."""
        masks = trained or [np.ones(len(sequence), bool) for sequence in sequences]
        places = [np.flatnonzero(mask[1:]) for mask in masks]
        pairs = list(zip(sequences, places, strict=True))
        tree = PrefixTree.of([sequence[: place.max(initial=0) + 1] for sequence, place in pairs])
        cells = _joined([number * tree.longest + place for number, place in enumerate(places)])
        return cls(tree, cells, _joined([sequence[place + 1] for sequence, place in pairs], IGNORE))


def _shared_length(first: Ids, second: Ids) -> int:
    length = min(len(first), len(second))
    differing = np.flatnonzero(first[:length] != second[:length])
    return int(differing[0]) if len(differing) else length


def _joined(parts: list[Ids], filler: int = 0) -> Tensor:
    values = np.concatenate(parts, dtype=np.int64)
    return torch.from_numpy(np.pad(values, (0, -len(values) % ROW_MULTIPLE), constant_values=filler))


class _Attention(torch.autograd.Function):
    """Branch by branch, without padding. The weights are computed again for the backward pass.

    The queries that share a head of keys lie together, as (key heads, rows * group, width).
    """

    @staticmethod
    @override
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, scale: float, tree: PrefixTree) -> Tensor:
        ctx.scale, ctx.tree, rows = scale, tree, len(q)
        q = _grouped((q * scale).to(v.dtype), k.shape[1])
        # Softmax ignores what all keys have in common, which in 16 bits would drown their differences.
        k = _grouped((k - k.mean(0)).to(v.dtype), k.shape[1])
        v = _grouped(v, v.shape[1])
        out = v.new_zeros(*q.shape[:2], v.shape[2])
        for branch, path in _paths(tree):
            keys, values = k.index_select(1, path), v.index_select(1, path)
            for block, weights in _weights(q, keys, branch, q.shape[1] // rows):
                out[:, block] = torch.bmm(weights, values[:, : weights.shape[2]])
        ctx.save_for_backward(q, k, v)
        return _ungrouped(out, rows)

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (q, k, v), rows = ctx.saved_tensors, len(grad)
        grad, grad_q = _grouped(grad, len(k)), torch.zeros_like(q)
        precise = torch.promote_types(q.dtype, torch.float32)
        grad_k, grad_v = (x.new_zeros(rows, len(x), x.shape[2], dtype=precise) for x in (k, v))
        for branch, path in _paths(ctx.tree):
            keys, values = k.index_select(1, path), v.index_select(1, path)
            grad_keys, grad_values = (torch.zeros_like(x, dtype=precise) for x in (keys, values))
            for block, weights in _weights(q, keys, branch, q.shape[1] // rows):
                seen = slice(weights.shape[2])
                grad_values[:, seen] += torch.bmm(grad[:, block].mT, weights).mT
                scores = torch.bmm(grad[:, block], values[:, seen].mT)
                scores = torch._softmax_backward_data(scores, weights, 2, weights.dtype)
                grad_q[:, block] = torch.bmm(scores, keys[:, seen])
                grad_keys[:, seen] += torch.bmm(q[:, block].mT, scores).mT
            grad_k.index_add_(0, path, grad_keys.transpose(0, 1))
            grad_v.index_add_(0, path, grad_values.transpose(0, 1))
        return _ungrouped(grad_q.mul_(ctx.scale), rows), grad_k, grad_v, None, None


def _grouped(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(1, (heads, -1)).transpose(0, 1).contiguous().flatten(1, 2)


def _ungrouped(x: Tensor, rows: int) -> Tensor:
    return x.unflatten(1, (rows, -1)).transpose(0, 1).contiguous().flatten(1, 2)


def _paths(tree: PrefixTree) -> Iterator[tuple[Branch, Tensor]]:
    """Each branch with the rows of its whole sequence, and filler that lies in the future of them all."""
    for branch in tree.branches:
        yield branch, F.pad(tree.grid[branch.sequence, : branch.length], (0, -branch.length % MULTIPLE))


def _weights(q: Tensor, keys: Tensor, branch: Branch, group: int) -> Iterator[tuple[slice, Tensor]]:
    """For each block of a branch's queries, its place in `q` and its weights over the keys so far."""
    future = FUTURE[q.dtype]
    for start in range(branch.shared, branch.length, BLOCK):
        count, row = min(BLOCK, branch.length - start), branch.first_row + start - branch.shared
        end = start + count + -(start + count) % MULTIPLE
        block = slice(row * group, (row + count) * group)
        scores = torch.bmm(q[:, block], keys[:, :end].mT)
        scores.unflatten(1, (count, group))[..., start:].add_(future[:count, None, : end - start])
        yield block, scores.softmax(2)


FUTURE = {
    dtype: torch.full((BLOCK, BLOCK + MULTIPLE), -torch.inf, dtype=dtype).triu(1)
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
}

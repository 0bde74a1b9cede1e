"""An item's score for a history: its best dot product with any of the history's vectors."""

from collections.abc import Iterator
from typing import Any, override

import torch
from torch import Tensor

from trainkit.nn.linear import ONEDNN, ROWS, product, weight_gradient


def best_products(queries: Tensor, table: Tensor) -> Tensor:
    """queries (batch, vectors, width) with a table (items, width), or with one for each history."""
    with torch.autocast(table.device.type, enabled=False):  # Half precision would make ties.
        queries, table = queries.float(), table.float()
        if table.dim() == 3:
            return (queries @ table.mT).amax(1)
        return _Best.apply(queries.transpose(0, 1).contiguous(), table, torch.is_grad_enabled())


def in_chunks(queries: Tensor, table: Tensor, size: int) -> Iterator[Tensor]:
    """`best_products` for `size` histories at a time, without gradients. The table is converted once."""
    queries, table = queries.detach(), table.detach().float()
    if table.dim() == 3:
        yield from map(best_products, queries.split(size), table.split(size), strict=True)
        return
    packed = table
    if ONEDNN and table.is_cpu and len(queries) >= ROWS and not torch.compiler.is_compiling():
        packed = torch.ops.mkldnn._reorder_linear_weight(table, size)  # as oneDNN would for every product
    for some in queries.split(size):
        yield best_products(some, packed if len(some) >= ROWS else table)


class _Best(torch.autograd.Function):
    """One vector at a time, remembering only which won. All their products at once can fill gigabytes."""

    @staticmethod
    @override
    def forward(ctx: Any, vectors: Tensor, table: Tensor, training: bool) -> Tensor:
        best = product(vectors[0], table)
        winners = torch.zeros_like(best) if training else None  # Floats, whose arithmetic is vectorised.
        for number in range(1, len(vectors)):
            scores = product(vectors[number], table)
            if winners is not None:
                wins = torch.gt(scores, best, out=torch.empty_like(best))
                torch.maximum(winners, wins.mul_(number), out=winners)
            torch.maximum(best, scores, out=best)
        ctx.save_for_backward(vectors, table, winners)
        return best

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        vectors, table, winners = ctx.saved_tensors
        grad_vectors, grad_table, share = map(torch.zeros_like, (vectors, table, winners))
        for number, vector in enumerate(vectors):
            torch.eq(winners, number, out=share).mul_(grad)
            grad_vectors[number] = product(share, table.T)
            grad_table += weight_gradient(share, vector)
        return grad_vectors, grad_table, None

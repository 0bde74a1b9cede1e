"""The next word's distribution: generated, or copied. Training takes from it the target's share alone."""

from dataclasses import dataclass
from typing import Any, override

import torch
from torch import Tensor

from trainkit.nn.linear import ROWS, product, weight_gradient
from trainkit.nn.loss import CHUNK
from trainkit.tasks.keyphrase.batches import Targets, grid
from trainkit.tasks.keyphrase.examples import UNKNOWN

NEVER = -1e9
"""The logarithm of 0, but finite, so that a softmax over nothing stays finite too."""


@dataclass
class Mixture:
    """The distribution of the next word, in parts. Its tensors begin with (batch, steps)."""

    hidden: Tensor
    """What the output layer generates from."""
    generate: Tensor
    """The log-probability of generating."""
    copies: list[tuple[Tensor, Tensor]]
    """For each memory, its ids and the log-probability of copying each of its places."""

    def log_likelihood(self, output: Tensor, targets: Targets) -> Tensor:
        """Of the targets alone, and 0 at padding. Only real words meet the output layer."""
        packing, ids = targets.by_document, grid(targets.ids, targets.by_document)
        writable = known(targets.ids, len(output))[:, None]
        generated = _Generated.apply(packing.pack(self.hidden), output, writable)
        ways = [self.generate + packing.pad(generated)[..., 0]]
        if self.copies:  # Then a word beyond the vocabulary is itself, where otherwise it is UNKNOWN.
            ways[0] = ways[0].masked_fill(ids >= len(output), NEVER)
        for words, weights in self.copies:
            ways.append(weights.masked_fill(words[:, None] != ids[..., None], NEVER).logsumexp(2))
        return torch.stack(ways).logsumexp(0) * packing.mask

    def probabilities(self, output: Tensor, size: int) -> Tensor:
        """Of every word, in a vocabulary extended to `size`."""
        every = self.generate.new_zeros(*self.generate.shape, size)
        generated = product(self.hidden, output).softmax(2, dtype=every.dtype)
        every[..., : len(output)] = generated * self.generate.exp()[..., None]
        for words, weights in self.copies:
            every.scatter_add_(2, words[:, None].expand_as(weights), weights.exp())
        return every


def known(ids: Tensor, size: int) -> Tensor:
    return ids.masked_fill(ids >= size, UNKNOWN)


class _Generated(torch.autograd.Function):
    """Each row's log-probability of its id under `softmax(rows @ weight.T)`, a few rows at a time.

    Unlike in `nn.loss`, a row's gradient depends on what copying adds, so backward makes the logits again.
    """

    @staticmethod
    @override
    def forward(ctx: Any, rows: Tensor, weight: Tensor, ids: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight, ids)
        ctx.size = max(1, CHUNK["cpu" if rows.is_cpu else "other"] // len(weight) // ROWS) * ROWS
        chunks = zip(rows.split(ctx.size), ids.split(ctx.size), strict=True)
        return torch.cat(
            [product(x, weight).log_softmax(1, dtype=torch.float32).gather(1, own) for x, own in chunks]
        )

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        rows, weight, ids = ctx.saved_tensors
        grad_rows, grad_weight = [], torch.zeros_like(weight)
        chunks = (whole.split(ctx.size) for whole in (rows.to(weight.dtype), ids, grad))
        for x, own, scale in zip(*chunks, strict=True):
            grad_logits = product(x, weight).softmax(1).mul_(-scale).scatter_add_(1, own, scale)
            grad_rows.append(product(grad_logits, weight.T))
            grad_weight += weight_gradient(grad_logits, x)
        return torch.cat(grad_rows), grad_weight, None

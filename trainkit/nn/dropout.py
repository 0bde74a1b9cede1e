"""Dropout whose random bits come in bulk. On a CPU, torch spends longer on them than on a layer."""

from typing import Any, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


def dropout(x: Tensor, p: float, training: bool = True) -> Tensor:
    if not training or p == 0:
        return x
    if not x.is_cpu or p == 1 or torch.compiler.is_compiling():
        return F.dropout(x, p)
    # Seeded from torch, so that reseeding and gradient checkpointing govern it too.
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = generator.random_raw(x.numel() // 4 + 1).view(np.int16)[: x.numel()]
    dropped = min(round(p * 2**16), 2**16 - 1)
    kept = torch.from_numpy((bits >= dropped - 2**15).view(np.uint8)).view(x.shape)
    return _Mask.apply(x, kept, 2**16 / (2**16 - dropped))


class _Mask(torch.autograd.Function):
    """`x * kept * scale`, which remembers a byte for each value where autograd would keep a float."""

    @staticmethod
    @override
    def forward(ctx: Any, x: Tensor, kept: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(kept)
        ctx.scale = scale
        return kept.to(x.dtype).mul_(x).mul_(scale)

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0].to(grad.dtype).mul_(grad).mul_(ctx.scale), None, None


class Dropout(nn.Dropout):
    @override
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)

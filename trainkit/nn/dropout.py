"""Dropout whose random bits come in bulk. On a CPU, torch spends longer on them than on a layer."""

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
    mask = torch.from_numpy(bits).view(x.shape).float().ge_(dropped - 2**15)
    return x * mask.mul_(2**16 / (2**16 - dropped)).to(x.dtype)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)

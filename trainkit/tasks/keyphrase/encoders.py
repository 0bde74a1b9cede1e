"""Two ways from a text's embedded words to a state for each word and a vector for the whole."""

from typing import override

import torch
from torch import Tensor, nn

from trainkit.nn.linear import Linear
from trainkit.nn.packing import Packing
from trainkit.nn.transformer import Stack, sinusoids


class TransformerEncoder(nn.Module):
    """Each word first sees its two neighbours, which mark a phrase's ends and take attention long to find."""

    def __init__(self, inputs: int, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.window = Linear(3 * inputs, width)
        self.stack = Stack(layers, width, heads, 2 * width, dropout)

    @override
    def forward(self, x: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        """(rows, inputs) to (texts, time, width) and (texts, width)."""
        inside = packing.positions[:, None] > 0
        x = self.window(torch.cat([x.roll(1, 0) * inside, x, (x * inside).roll(-1, 0)], dim=1))
        places = sinusoids(torch.arange(packing.mask.shape[1], device=x.device), x.shape[1])
        states = packing.pad(self.stack(x + places.index_select(0, packing.positions), packing))
        shares = packing.mask / packing.mask.sum(1, keepdim=True)
        return states, (shares[:, None].to(states.dtype) @ states)[:, 0]


class GRU(nn.GRU):
    """Always in full precision, since autocast would give cuDNN float16 even when bfloat16 is asked for."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width, batch_first=True)

    def run(self, x: Tensor, start: Tensor | None = None) -> Tensor:
        kind = next(self.parameters()).dtype
        with torch.autocast(x.device.type, enabled=False):
            return self(x.to(kind), None if start is None else start[None].to(kind))[0]


class RecurrentEncoder(nn.Module):
    """A bidirectional GRU. Reversing each text within its length spares torch's slow packed sequences."""

    def __init__(self, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        sizes = [inputs] + [width] * (layers - 1)
        self.forwards = nn.ModuleList(GRU(size, width // 2) for size in sizes)
        self.backwards = nn.ModuleList(GRU(size, width // 2) for size in sizes)

    @override
    def forward(self, x: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        x, last = packing.pad(x), packing.mask.sum(1)[:, None, None] - 1
        mirror = (last - torch.arange(x.shape[1], device=x.device)[:, None]) % x.shape[1]
        for forward, backward in zip(self.forwards, self.backwards, strict=True):
            assert isinstance(forward, GRU) and isinstance(backward, GRU)
            ahead, back = forward.run(x), backward.run(x.take_along_dim(mirror, 1))
            x = torch.cat([ahead, back.take_along_dim(mirror, 1)], dim=2)
        return x, torch.cat([states.take_along_dim(last, 1)[:, 0] for states in (ahead, back)], dim=1)

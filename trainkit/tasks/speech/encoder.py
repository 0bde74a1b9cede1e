"""The speech encoder: two strided convolutions, then Transformer layers with a convolution before each."""

from dataclasses import dataclass
from typing import Self, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.nn.dropout import Dropout
from trainkit.nn.linear import Linear
from trainkit.nn.packing import Packing
from trainkit.nn.transformer import Stack
from trainkit.tasks.speech.audio import Mels

STRIDE = 4  # frames of 10 ms in one of the encoder's rows
MARGIN = 2  # frames that a row also sees, on each side


def rows_in(frames: int) -> int:
    return -(-frames // STRIDE)


@dataclass
class Frames:
    """A batch of clips."""

    mels: Tensor  # (batch, time, bands), each clip between two margins
    real: Tensor  # (batch, time), false in margins and padding
    lengths: tuple[int, ...]  # the rows of each clip
    packing: Packing

    @classmethod
    def of(cls, clips: list[Mels]) -> Self:
        lengths = tuple(rows_in(len(clip)) for clip in clips)
        real = np.zeros((len(clips), STRIDE * max(lengths) + 2 * MARGIN), bool)
        mels = np.zeros((*real.shape, clips[0].shape[1]), np.float16)
        for index, clip in enumerate(clips):
            place = index, slice(MARGIN, MARGIN + len(clip))
            mels[place], real[place] = clip, True
        return cls(torch.from_numpy(mels), torch.from_numpy(real), lengths, Packing.of(lengths))

    def to(self, device: torch.device) -> Frames:
        packing = Packing(**{name: tensor.to(device) for name, tensor in vars(self.packing).items()})
        return Frames(self.mels.to(device), self.real.to(device), self.lengths, packing)


class Subsampling(nn.Module):
    """Convolutions of 4 and then 3 taps, each of stride 2, as matrix products over stacked frames."""

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.first = Linear(4 * bands, width)
        self.second = Linear(3 * width, width)
        self.norm = nn.LayerNorm(width)

    @override
    def forward(self, features: Tensor, packing: Packing) -> Tensor:
        """(batch, time, bands) to (rows, width)."""
        clips = packing.cells // packing.mask.shape[1]
        starts = clips * features.shape[1] + STRIDE * packing.positions
        taps = torch.arange(STRIDE + 2 * MARGIN, device=features.device).unfold(0, 4, 2)
        stacked = features.flatten(0, 1).index_select(0, (starts[:, None, None] + taps).flatten())
        x = self.first(stacked.view(-1, self.first.in_features)).relu()
        return self.norm(self.second(x.view(-1, self.second.in_features)))


class Convolution(nn.Module):
    """Mixes each row with its neighbours. It is all that the model knows of order, so any length works."""

    def __init__(self, width: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.depthwise = nn.Conv2d(width, width, (1, kernel), padding=(0, kernel // 2), groups=width)
        self.pointwise = Linear(width, width)
        self.dropout = Dropout(dropout)

    @override
    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        grid = packing.pad(self.norm(x)) * packing.mask[..., None]
        # As an image one pixel high with its channels last, the grid needs no transposing.
        grid = self.depthwise(grid[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
        return x + self.dropout(self.pointwise(F.silu(packing.pack(grid))))


class Context(Stack):
    def __init__(
        self, layers: int, width: int, heads: int, feedforward: int, kernel: int, dropout: float
    ) -> None:
        super().__init__(layers, width, heads, feedforward, dropout)
        self.convolutions = nn.ModuleList(Convolution(width, kernel, dropout) for _ in range(layers))

    @override
    def forward(self, x: Tensor, packing: Packing, source: None = None) -> Tensor:  # type: ignore[override]
        for convolution, layer in zip(self.convolutions, self.layers, strict=True):
            x = layer(convolution(x, packing), packing)
        return self.norm(x)

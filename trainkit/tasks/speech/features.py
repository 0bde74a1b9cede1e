"""What is done to a batch of frames before the encoder: normalising, and in training, distorting.

All of it works on whole (batch, time, bands) grids on the model's device, so no step waits for it.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from trainkit.tasks.speech.audio import KNEE, LOWEST, Filterbank

# In the unit of log-mel frames, which is 4.3 dB.
AUDIBLE = 14  # below the loudest frame
DEPTH = 8  # below a band's mean
SPREAD = 3  # about the standard deviation of speech

TIME_MASK = 10  # frames at most
BAND_MASKS = 2
RIPPLES = 6  # in the equaliser's curve


def normalise(mels: Tensor, real: Tensor) -> Tensor:
    """Without each band's mean, which is mostly the microphone and the volume. Padding becomes zero.

    Digital silence would drag that mean down, so it is left out. The scale is fixed, since dividing by
    a band's deviation would blow up the bands that a telephone recording leaves empty.
    """
    x, real = mels.float(), real[..., None]
    level = x.amax(2, keepdim=True).masked_fill(~real, -math.inf)
    audible = (level > level.amax(1, keepdim=True) - AUDIBLE).float()
    mean = (x * audible).sum(1, keepdim=True) / audible.sum(1, keepdim=True)
    return (x - mean).clamp_(min=-DEPTH).mul_(real / SPREAD)


def warping(filterbank: Filterbank, factors: Tensor) -> Tensor:
    """For each factor, the (bands, bands) matrix that multiplies every frequency by it."""
    bands = torch.arange(filterbank.bands, device=factors.device)
    centres = (KNEE + LOWEST) * filterbank.ratio ** (bands + 1) - KNEE
    sources = ((KNEE + centres / factors[:, None]) / (KNEE + LOWEST)).log() / math.log(filterbank.ratio) - 1
    return (1 - (sources.clamp(0, len(bands) - 1)[:, None] - bands[:, None]).abs()).relu()


@dataclass(frozen=True)
class Augmentation:
    """Other voices, microphones and backgrounds, and then SpecAugment (Park et al., 2019).

    The loop seeds torch for each batch, so a resumed run draws the same.
    """

    filterbank: Filterbank
    warp: float
    equalise: float
    mix: float
    time_masks: float
    band_masks: float

    def __call__(self, x: Tensor, real: Tensor) -> Tensor:
        clips, frames, bands = x.shape
        x = x @ warping(self.filterbank, 1 + self.warp * x.new_empty(clips).uniform_(-1, 1))

        weights = self.mix * x.new_empty(clips, 1, 1).uniform_()
        x = torch.addcmul(x * (1 - weights / 2), weights, x.roll((1, frames // 2), (0, 1)))

        angles = torch.linspace(0, math.pi, bands, device=x.device)
        ripples = (torch.arange(RIPPLES, device=x.device)[:, None] * angles).cos()
        curves = self.equalise * x.new_empty(clips, 1, RIPPLES).normal_() @ ripples
        x = torch.addcmul(curves, x, 1 + 2 * self.equalise * x.new_empty(clips, 1, 1).uniform_(-1, 1))

        return x * self._kept_frames(real)[..., None] * self._kept_bands(x)[:, None]

    def _kept_frames(self, real: Tensor) -> Tensor:
        places, draws = torch.arange(real.shape[1], device=real.device), torch.rand_like(real.float())
        longest = (real.sum(1, keepdim=True) // 5).clamp(max=TIME_MASK)  # A short word must survive.
        widths = (torch.rand_like(draws) * longest).round() * (draws < self.time_masks / (TIME_MASK / 2))
        return real & ((places + widths).cummax(1).values <= places)

    def _kept_bands(self, x: Tensor) -> Tensor:
        places = torch.linspace(0, 1, x.shape[2], device=x.device)
        widths = x.new_empty(len(x), BAND_MASKS, 1).uniform_() * 2 * self.band_masks / BAND_MASKS
        starts = torch.rand_like(widths) * (1 - widths)
        return ((places <= starts) | (places >= starts + widths)).all(1)

"""What is done to a clip's frames on their way to the model: normalising, and in training, distorting."""

import random
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainkit.tasks.speech.audio import Filterbank, Mels

# In the unit of `Mels`, which is 4.3 dB.
AUDIBLE = 14  # below the loudest frame
DEPTH = 8  # below a band's mean
SPREAD = 3  # about the standard deviation of speech

TIME_MASK = 10  # frames at most
BAND_MASKS = 2


def normalise(mels: Mels) -> Tensor:
    """Without each band's mean, which is mostly the microphone and the volume.

    Digital silence would drag that mean down, so it is left out. The scale is fixed, since dividing by
    a band's deviation would blow up the bands that a telephone recording leaves empty.
    """
    x = torch.from_numpy(mels.copy()).float()
    level = x.amax(1, keepdim=True)
    audible = level > level.max() - AUDIBLE
    return x.sub_((x * audible).sum(0) / audible.sum()).clamp_(min=-DEPTH).div_(SPREAD)


@dataclass(frozen=True)
class Augmentation:
    """Speed perturbation and SpecAugment (Park et al., 2019), on the cached frames.

    Playing a clip faster shortens it and raises its frequencies. Drawing the two apart gives more voices.
    The loop seeds `random` for each batch, so a resumed run draws the same.
    """

    tempo: float
    warp: float
    time_masks: float
    band_masks: float

    def __call__(self, mels: Mels, filterbank: Filterbank, shortest: int) -> Tensor:
        """Normalised frames, at least `shortest` of them."""
        length = max(shortest, round(len(mels) / _around_one(self.tempo)))
        x = normalise(mels.take(np.arange(length) * len(mels) // length, axis=0))
        if self.warp:
            x = x @ torch.from_numpy(warping(filterbank, _around_one(self.warp)))
        masked, longest = x.numpy(), min(TIME_MASK, length // 5)  # A short word must survive its masks.
        for _ in range(int(self.time_masks * length / (TIME_MASK / 2) + random.random())):
            masked[_span(length, longest)] = 0
        for _ in range(BAND_MASKS):
            masked[:, _span(filterbank.bands, round(2 * self.band_masks * filterbank.bands / BAND_MASKS))] = 0
        return x


def warping(filterbank: Filterbank, factor: float) -> NDArray[np.float32]:
    """The (bands, bands) matrix that multiplies every frequency by `factor`."""
    centres, bands = filterbank.edges[1:-1], np.arange(filterbank.bands)
    sources = np.interp(centres / factor, centres, bands)
    return np.maximum(0, 1 - abs(sources - bands[:, None]), dtype=np.float32)


def _around_one(change: float) -> float:
    return random.uniform(1 - change, 1 + change)


def _span(size: int, longest: int) -> slice:
    width = random.randint(0, min(size, longest))
    start = random.randint(0, size - width)
    return slice(start, start + width)

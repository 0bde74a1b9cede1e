"""The start of a recording, for TensorBoard to play and to draw."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
lazy from matplotlib import colormaps

from trainkit.tasks.speech.audio import Filterbank, Recording, Wave
from trainkit.tasks.speech.features import normalise

SECONDS = 10


def sound(recording: Recording, rate: int) -> tuple[Wave, int]:
    wave = np.empty(0, np.float32)
    for block in recording.waves(rate):
        if len(wave := np.concatenate([wave, block])) >= SECONDS * rate:
            break
    return wave[: SECONDS * rate].clip(-1, 1), rate


def spectrogram(recording: Recording, filterbank: Filterbank) -> NDArray[Any]:
    """What the model is given, with the low bands at the bottom."""
    mels = torch.from_numpy(next(filterbank.stream([sound(recording, filterbank.rate)[0]])))[None]
    features = normalise(mels, torch.ones(mels.shape[:2], dtype=torch.bool))[0].numpy()
    return colormaps["magma"]((features.T[::-1] + 2) / 5)[..., :3].repeat(4, axis=0).repeat(2, axis=1)

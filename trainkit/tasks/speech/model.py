"""What pre-training and recognition share: the encoder, under the same names, so that `init_from` fits."""

from typing import Annotated

from pydantic import AfterValidator, PositiveInt
from torch import Tensor

from trainkit.errors import InputError
from trainkit.settings import Probability
from trainkit.task import Task
from trainkit.tasks.speech.data import Audio
from trainkit.tasks.speech.encoder import Context, Frames, Subsampling
from trainkit.tasks.speech.features import Augmentation, normalise


def _odd(value: int) -> int:
    if value % 2 == 0:
        raise ValueError("should be odd")
    return value


class SpeechModel(Task):
    fixed = ("heads",)

    def __init__(
        self,
        data: Audio,
        layers: PositiveInt = 4,
        width: PositiveInt = 128,
        feedforward: PositiveInt = 256,
        heads: PositiveInt = 4,
        kernel: Annotated[PositiveInt, AfterValidator(_odd)] = 9,
        dropout: Probability = 0.1,
        warp: Probability = 0.0,
        equalise: Probability = 0.0,
        mix: Probability = 0.0,
        time_masks: Probability = 0.0,
        band_masks: Probability = 0.0,
    ) -> None:
        super().__init__()
        size = {"layers": layers, "width": width, "feedforward": feedforward}
        size |= {"heads": heads, "kernel": kernel}
        # The size is saved with the data, which `init_from` inherits: half an encoder would be no use.
        trained = data.learned.setdefault("encoder", size)
        if others := [f"model.{key}={value}" for key, value in trained.items() if size[key] != value]:
            raise InputError(f"The trained encoder has another size. Set {' '.join(others)}")
        self.augment = Augmentation(data.filterbank, warp, equalise, mix, time_masks, band_masks)
        self.subsampling = Subsampling(data.filterbank.bands, width)
        self.context = Context(**size, dropout=dropout)
        self.width = width

    def embed(self, frames: Frames) -> Tensor:
        """The rows that `context` takes, (rows, width)."""
        features = normalise(frames.mels, frames.real)
        if self.training:
            features = self.augment(features, frames.real)
        return self.subsampling(features, frames.packing)

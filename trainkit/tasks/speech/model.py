"""What pre-training and recognition share: the encoder, under the same names, so that `init_from` fits."""

from typing import Annotated

from pydantic import AfterValidator, PositiveInt

from trainkit.errors import InputError
from trainkit.settings import Probability
from trainkit.task import Task
from trainkit.tasks.speech.data import Audio
from trainkit.tasks.speech.encoder import Context, Subsampling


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
    ) -> None:
        super().__init__()
        size = {
            "layers": layers,
            "width": width,
            "feedforward": feedforward,
            "heads": heads,
            "kernel": kernel,
        }
        # The data's record outlives `init_from`. Half of a pre-trained encoder would be worth nothing.
        before = data.learned.setdefault("encoder", size)
        if others := [f"model.{key}={value}" for key, value in before.items() if size[key] != value]:
            raise InputError(f"The trained encoder has another size. Set {' '.join(others)}")
        self.subsampling = Subsampling(data.filterbank.bands, width)
        self.context = Context(**size, dropout=dropout)
        self.width = width

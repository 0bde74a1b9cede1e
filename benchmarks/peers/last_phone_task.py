"""last_phone.py as a trainkit task."""

from pathlib import Path

from last_phone import network, read
from torch.nn.functional import cross_entropy

from trainkit import Data, Loss, Task


class Words(Data):
    def __init__(self, folder: Path) -> None:
        super().__init__(batch_size=64)
        self.splits = read(folder)

    def split(self, name):
        return self.splits.get(name)


class LastPhone(Task):
    def __init__(self) -> None:
        super().__init__()
        self.network = network()

    def forward(self, batch) -> Loss:
        words, phones = batch
        return Loss(cross_entropy(self.network(words), phones, reduction="sum"), len(phones))

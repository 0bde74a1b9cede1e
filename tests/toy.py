"""A user's task in miniature: examples of unequal size, with every kind of state and mishap on demand."""

import os
import random
from pathlib import Path

import numpy as np
import torch
from torch import nn

from trainkit import Data, Loss, Task

TOY = ["model._target_=toy.Tagger", "data._target_=toy.Points", "trainer.device=cpu", "optimizer.lr=0.02"]


class Sequences(torch.utils.data.Dataset):
    def __init__(self, count, seed, noise=0.0, poisoned=()):
        generator = torch.Generator().manual_seed(seed)
        self.items = [torch.randn(1 + index % 7, 4, generator=generator) for index in range(count)]
        self.noise, self.poisoned = noise, poisoned

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        x = self.items[index]
        jitter = self.noise * (random.random() + np.random.rand() + torch.rand(x.shape))
        return (x + jitter) * (float("nan") if index in self.poisoned else 1), x[:, :3].argmax(1)


class Points(Data):
    def __init__(self, count: int = 40, noise: float = 0.0, poisoned: tuple[int, ...] = (), held_out=True):
        super().__init__(batch_size=9)
        self.splits = {"train": Sequences(count, 0, noise, poisoned)}
        self.splits |= {"valid": Sequences(23, 1), "test": Sequences(11, 2)} if held_out else {}

    def split(self, name):
        return self.splits.get(name)

    def collate(self, examples):
        return *map(torch.cat, zip(*examples, strict=True)), [len(y) for _, y in examples]


class Tagger(Task):
    def __init__(
        self, dropout: float = 0.0, batch_norm=False, fits: int = 10**6, head: nn.Module | None = None
    ):
        super().__init__()
        first = nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8) if batch_norm else nn.LayerNorm(8), nn.Tanh()
        )
        self.blocks = nn.ModuleList([first, nn.Sequential(nn.Linear(8, 8), nn.Dropout(dropout))])
        self.head = head or nn.Linear(8, 3)
        self.fits = fits
        self.register_buffer("updates", torch.tensor(0))
        self.register_buffer("epochs", torch.tensor(0))

    def logits(self, batch):
        self.mishap()
        if len(batch[2]) > self.fits:
            raise torch.OutOfMemoryError("out of memory")
        return self.head(self.blocks[1](self.blocks[0](batch[0])))

    def forward(self, batch):
        logits, y = self.logits(batch), batch[1]
        total = nn.functional.cross_entropy(logits, y, reduction="sum")
        return Loss(
            total, len(y), {"accuracy": ((logits.argmax(1) == y).sum(), len(y)), "nll": (total, len(y))}
        )

    def predict(self, batch):
        return [{"output": str(tags.tolist())} for tags in self.logits(batch).argmax(1).split(batch[2])]

    def score(self, records):
        script = os.environ.get("TOY_SCORES", "0").split()
        return {"records": len(records), "scripted": float(script[min(self.clock.step, len(script) - 1)])}

    def after_update(self):
        self.updates += 1

    def before_epoch(self):
        self.epochs += 1

    def mishap(self):
        """`TOY_SIGNAL="number step train|valid rank"` signals this process there, once."""
        if plan := os.environ.get("TOY_SIGNAL"):
            here = [str(self.clock.step), "train" if self.training else "valid", os.environ.get("RANK", "0")]
            numbers, *where = plan.split()
            if where == here and not Path("signalled").exists():
                Path("signalled").touch()
                for number in numbers.split(","):
                    os.kill(os.getpid(), int(number))

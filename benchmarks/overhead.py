"""What the loop adds to a step of a two-layer perceptron, beside a bare PyTorch loop."""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from trainkit import Data, Loss, Task, cli

from harness import alternate, logged, print_table, spread

BATCH = 64


def dataset():
    return TensorDataset(torch.randn(6400, 784), torch.randint(10, (6400,)))


def network():
    return nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))


class Digits(Data):
    def split(self, name):
        return dataset() if name == "train" else None


class Perceptron(Task):
    def __init__(self):
        super().__init__()
        self.layers = network()

    def forward(self, batch):
        return Loss(
            nn.functional.cross_entropy(self.layers(batch[0]), batch[1], reduction="sum"), len(batch[1])
        )

    def after_update(self):
        MOMENTS.append(time.perf_counter())


MOMENTS = []


def per_step():
    """Microseconds from update to update, after the first hundred, with everything in between."""
    span, steps = MOMENTS[-1] - MOMENTS[100], len(MOMENTS) - 101
    MOMENTS.clear()
    return 1e6 * span / steps


def bare(epochs, **options):
    model = network()
    optimizer, loader = torch.optim.AdamW(model.parameters(), **options), DataLoader(dataset(), BATCH, True)
    for _ in range(epochs):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            MOMENTS.append(time.perf_counter())
    return per_step()


def ours(epochs):
    parts = "model._target_=__main__.Perceptron", "data._target_=__main__.Digits", f"data.batch_size={BATCH}"
    with tempfile.TemporaryDirectory() as run, contextlib.redirect_stdout(io.StringIO()):
        status = cli.main(
            ["train", *parts, f"trainer.max_epochs={epochs}", "trainer.device=cpu", f"hydra.run.dir={run}"]
        )
        assert status == 0 and logged(Path(run))
    return per_step()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    rivals = {
        "trainkit": partial(ours, options.epochs),
        "bare loop": partial(bare, options.epochs),
        "bare loop, fused AdamW": partial(bare, options.epochs, fused=True),
    }
    results = alternate(rivals, options.repeats)
    base = statistics.median(results["bare loop"])
    rows = [
        (name, spread(times), f"{statistics.median(times) / base:.2f}x") for name, times in results.items()
    ]
    print_table(["", "microseconds a step", "ratio"], rows)

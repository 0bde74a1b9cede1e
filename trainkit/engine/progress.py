"""All that the loop remembers between steps. It is saved whole, so a new field needs no other edit."""

import math
from dataclasses import dataclass, field

from torch import Tensor

from trainkit.runs.result import Metrics
from trainkit.task import Loss, Number

type Sums = dict[str, tuple[float, float]]
"""`name: (sum, count)`."""


def add(sums: Sums, more: Sums) -> None:
    for name, (total, count) in more.items():
        before = sums.get(name, (0.0, 0.0))
        sums[name] = (before[0] + total, before[1] + count)


def sums_of(loss: Loss) -> Sums:
    """Reading the values waits for the device."""
    pairs = {"loss": (loss.total, loss.count), **loss.sums}
    return {name: (_number(total), _number(count)) for name, (total, count) in pairs.items()}


def _number(value: Number) -> float:
    return float(value.item() if isinstance(value, Tensor) else value)


def means(sums: Sums) -> Metrics:
    values = {name: total / count for name, (total, count) in sums.items() if count}
    if "nll" in values:
        values["perplexity"] = math.exp(min(values.pop("nll"), 709))  # the most that a float holds
    return finite(values)


def finite(values: dict[str, float]) -> Metrics:
    return {name: value if math.isfinite(value) else None for name, value in values.items()}


@dataclass
class Progress:
    step: int = 0
    """Finished updates."""
    skipped: list[int] = field(default_factory=list)
    """The steps at which a batch was not finite and the next took its place."""
    epochs_begun: int = 0
    extra_slicing: int = 1
    """Doubled whenever a device runs out of memory."""
    loss_scale: float = 2.0**12
    """For fp16 alone."""
    sums: Sums = field(default_factory=dict)
    """Training sums since the last log line."""
    records: int = 0
    """Lines in metrics.jsonl."""
    validation_due: bool = False
    validations: dict[int, Metrics] = field(default_factory=dict)

    @property
    def batches(self) -> int:
        return self.step + len(self.skipped)

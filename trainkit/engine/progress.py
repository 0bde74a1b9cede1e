"""All that the loop remembers between steps. It is saved whole, so a new field needs no other edit."""

import math
from dataclasses import dataclass, field

type Sums = dict[str, tuple[float, float]]
"""`name: (sum, count)`."""

type Metrics = dict[str, float | None]
"""None stands for a value that is not finite, which JSON cannot hold."""


def add(sums: Sums, more: Sums) -> None:
    for name, (total, count) in more.items():
        before = sums.get(name, (0.0, 0.0))
        sums[name] = (before[0] + total, before[1] + count)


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


@dataclass(frozen=True)
class Ranking:
    """One order of validations, for the best model, averaging, pruning and patience alike."""

    monitor: str | None
    mode: str

    def key(self, metrics: Metrics) -> float:
        """Lower is better."""
        value = metrics.get(self.monitor or "")
        return math.inf if value is None else value if self.mode == "min" else -value

    def best_first(self, validations: dict[int, Metrics], until: float = math.inf) -> list[int]:
        """Of equal scores the earlier wins. With nothing monitored, the later does."""
        steps = sorted((step for step in validations if step <= until), reverse=self.monitor is None)
        return sorted(steps, key=lambda step: self.key(validations[step]))

    def since_best(self, validations: dict[int, Metrics]) -> int:
        best = self.best_first(validations)[:1]
        return sum(step > best[0] for step in validations)

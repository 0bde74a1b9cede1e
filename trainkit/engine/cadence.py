"""How long a run is, and when its periodic work falls due."""

import math
import time
from fractions import Fraction

from trainkit.settings import Trainer, in_steps, seconds

TRAINING_PER_VALIDATION = 4  # which leaves validation a fifth of a run
AT_THE_END = 1  # a validation after the loop, for an average of weights or for calibration


def total_steps(trainer: Trainer, epoch: int, default: int) -> int:
    """The length of a run whose epochs have this many steps."""
    limits = [trainer.max_steps, trainer.max_epochs and math.ceil(trainer.max_epochs * epoch)]
    return int(min(filter(None, limits), default=default))


class Every:
    """An interval in steps, which need not be whole, or in seconds."""

    def __init__(self, steps: Fraction | int | None, seconds: float | None = None) -> None:
        self.steps, self.seconds = steps, seconds
        self.restart()

    @classmethod
    def of(cls, interval: int | str, epoch: int, total: int) -> Every:
        if isinstance(interval, str) and interval.endswith("%"):  # Unrounded, the last share ends the run.
            return cls(Fraction(interval[:-1].strip() or 1) * total / 100)
        return cls(in_steps(interval, epoch, total), seconds(interval))

    def restart(self) -> None:
        self._since = time.monotonic()

    def due(self, step: int) -> bool:
        if self.steps:
            return step // self.steps > (step - 1) // self.steps
        return time.monotonic() - self._since >= (self.seconds or math.inf)


class Cadence:
    def __init__(self, trainer: Trainer, epoch: int, total: int, validation_cost: float = 0) -> None:
        """A validation takes about as long as `validation_cost` steps."""
        self.epoch, self.total = epoch, total
        self.log = Every.of(trainer.log_every, epoch, total)
        self.save = Every.of(trainer.save_every, epoch, total)
        self.keep = in_steps(trainer.keep_every, epoch, total)
        self._validate_after = in_steps(trainer.validate_after, epoch, total) or 0
        if trainer.validate_every == "auto":
            self.validate = Every(Fraction(total, _affordable(trainer, total, validation_cost)))
        else:
            self.validate = Every.of(trainer.validate_every, epoch, total)

    def due(self, step: int) -> tuple[bool, bool, bool]:
        """Whether to log, to validate and to save."""
        return (
            self.log.due(step) or step == self.total,
            self.validate.due(step) and step >= self._validate_after,
            self.save.due(step) or bool(self.keep and step % self.keep == 0),
        )


def _affordable(trainer: Trainer, total: int, cost: float) -> int:
    """How many validations a run can bear. Examples decide and not the clock, so that runs repeat."""
    if not cost:
        return trainer.validations
    count = int(total / (TRAINING_PER_VALIDATION * cost)) - AT_THE_END - trainer.validate_first
    return max(1, min(count, trainer.validations))

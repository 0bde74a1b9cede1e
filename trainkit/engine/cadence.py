"""How long a run is, and when its periodic work falls due."""

import math
import time

from trainkit.settings import Trainer, in_steps, seconds


def total_steps(trainer: Trainer, epoch: int, default: int) -> int:
    """The length of a run whose epochs have this many steps."""
    limits = [trainer.max_steps, trainer.max_epochs and math.ceil(trainer.max_epochs * epoch)]
    return int(min(filter(None, limits), default=default))


class Every:
    """An interval in steps, epochs, shares of the run or time."""

    def __init__(self, interval: int | str, epoch: int, total: int) -> None:
        self.steps = in_steps(interval, epoch, total)
        self.seconds = seconds(interval)
        self.restart()

    def restart(self) -> None:
        self._since = time.monotonic()

    def due(self, step: int) -> bool:
        if self.steps:
            return step % self.steps == 0
        return time.monotonic() - self._since >= (self.seconds or math.inf)


class Cadence:
    def __init__(self, trainer: Trainer, epoch: int, total: int) -> None:
        self.epoch, self.total = epoch, total
        self.log = Every(trainer.log_every, epoch, total)
        self.validate = Every(trainer.validate_every, epoch, total)
        self.save = Every(trainer.save_every, epoch, total)
        self.keep = in_steps(trainer.keep_every, epoch, total)
        self._validate_after = in_steps(trainer.validate_after, epoch, total) or 0
        # Ten rounded tenths may fall just short of the last step, which is validated anyway.
        slack = (self.validate.steps or 0) // 10 if str(trainer.validate_every).endswith("%") else 0
        self._nearly_over = range(total - slack, total)

    def due(self, step: int) -> tuple[bool, bool, bool]:
        """Whether to log, to validate and to save."""
        return (
            self.log.due(step) or step == self.total,
            self.validate.due(step) and step >= self._validate_after and step not in self._nearly_over,
            self.save.due(step) or bool(self.keep and step % self.keep == 0),
        )

"""Learning-rate schedules: each scales the peak rate by a function of the number of finished updates."""

import logging
import math
from typing import Annotated, Any, override

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler

from trainkit.errors import InputError, plural

log = logging.getLogger(__name__)

type Scale = Annotated[float, Field(ge=0, le=1)]
type Length = NonNegativeInt | Annotated[float, Field(ge=0, le=1)]
"""A number of steps, or a fraction of the run: `1` is one step, and `1.0` is the whole run."""


def steps(length: float, total: int) -> int:
    return round(length * total) if isinstance(length, float) and length <= 1 else int(length)


def _phase(key: str, length: float, total: int) -> int:
    """The steps in a phase that leads to or from the peak. One too long is allowed, for trial runs."""
    count = steps(length, total)
    if count > total:
        log.warning(
            f"scheduler.{key}={count} is longer than the run's {plural(total, 'step')}, so the rate stays "
            f"below optimizer.lr. A fraction, as in scheduler.{key}=0.1, fits a run of any length."
        )
    return count


class Schedule(LRScheduler):
    """Rises in a line to the peak, which update `warmup` is the first to use, then `after_warmup`."""

    def __init__(self, optimizer: Optimizer, total_steps: int, warmup: Length = 0) -> None:
        self.total = total_steps
        self.warmup = _phase("warmup", warmup, total_steps)
        super().__init__(optimizer)

    @override
    def get_lr(self) -> list[Any]:
        factor = self.factor(self.last_epoch)
        return [peak * factor for peak in self.base_lrs]

    def factor(self, n: int) -> float:
        return (n + 1) / self.warmup if n < self.warmup else self.after_warmup(n)

    def after_warmup(self, n: int) -> float:
        return 1.0

    def observe(self, improved: bool) -> None:
        """Hear whether a validation was the best so far."""


class Constant(Schedule):
    pass


class Linear(Schedule):
    def __init__(
        self, optimizer: Optimizer, total_steps: int, warmup: Length = 0.05, final_lr_scale: Scale = 0.0
    ) -> None:
        self.final = final_lr_scale
        super().__init__(optimizer, total_steps, warmup)

    @override
    def after_warmup(self, n: int) -> float:
        return self.final + (1 - self.final) * self.remaining(n)

    def remaining(self, n: int) -> float:
        return max(0, self.total - n) / max(1, self.total - self.warmup)


class Cosine(Linear):
    @override
    def remaining(self, n: int) -> float:
        return (1 - math.cos(math.pi * super().remaining(n))) / 2


class WarmupStableDecay(Linear):
    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        warmup: Length = 0.05,
        decay: Length = 0.2,
        final_lr_scale: Scale = 0.0,
    ) -> None:
        self.decay = _phase("decay", decay, total_steps)
        super().__init__(optimizer, total_steps, warmup, final_lr_scale)

    @override
    def remaining(self, n: int) -> float:
        return min(1, max(0, self.total - n) / max(1, self.decay))


class InverseSqrt(Schedule):
    @override
    def after_warmup(self, n: int) -> float:
        return math.sqrt(max(1, self.warmup) / (n + 1))


class TriStage(Schedule):
    """Warm up, hold, then decay exponentially."""

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        phase_ratio: tuple[Scale, Scale, Scale] = (0.1, 0.4, 0.5),
        init_lr_scale: NonNegativeFloat = 0.01,
        final_lr_scale: NonNegativeFloat = 0.01,
    ) -> None:
        if not math.isclose(sum(phase_ratio), 1, abs_tol=1e-6):
            raise InputError(f"scheduler.phase_ratio must add up to 1, not {sum(phase_ratio):g}.")
        self.first, self.final = init_lr_scale, final_lr_scale
        # Rounding the edges, not the lengths, makes the stages fill the run exactly.
        self.decay_start = round((phase_ratio[0] + phase_ratio[1]) * total_steps)
        super().__init__(optimizer, total_steps, round(phase_ratio[0] * total_steps))

    @override
    def factor(self, n: int) -> float:
        if n < self.warmup:
            return self.first + (1 - self.first) * n / self.warmup
        if n <= self.decay_start:
            return 1.0
        return self.final ** min(1, (n - self.decay_start) / max(1, self.total - self.decay_start))


class Plateau(Schedule):
    """Multiplies the rate by `factor` after every `patience` validations in a row without a new best."""

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        warmup: Length = 0,
        factor: Scale = 0.5,
        patience: PositiveInt = 1,
    ) -> None:
        self.cut, self.patience = factor, patience
        self.scale, self.waited = 1.0, 0
        super().__init__(optimizer, total_steps, warmup)

    @override
    def factor(self, n: int) -> float:
        return self.scale * super().factor(n)

    @override
    def observe(self, improved: bool) -> None:
        self.waited = 0 if improved else self.waited + 1
        if self.waited == self.patience:
            self.scale, self.waited = self.scale * self.cut, 0
            # The next update's rate is already set.
            for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
                group["lr"] = rate


class Cyclic(CyclicLR):
    """torch's schedule, with its floor given as a share of the peak and its period as a share of the run."""

    def __init__(
        self, optimizer: Optimizer, total_steps: int, rise: Length = 0.125, min_lr_scale: Scale = 0.1
    ) -> None:
        peaks = [group["lr"] for group in optimizer.param_groups]
        floors = [min_lr_scale * peak for peak in peaks]
        rising = max(1, _phase("rise", rise, total_steps))
        super().__init__(optimizer, floors, peaks, rising, cycle_momentum=False)

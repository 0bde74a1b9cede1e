"""The gradient of one batch, the same however many processes and slices share the work."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from trainkit.engine.compiling import Compiled
from trainkit.engine.device import is_out_of_memory
from trainkit.engine.graphs import Graphs
from trainkit.engine.loader import Loader
from trainkit.engine.meter import Meter
from trainkit.engine.modules import Buffers, evaluation_mode
from trainkit.engine.parallel import Parallel
from trainkit.engine.progress import Progress, Sums, add, sums_of
from trainkit.engine.seeds import reseed
from trainkit.engine.tally import Tally
from trainkit.engine.world import whole
from trainkit.errors import RunError
from trainkit.settings import Trainer
from trainkit.task import Loss

log = logging.getLogger(__name__)

LEAST_SCALE = 2.0**-20  # in fp16. A loss summed over long examples needs a scale far below 1.

type Votes = Callable[[], Sequence[object]]
"""Gives flags on which processes may differ, as their clocks and signals do."""


@dataclass
class Outcome:
    sums: Sums
    examples: int
    norm: float
    votes: list[bool]
    """Each is raised if any process raised it."""

    @property
    def finite(self) -> bool:
        return math.isfinite(self.sums["loss"][0]) and math.isfinite(self.norm)


class Gradients:
    def __init__(self, model: Parallel, loader: Loader, trainer: Trainer) -> None:
        self.model, self.loader, self.trainer = model, loader, trainer
        self.task, self.device, self.world = model.task, loader.device, loader.world
        self.parameters = [p for p in self.task.parameters() if p.requires_grad]
        self.buffers, self.tally, self.meter = Buffers(self.task), Tally(self.world), Meter()
        self.compiled = Compiled(self.task) if trainer.compile else None
        self.graphs = None
        if (
            self.device.place.type == Graphs.KIND
            and self.world.size == 1
            and trainer.cuda_graphs
            and self.task.capturable
        ):
            self.graphs = Graphs(self.task, self.parameters, self.device)
            loader.round_up = self.graphs.round_up

    def compute(self, progress: Progress, votes: Votes) -> Outcome:
        """Leave the next batch's clipped gradient in the parameters, or else leave the task as it was."""
        self.buffers.remember()
        while True:
            outcome = self._attempt(progress, votes)
            if outcome and outcome.finite:
                return outcome
            self.buffers.roll_back()
            if outcome is None:
                progress.extra_slicing *= 2
                log.warning(f"Out of memory. Going on with each batch in {self._slices(progress)} slices.")
            elif self.device.precision == "fp16" and self._may_have_overflowed(progress, outcome):
                progress.loss_scale /= 2
            else:
                return outcome

    def _may_have_overflowed(self, progress: Progress, outcome: Outcome) -> bool:
        if progress.loss_scale <= LEAST_SCALE:  # No scale helps, so the batch is to blame.
            progress.loss_scale = Progress.loss_scale
            return False
        return math.isfinite(outcome.sums["loss"][0])

    def _attempt(self, progress: Progress, votes: Votes) -> Outcome | None:
        """None if memory ran out and thinner slices may help."""
        examples = len(self.loader.plan[progress.batches])
        # The count to divide by is known only afterwards, so the number of examples stands in for it.
        weight = (progress.loss_scale if self.device.precision == "fp16" else 1.0) / examples
        if self.compiled and not self.compiled.verified:
            self.compiled.verify(partial(self._trial, progress, weight), self.world)
        if (losses := self._accumulate(progress, weight)) is None:
            return None

        grads = [p.grad for p in self.parameters if p.grad is not None]
        norm = whole(nn.utils.get_total_norm(grads))
        self.meter.lap("backward")
        self.loader.look_ahead(progress.batches + 1, self._slices(progress))
        self.meter.lap("data")
        losses, norm = self.device.fetch((losses, norm))  # the step's one wait for a GPU
        self.meter.lap("backward")
        own: Sums = {}
        for loss in losses:
            add(own, sums_of(loss))
        sums, raised = self.tally(own, votes())
        count = sums["loss"][1] if self.trainer.normalize == "tokens" else examples
        factor = self.world.size / weight / (count or 1)  # Processes average their gradients.
        outcome = Outcome(sums, examples, norm.item() * factor, raised)
        if self.trainer.clip and outcome.norm > self.trainer.clip:
            factor *= self.trainer.clip / (outcome.norm + 1e-6)
        if grads and not math.isclose(factor, 1):
            torch._foreach_mul_(grads, factor)
        return outcome

    def _slices(self, progress: Progress) -> int:
        return self.trainer.micro_batches * progress.extra_slicing

    def _trial(self, progress: Progress, weight: float, draw: str) -> list[Any]:
        """The batch's gradients under another draw of dropout, with no trace left in the task."""
        self._accumulate(progress, weight, draw)
        self.buffers.roll_back()
        return [whole(p.grad) for p in self.parameters if p.grad is not None]

    def _accumulate(self, progress: Progress, weight: float, draw: str = "forward") -> list[Loss] | None:
        for parameter in self.parameters:
            parameter.grad = None
        wanted = self._slices(progress)
        count = self.loader.count(progress.batches, wanted)
        losses, talking = [], self.model.sharded
        try:
            for done, part in enumerate(self.loader.slices(progress.batches, wanted), 1):
                seed = partial(reseed, self.loader.seed, draw, progress.batches, part.place)
                self.meter.lap("data")
                replays = self.graphs if count == 1 and draw == "forward" else None
                if replays and (loss := replays.replay(part.batch, weight, seed, self.buffers.roll_back)):
                    return [loss]
                seed()
                with self.model.forward(part.batch, last=done == count) as (total, loss):
                    self.meter.lap("forward")
                    talking = self.model.sharded or (self.model.replicated and done == count)
                    (total * (weight * part.real)).backward()
                if part.real:
                    losses.append(loss)
                self.meter.lap("backward")
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if talking:  # The other processes are in mid-exchange, and cannot be called back.
                raise RunError(f"Out of memory. Resume with trainer.micro_batches={2 * wanted}.") from None
            if count * self.world.size >= len(self.loader.plan[progress.batches]):
                raise RunError(f"Out of memory on a single example: {error}") from None
            return None
        return losses

    def culprits(self, number: int) -> list[int]:
        """The examples of a batch whose own loss is not finite, or all if that cannot be told."""
        indices = sorted(self.loader.plan[number].tolist())

        def is_finite(index: int) -> bool:
            return bool(self.task(self.device.move(self.loader.collate([index]))).total.isfinite())

        with evaluation_mode(self.task), self.device.autocast():
            return self.model.infer(lambda: [i for i in indices[:1024] if not is_finite(i)]) or indices

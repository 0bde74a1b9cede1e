"""The gradient of one batch, the same however many processes and slices share the work."""

import logging
import math
from dataclasses import dataclass
from typing import Any, override

import torch
from torch import Tensor, nn

from trainkit.engine.compiling import compile_for_training
from trainkit.engine.device import Device, is_out_of_memory
from trainkit.engine.graphs import Graphs
from trainkit.engine.loader import Loader
from trainkit.engine.meter import Meter
from trainkit.engine.progress import Progress, Sums, add
from trainkit.engine.seeds import reseed
from trainkit.engine.world import World, whole, without_sync
from trainkit.errors import RunError
from trainkit.settings import Trainer
from trainkit.task import Loss, Task

log = logging.getLogger(__name__)


def sums_of(loss: Loss) -> Sums:
    """Reading the values waits for the device."""
    pairs = {"loss": (loss.total, loss.count), **loss.sums}
    return {name: (_number(total), _number(count)) for name, (total, count) in pairs.items()}


def _number(value: Any) -> float:
    return float(value.item() if isinstance(value, Tensor) else value)


@dataclass
class Outcome:
    sums: Sums
    examples: int
    norm: float

    @property
    def finite(self) -> bool:
        return math.isfinite(self.sums["loss"][0]) and math.isfinite(self.norm)


class _Totals(nn.Module):
    """DDP and FSDP hook into the tensors that a forward pass returns, and would miss those in a `Loss`."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.losses: list[Loss] = []

    @override
    def forward(self, hidden: _Opaque) -> Tensor:
        self.losses = [self.task(hidden.batch)]
        return self.losses[0].total


class _Opaque:
    """Hides a batch from the wrappers, which would otherwise take it apart."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch


class Gradients:
    def __init__(self, task: Task, loader: Loader, trainer: Trainer, device: Device, world: World) -> None:
        self.task, self.loader, self.trainer, self.device, self.world = task, loader, trainer, device, world
        self.sharded = world.size > 1 and trainer.strategy == "fsdp"
        self.totals = _Totals(task)
        self.model: nn.Module = self.totals
        if trainer.compile:
            compile_for_training(task)
        if world.size > 1 and any(p.requires_grad for p in task.parameters()):
            self.model = (
                world.shard(self.model, device.place) if self.sharded else world.replicate(self.model)
            )
        self.parameters = [p for p in task.parameters() if p.requires_grad]
        saved = {id(tensor) for tensor in task.state_dict(keep_vars=True).values()}
        self.buffers = [buffer for buffer in task.buffers() if id(buffer) in saved]
        self.graphs = None
        if device.place.type == "cuda" and world.size == 1 and trainer.cuda_graphs and task.capturable:
            self.graphs = Graphs(task, self.parameters, device)
        self.meter = Meter()

    def compute(self, progress: Progress) -> Outcome:
        """Leave the next batch's clipped gradient in the parameters, or else leave the task as it was."""
        buffers = [buffer.clone() for buffer in self.buffers]
        while True:
            outcome = self._attempt(progress)
            if outcome and outcome.finite:
                return outcome
            for buffer, before in zip(self.buffers, buffers, strict=True):
                buffer.copy_(before)
            if outcome is None:
                progress.extra_slicing *= 2
                slices = self.trainer.micro_batches * progress.extra_slicing
                log.warning(f"Out of memory. Going on with each batch in {slices} slices.")
            elif self._scale(progress) > 1 and math.isfinite(outcome.sums["loss"][0]):
                progress.loss_scale /= 2  # An fp16 gradient overflowed: the batch is not to blame.
            else:
                return outcome

    def _scale(self, progress: Progress) -> float:
        return progress.loss_scale if self.device.precision == "fp16" else 1.0

    def _attempt(self, progress: Progress) -> Outcome | None:
        """None if memory ran out and thinner slices may help."""
        for parameter in self.parameters:
            parameter.grad = None
        examples = len(self.loader.plan[progress.batches])
        # The count to divide by is known only afterwards, so the number of examples stands in for it.
        weight = self._scale(progress) / examples
        if (losses := self._accumulate(progress, weight)) is None:
            return None

        grads = [p.grad for p in self.parameters if p.grad is not None]
        norm = whole(nn.utils.get_total_norm(grads))
        self.meter.lap("backward")
        self.loader.look_ahead(progress.batches + 1, self._slices(progress))
        self.meter.lap("data")
        losses, norm = self.device.fetch((losses, norm))  # the step's one wait for a GPU
        self.meter.lap("backward")
        sums: Sums = {}
        for process in self.world.gather([sums_of(loss) for loss in losses]):
            for part in process:
                add(sums, part)
        count = sums["loss"][1] if self.trainer.normalize == "tokens" else examples
        factor = self.world.size / weight / (count or 1)  # Processes average their gradients.
        outcome = Outcome(sums, examples, norm.item() * factor)
        if self.trainer.clip and outcome.norm > self.trainer.clip:
            factor *= self.trainer.clip / (outcome.norm + 1e-6)
        if grads and not math.isclose(factor, 1):
            torch._foreach_mul_(grads, factor)
        return outcome

    def _slices(self, progress: Progress) -> int:
        return self.trainer.micro_batches * progress.extra_slicing

    def _accumulate(self, progress: Progress, weight: float) -> list[Loss] | None:
        wanted = self._slices(progress)
        count = self.loader.count(progress.batches, wanted)
        losses, talking = [], self.sharded
        try:
            for done, part in enumerate(self.loader.slices(progress.batches, wanted), 1):
                reseed(self.loader.seed, "forward", progress.batches, part.place)
                self.meter.lap("data")
                if self.graphs and count == 1 and (loss := self.graphs.replay(part.batch, weight)):
                    return [loss]
                with without_sync(self.model if done < count else self.totals):
                    with self.device.autocast():
                        total = self.model(_Opaque(part.batch))
                    self.meter.lap("forward")
                    talking = self.sharded or (self.world.size > 1 and done == count)
                    (total * (weight * part.real)).backward()
                loss = self.totals.losses.pop()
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

    @torch.no_grad()
    def culprits(self, number: int) -> list[int]:
        """The examples of a batch whose own loss is not finite, or all if that cannot be told."""
        indices = sorted(self.loader.plan[number].tolist())
        if self.sharded:
            return indices
        self.task.eval()
        with self.device.autocast():
            losses = (
                (i, self.task(self.device.move(self.loader.collate([i]))).total) for i in indices[:1024]
            )
            guilty = [index for index, total in losses if not total.isfinite()]
        self.task.train()
        return guilty or indices

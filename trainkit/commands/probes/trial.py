"""A throwaway copy of a run, and the measurements that several experiments share."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from trainkit.commands.assemble import Training, assemble
from trainkit.config.typed import Settings
from trainkit.data.base import Examples
from trainkit.data.plan import BatchPlan, VastPlan
from trainkit.engine.contract import checked_loss
from trainkit.engine.device import is_out_of_memory
from trainkit.engine.loop import Loop
from trainkit.engine.progress import Sums, add, means, sums_of
from trainkit.engine.seeds import reseed
from trainkit.engine.signals import Stop
from trainkit.engine.world import World
from trainkit.errors import RunError
from trainkit.files import remove
from trainkit.optim.schedules import Linear
from trainkit.report.logs import Screen, logging_to
from trainkit.runs.directory import RunDirectory
from trainkit.runs.model_folder import ModelFolder
from trainkit.runs.result import Metrics
from trainkit.settings import Config

type Findings = Iterator[tuple[str, str]]
"""Headings, and what to show beside them."""

PLAIN = {"compile": False, "cuda_graphs": False}  # These pay only in a long run.


@dataclass(frozen=True)
class Trials:
    run: RunDirectory
    """A scratch directory, whose fitted data all trials share."""
    settings: Settings

    @contextmanager
    def fresh(self, **changes: Config) -> Iterator[Training]:
        """The run at step 0, with keys changed in each named section, or a new `_target_` in its place."""
        remove(self.run.checkpoints)
        remove(ModelFolder(self.run.model).weights_file)
        config = dict(self.settings.plain)
        for section, keys in changes.items():
            config[section] = keys if "_target_" in keys else config[section] | keys
        with logging_to(Screen(quiet=True)):  # The rehearsal has shown every message once.
            training = assemble(self.run, Settings.of(config), World(), Stop())
            try:
                yield training
            finally:
                training.loader.close()
                # The caller's name for it lives on, and two copies of the model might not fit.
                del training.loop, training.loader
                gc.collect()


def linear_schedule(warmup: float, final_lr_scale: float) -> Config:
    """For a short trial, which the run's own schedule may not fit."""
    return {"_target_": f"{Linear.__module__}.Linear", "warmup": warmup, "final_lr_scale": final_lr_scale}


def measure(loop: Loop, examples: Examples) -> Metrics:
    """The loss and the task's other sums: a validation without its decoding."""
    sums: Sums = {}
    evaluator = loop.evaluator
    with loop.learner.evaluating() as task, torch.no_grad(), evaluator.device.autocast():
        for indices in BatchPlan.of(examples, evaluator.data).in_order():
            reseed(evaluator.seed, "evaluation", int(indices[0]))
            batch = evaluator.batch([examples[index] for index in indices.tolist()])
            add(sums, sums_of(checked_loss(task, batch)))
    return means(sums)


def try_largest_batch(training: Training) -> tuple[int, bool]:
    """The examples in the batch with the most padded positions, and whether both passes fit in memory."""
    loop, loader = training.loop, training.loader
    if isinstance(loader.plan, VastPlan):
        largest = loader.plan[0]
    else:
        lengths = np.asarray(getattr(loader.examples, "lengths", np.ones(len(loader.examples))))
        largest = max(reversed(loader.plan.in_order()), key=lambda rows: len(rows) * int(lengths[rows].max()))
    part = largest[:: loop.trainer.micro_batches].tolist()
    try:
        with loader.device.autocast():
            loss = checked_loss(loop.task, loader.device.move(loader.collate(part)))
        loss.total.backward()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return len(largest), False
    if not loss.total.isfinite():
        raise RunError(f"The loss of the largest batch is {loss.total.item()}, before any training.")
    return len(largest), True

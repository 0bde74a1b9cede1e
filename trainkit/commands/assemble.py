"""From a run's directory and settings to a loop that is ready for its next update."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from trainkit.commands import assets
from trainkit.commands.changes import check_for_resume
from trainkit.commands.restore import as_it_began, last_checkpoint, restore, usual_length
from trainkit.config.typed import Settings
from trainkit.data.base import Data, Examples, SplitName
from trainkit.engine.cadence import Cadence, total_steps
from trainkit.engine.checkpoints import Checkpoints, model_weights
from trainkit.engine.contract import check_classes, check_sums, checked_split
from trainkit.engine.device import Device
from trainkit.engine.evaluation import Evaluator, Subset
from trainkit.engine.gradients import Gradients
from trainkit.engine.learner import Learner
from trainkit.engine.loader import Loader
from trainkit.engine.loop import Loop
from trainkit.engine.modules import begin_training, evaluation_mode, has_lazy_modules
from trainkit.engine.parallel import Parallel
from trainkit.engine.seeds import reseed
from trainkit.engine.signals import Stop
from trainkit.engine.weights import transfer
from trainkit.engine.world import World
from trainkit.errors import InputError, plural
from trainkit.optim.groups import freeze
from trainkit.optim.schedules import Plateau
from trainkit.report.exhibits import close
from trainkit.runs.directory import RunDirectory
from trainkit.runs.model_folder import ModelFolder
from trainkit.runs.result import Ranking, Result
from trainkit.settings import direction
from trainkit.task import Task, implements

log = logging.getLogger(__name__)


@dataclass
class Training:
    loop: Loop
    loader: Loader
    test: Examples | None
    metrics: list[str]
    """The names that validations will report."""
    overlap: dict[str, int]
    header: dict[str, str]


def assemble(run: RunDirectory, settings: Settings, world: World, stop: Stop) -> Training:
    trainer, seed = settings.trainer, settings.seed
    check_classes(settings.model.cls, settings.data.cls)
    device = Device.choose(trainer, world.local_rank, settings.model.cls)
    checkpoints = Checkpoints(run)
    if saved := last_checkpoint(checkpoints, world):
        check_for_resume(saved.state["config"], settings.plain)
        device = as_it_began(device, saved, trainer)

    data, task = _open_parts(run, settings, world)
    train, valid, test = (read_split(data, name, seed) for name in ("train", "valid", "test"))
    world.lead(lambda: _check_sizes(run, _sizes(train, valid, test)))
    if valid and trainer.validate_examples:
        valid = Subset(valid, trainer.validate_examples)
    loader = Loader(data, train, seed, world, trainer.workers, device)

    # A model that is to be sharded may not fit on one device, so it stays on the host until then.
    sharding = world.size > 1 and trainer.strategy == "fsdp"
    trial = Evaluator(data, Device(torch.device("cpu"), "fp32") if sharding else device, seed)
    task.to(trial.device.place)
    if has_lazy_modules(task):
        with torch.no_grad(), evaluation_mode(task):
            reseed(seed, "weights")
            task(trial.batch([train[0]]))
    if not saved:
        task.initialise()
        if settings.source:
            transfer(task, task.adapt(model_weights(settings.source)))
    task.to(trial.device.place)  # with whatever `initialise` has put in
    learns = freeze(task, trainer.freeze)
    epoch = len(loader.plan)
    length = total_steps(trainer, epoch, usual_length(saved, epoch) or data.suitable_steps(epoch))
    validation_cost = task.validation_cost * len(valid or ()) / len(train) * epoch
    cadence = Cadence(trainer, epoch, length if learns else 0, validation_cost)
    task.clock.total_steps, task.clock.training = cadence.total, True

    metrics = _try_out(task, train, valid, trial)
    ranking = _ranking(settings, metrics, run.result() if saved else None)
    begin_training(task)
    model = Parallel(task, trainer.strategy, device, world)
    gradients = Gradients(model, loader, trainer)
    learner = Learner(task, partial(_optimize, settings, cadence.total), trainer, world, gradients.graphs)
    evaluator = Evaluator(data, device, seed, world, stop, together=model.sharded)
    loop = Loop(settings.plain, gradients, learner, evaluator, valid, ranking, cadence, checkpoints)
    if saved:
        restore(loop, saved, settings.plain)
    overlap = world.lead(data.overlap)
    return Training(
        loop, loader, test, metrics, overlap, _header(settings, loop, _sizes(train, valid, test), overlap)
    )


def read_split(data: Data, name: SplitName, seed: int) -> Any:
    reseed(seed, "split")  # The same for each, so that a random split stays one split.
    return checked_split(data, name)


def _open_parts(run: RunDirectory, settings: Settings, world: World) -> tuple[Data, Task]:
    """The first process fits the data, or finds it fitted. The others open what it stored."""
    parts = []
    world.lead(lambda: parts.append(assets.prepare(run, settings)))
    return parts[0] if world.leads else assets.reopen(settings, ModelFolder(run.model))


def _sizes(train: Examples, valid: Examples | None, test: Examples | None) -> dict[str, int]:
    splits = {"train": train, "valid": valid, "test": test}
    return {name: len(examples) for name, examples in splits.items() if examples}


def _check_sizes(run: RunDirectory, sizes: dict[str, int]) -> None:
    known = run.facts().sizes
    if known is None:
        run.update_facts(sizes=sizes)
    elif known != sizes:
        raise InputError(f"The data has changed since this run began: it had {known}, and has {sizes}.")


def _try_out(task: Task, train: Examples, valid: Examples | None, evaluator: Evaluator) -> list[str]:
    """Try the task on two examples, before a mistake can cost anything. Returns its metrics' names."""
    reseed(evaluator.seed, "rehearsal")
    pair = [train[index] for index in range(min(2, len(train)))]
    with torch.no_grad(), evaluation_mode(task):
        check_sums(task, evaluator.batch(pair), evaluator.batch(pair * 2))
        evaluation = evaluator.evaluate(task, Subset(valid, 2)) if valid else None
        if evaluation and implements(task, "illustrate"):
            for exhibit in evaluator.illustrate(task, evaluation.records).values():
                close(exhibit)
    return list(evaluation.metrics) if evaluation else []


def _ranking(settings: Settings, metrics: list[str], stored: Result | None) -> Ranking:
    trainer, monitor = settings.trainer, settings.trainer.monitor
    if not metrics:
        if trainer.patience or settings.scheduler.cls is Plateau or monitor not in ("loss", None):
            raise InputError(
                "trainer.monitor, trainer.patience and scheduler=plateau need a validation split."
            )
        log.info("There is no validation split, so the last model is the one kept.")
        return Ranking(None, "min")
    if monitor is not None and monitor not in metrics:
        raise InputError(f"trainer.monitor={monitor} names no metric. There are: {', '.join(metrics)}.")
    if monitor is None and (trainer.patience or trainer.keep_best > 1):
        raise InputError("trainer.patience and trainer.keep_best need a trainer.monitor.")
    return Ranking(monitor, direction(trainer, stored.mode if stored else None))


def _optimize(settings: Settings, total: int, groups: list[dict[str, Any]]) -> tuple[Optimizer, LRScheduler]:
    if settings.optimizer.cls is torch.optim.LBFGS:
        raise InputError("LBFGS takes several passes for one update, which the loop does not make.")
    if settings.optimizer.cls is torch.optim.SparseAdam:
        raise InputError(
            "SparseAdam needs sparse gradients, and trainkit makes them dense. Use optimizer=adam."
        )
    if issubclass(settings.scheduler.cls, ReduceLROnPlateau):
        raise InputError("Use scheduler=plateau, which follows trainer.monitor.")
    fuse = issubclass(settings.optimizer.cls, torch.optim.Adam) and not settings.optimizer.values.get(
        "foreach"
    )
    try:
        optimizer = settings.optimizer.build(params=groups, **({"fused": True} if fuse else {}))
        for group in optimizer.param_groups:
            group["lr"] *= group.get("lr_scale", 1)
        peaks, length = [group["lr"] for group in optimizer.param_groups], max(1, total)
        scheduler = settings.scheduler.build(
            optimizer=optimizer, total_steps=length, T_max=length, max_lr=peaks
        )
    except ValueError as error:  # torch checks ranges in its constructors.
        raise InputError(f"The optimizer or scheduler refuses its settings: {error}") from None
    return optimizer, scheduler


def _header(settings: Settings, loop: Loop, sizes: dict[str, int], overlap: dict[str, int]) -> dict[str, str]:
    total = sum(p.numel() for p in loop.task.parameters())
    trained = sum(p.numel() for p in loop.task.parameters() if p.requires_grad)
    epochs = loop.cadence.total / loop.cadence.epoch
    passes = f"{epochs:.2%} of an epoch" if 0 < epochs < 0.1 else f"{epochs:,.1f} epochs"
    length = f"{plural(loop.cadence.total, 'step')} ({passes})"
    header = {
        "model": f"{settings.model.name}, {total:,} parameters",
        "data": ", ".join(f"{size:,} {name}" for name, size in sizes.items()),
        "training": f"{length}, {settings.optimizer.name}, {settings.scheduler.name} schedule",
        "device": str(loop.evaluator.device),
    }
    if any(overlap.values()):
        shared = " and ".join(f"{count:,} {name}" for name, count in overlap.items() if count)
        header["data"] += f"; {shared} examples are also in train"
    if trained != total:
        header["model"] += f" ({trained:,} train)"
    if loop.progress.step:
        header["training"] += f", resuming after step {loop.progress.step:,}"
    if loop.world.size > 1:
        header["device"] += f", {loop.world.size} processes ({settings.trainer.strategy})"
    return header

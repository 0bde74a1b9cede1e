"""`trainkit check`: a rehearsal of a run in a scratch folder, and estimates of what the real one costs."""

import gc
import resource
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import torch
from rich.console import Console
from rich.text import Text

from trainkit.commands.assemble import assemble
from trainkit.config.compose import Job
from trainkit.config.schema import check
from trainkit.config.typed import Settings
from trainkit.engine.cadence import Cadence
from trainkit.engine.contract import checked_loss
from trainkit.engine.device import Device, is_out_of_memory
from trainkit.engine.evaluation import Subset
from trainkit.engine.loader import Loader
from trainkit.engine.loop import Loop
from trainkit.engine.signals import Stop
from trainkit.engine.storage import Weights
from trainkit.engine.world import World
from trainkit.errors import RunError
from trainkit.report.logs import Screen, logging_to
from trainkit.report.summary import facts_table
from trainkit.report.text import duration, size
from trainkit.runs.directory import RunDirectory
from trainkit.task import Task

STEPS = 3  # on each side of the save
VALIDATED = 64  # examples


def rehearse(
    job: Job, console: Console, lr: bool = False, overfit: bool = False, profile: bool = False
) -> None:
    config = check(job.draft)
    with tempfile.TemporaryDirectory(prefix="trainkit-check-") as scratch, logging_to(console):
        run = RunDirectory(Path(scratch))
        run.create(config)
        console.print(Text.assemble(("trainkit check ", "bold"), (job.name, "bold cyan")))
        for file in job.own_files:
            console.print(f"Using your {file}", style="dim", soft_wrap=True)
        for name, finding in _findings(run, Settings.of(config), job.directory):
            console.print(facts_table({f"{name:<13}": finding}), soft_wrap=True)
    console.print("Ready to train.", style="bold green")


def _findings(run: RunDirectory, settings: Settings, destination: Path) -> Iterator[tuple[str, str]]:
    training = assemble(run, settings, World(), Stop())
    loop, loader, cadence = training.loop, training.loader, training.loop.cadence
    yield from training.header.items()
    yield from _lengths(loader)
    yield from loader.data.report().items()
    if cadence.total:
        yield "largest batch", _largest_batch(loop.task, loader, settings.trainer.micro_batches)

    before = min(STEPS, cadence.total // 2)
    after = min(STEPS, cadence.total - before)
    times = _steps(loop, before)
    validation = _validate(loop)
    yield "validation", f"works, and reports {', '.join(training.metrics)}" if loop.valid else "none"
    loop.save()
    loop.checkpoints.wait()
    checkpoint = sum(file.stat().st_size for file in run.checkpoints.rglob("*.safetensors"))
    yield "save", f"works, and takes {size(checkpoint)}"
    times += _steps(loop, after)
    expected, memory = loop.learner.weights(), _peak_memory(loader.device)
    loader.close()
    del training, loop, loader
    gc.collect()  # Two copies of the model might not fit.
    yield "resume", _prove_resume(run, settings, after, expected)

    yield "time", _time(cadence, cadence.total * median(times or [0]), validation)
    yield "memory", memory
    kept = 2 + settings.trainer.keep_best + (cadence.total // cadence.keep if cadence.keep else 0)
    yield "disk", _disk(kept, checkpoint, destination)


def _validate(loop: Loop) -> float:
    """The seconds that a whole validation would take, from a part of one."""
    if not loop.valid:
        return 0
    start, some = perf_counter(), Subset(loop.valid, VALIDATED)
    with loop.learner.evaluating() as task:
        loop.evaluator.evaluate(task, some)
    return (perf_counter() - start) * len(loop.valid) / len(some)


def _time(cadence: Cadence, training: float, validation: float) -> str:
    every = cadence.validate
    count = cadence.total / every.steps if every.steps else training / (every.seconds or 1)
    validating = duration(max(1, count) * validation)
    return f"about {duration(training)} of training in one process, and at most {validating} of validation"


def _disk(kept: int, checkpoint: int, destination: Path) -> str:
    needed = (kept + 1) * checkpoint
    free = shutil.disk_usage(next(path for path in (destination, *destination.parents) if path.exists())).free
    if needed > free:
        raise RunError(f"This run needs {size(needed)}, and the disk of {destination} has {size(free)} free.")
    return f"about {size(needed)} for {kept} checkpoints and the model, with {size(free)} free"


def _lengths(loader: Loader) -> Iterator[tuple[str, str]]:
    if (lengths := getattr(loader.examples, "lengths", None)) is not None:
        sides = np.asarray(lengths).reshape(len(loader.examples), -1).T
        marks = (np.percentile(side, [50, 95, 100]).round().astype(int) for side in sides)
        texts = ("median {:,}, 95% within {:,}, longest {:,}".format(*mark) for mark in marks)
        yield "lengths", " -> ".join(texts)
    yield "batches", f"{len(loader.plan):,} an epoch"


def _largest_batch(task: Task, loader: Loader, slices: int) -> str:
    """A forward and backward pass on the batch with the most padded positions."""
    batches = loader.plan.in_order()
    lengths = np.asarray(getattr(loader.examples, "lengths", np.ones(len(loader.examples))))
    largest = max(reversed(batches), key=lambda batch: len(batch) * int(lengths[batch].max()))
    part = largest[::slices].tolist()
    try:
        with loader.device.autocast():
            loss = checked_loss(task, loader.device.move(loader.collate(part)))
        loss.total.backward()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return f"{len(largest):,} examples do not fit in memory, so training will split its batches"
    if not loss.total.isfinite():
        raise RunError(f"The loss of the largest batch is {loss.total.item()}, before any training.")
    return f"{len(largest):,} examples fit in memory"


def _steps(loop: Loop, count: int) -> list[float]:
    times = []
    for _ in range(count):
        start = perf_counter()
        loop.update()
        times.append(perf_counter() - start)
    return times


def _prove_resume(run: RunDirectory, settings: Settings, steps: int, expected: Weights) -> str:
    with logging_to(Screen(quiet=True)):  # The data has said its piece.
        training = assemble(run, settings, World(), Stop())
        _steps(training.loop, steps)
    training.loader.close()
    actual = training.loop.learner.weights()
    if not (differing := [name for name in expected if not torch.equal(expected[name], actual[name])]):
        return f"exact: {steps} steps after a resume give the same weights, bit for bit"
    if training.loader.device.place.type != "cpu":
        gap = max((expected[name].float() - actual[name].float()).abs().max().item() for name in differing)
        return f"works; weights differ by up to {gap:.1e}, and a GPU's sums vary from run to run"
    raise RunError(
        f"A resumed run differs, first in {differing[0]}. Keep all that changes in training in parameters "
        "or buffers, and draw random numbers from torch, numpy or random, not from a generator of your own."
    )


def _peak_memory(device: Device) -> str:
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    on_gpu = device.place.type == "cuda"
    return f"about {size(host)}" + (
        f", and {size(torch.cuda.max_memory_allocated())} on the GPU" if on_gpu else ""
    )

"""`trainkit check`: a rehearsal of a run in a scratch folder, and estimates of what the real one costs."""

import gc
import shutil
import tempfile
from itertools import chain
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import torch
from rich.console import Console
from rich.text import Text

from trainkit.commands.assemble import Training, assemble
from trainkit.commands.loggers import checked_loggers
from trainkit.commands.probes.batch_size import batch_limits, suggest_batch_size
from trainkit.commands.probes.overfit import overfit_one_batch
from trainkit.commands.probes.profile import profile_steps
from trainkit.commands.probes.rates import suggest_rate
from trainkit.commands.probes.trial import Findings, Trials, try_largest_batch
from trainkit.config.compose import Job
from trainkit.config.schema import check
from trainkit.config.typed import Settings
from trainkit.engine.cadence import Cadence
from trainkit.engine.device import Device
from trainkit.engine.evaluation import Subset
from trainkit.engine.frozen import FROZEN_FILE
from trainkit.engine.loader import Loader
from trainkit.engine.loop import Loop
from trainkit.engine.signals import Stop
from trainkit.engine.storage import Weights
from trainkit.engine.world import World
from trainkit.errors import RunError
from trainkit.report.exhibits import prepared
from trainkit.report.logs import Screen, logging_to
from trainkit.report.memory import peak_host_memory
from trainkit.report.summary import facts_table
from trainkit.report.text import duration, size
from trainkit.runs.directory import RunDirectory
from trainkit.task import implements

STEPS = 3  # on each side of the save
VALIDATED = 64  # examples


def rehearse(
    job: Job, console: Console, lr: bool = False, overfit: bool = False, profile: bool = False
) -> None:
    config = check(job.draft)
    settings = Settings.of(config)
    checked_loggers(settings.trainer.loggers, job.directory)
    with tempfile.TemporaryDirectory(prefix="trainkit-check-") as scratch, logging_to(console):
        run = RunDirectory(Path(scratch))
        run.create(config)
        console.print(Text.assemble(("trainkit check ", "bold"), (job.name, "bold cyan")))
        for file in job.own_files:
            console.print(f"Using your {file}", style="dim", soft_wrap=True)
        experiments = _experiments(Trials(run, settings), job.name, lr, overfit, profile)
        for name, finding in chain(_rehearsal(run, settings, job.directory), experiments):
            console.print(facts_table({f"{name:<13}": finding}), soft_wrap=True)
    console.print("Ready to train.", style="bold green")


def _experiments(trials: Trials, name: str, lr: bool, overfit: bool, profile: bool) -> Findings:
    # A recipe's batches suit a processor, and would leave a GPU idle.
    resize = profile or Device.choose(trials.settings.trainer).place.type != "cpu"
    if not (lr or overfit or resize):
        return
    with trials.fresh() as training:
        total = training.loop.cadence.total
        limits = batch_limits(trials.settings.data.values, training.loader.data)
    if not total:
        yield "steps", "none to look into, since this model has nothing to train"
        return
    if profile:
        yield from profile_steps(trials)
    if resize:
        yield from suggest_batch_size(trials, limits)
    if overfit:
        yield from overfit_one_batch(trials)
    if lr:
        yield from suggest_rate(trials, total, Path("outputs", name, "lr.png").absolute())


def _rehearsal(run: RunDirectory, settings: Settings, destination: Path) -> Findings:
    training = assemble(run, settings, World(), Stop())
    loop, loader, cadence = training.loop, training.loader, training.loop.cadence
    yield from training.header.items()
    yield from _lengths(loader)
    yield from loader.data.report().items()
    if cadence.total:
        yield "largest batch", _largest_batch(training)

    before = min(STEPS, cadence.total // 2)
    after = min(STEPS, cadence.total - before)
    times = _steps(loop, before)
    validation = _validate(loop)
    yield "validation", f"works, and reports {', '.join(training.metrics)}" if loop.valid else "none"
    loop.save()
    loop.checkpoints.wait()
    checkpoint, frozen = (_bytes_of(run.checkpoints, files) for files in ("*/*.safetensors", FROZEN_FILE))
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
    yield "disk", _disk(kept, checkpoint, frozen, destination)


def _validate(loop: Loop) -> float:
    """The seconds that a whole validation would take, from a part of one."""
    if not loop.valid:
        return 0
    start, some = perf_counter(), Subset(loop.valid, VALIDATED)
    evaluation = loop.evaluate(some)
    seconds = perf_counter() - start  # without the drawing, whose first call imports a library
    if evaluation and implements(loop.task, "illustrate"):
        with loop.learner.evaluating() as task:
            for name, exhibit in loop.evaluator.illustrate(task, evaluation.records).items():
                prepared(name, exhibit)
    return seconds * len(loop.valid) / len(some)


def _time(cadence: Cadence, training: float, validation: float) -> str:
    every = cadence.validate
    count = cadence.total / float(every.steps) if every.steps else training / (every.seconds or 1)
    validating = duration(max(1, count) * validation)
    return f"about {duration(training)} of training in one process, and at most {validating} of validation"


def _bytes_of(folder: Path, pattern: str) -> int:
    return sum(file.stat().st_size for file in folder.glob(pattern))


def _disk(kept: int, checkpoint: int, frozen: int, destination: Path) -> str:
    needed = (kept + 1) * checkpoint + 2 * frozen  # The model has the frozen weights too.
    free = shutil.disk_usage(next(path for path in (destination, *destination.parents) if path.exists())).free
    if needed > free:
        raise RunError(f"This run needs {size(needed)}, and the disk of {destination} has {size(free)} free.")
    return f"about {size(needed)} for {kept} checkpoints and the model, with {size(free)} free"


def _lengths(loader: Loader) -> Findings:
    if (lengths := getattr(loader.examples, "lengths", None)) is not None:
        sides = np.asarray(lengths).reshape(len(loader.examples), -1).T
        marks = (np.percentile(side, [50, 95, 100]).round().astype(int) for side in sides)
        texts = ("median {:,}, 95% within {:,}, longest {:,}".format(*mark) for mark in marks)
        yield "lengths", " -> ".join(texts)
    yield "batches", f"{len(loader.plan):,} an epoch"


def _largest_batch(training: Training) -> str:
    count, fits = try_largest_batch(training)
    if fits:
        return f"{count:,} examples fit in memory"
    return f"{count:,} examples do not fit in memory, so training will split its batches"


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
    host = peak_host_memory()
    on_gpu = device.place.type == "cuda"
    return f"about {size(host)}" + (
        f", and {size(torch.cuda.max_memory_allocated())} on the GPU" if on_gpu else ""
    )

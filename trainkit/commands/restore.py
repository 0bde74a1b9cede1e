"""Bringing a loop to where its last checkpoint left it, under settings that may have changed since."""

import logging
from typing import Any

from trainkit.engine.checkpoints import Checkpoint, Checkpoints, State
from trainkit.engine.device import Device
from trainkit.engine.loop import Loop
from trainkit.engine.progress import Progress
from trainkit.engine.world import World
from trainkit.errors import InputError
from trainkit.report.text import number
from trainkit.settings import Config, Trainer, described, difference

log = logging.getLogger(__name__)


def last_checkpoint(checkpoints: Checkpoints, world: World) -> Checkpoint | None:
    """The first process chooses it, since that may set damaged ones aside."""
    saved = checkpoints.latest() if world.leads else None
    step = world.lead(lambda: saved.step if saved else _start_over(checkpoints))
    return saved if world.leads or step is None else checkpoints.load(step)


def _start_over(checkpoints: Checkpoints) -> None:
    run, model = checkpoints.run, checkpoints.model.weights_file
    if not model.exists():
        return
    if run.result().status == "finished":
        raise InputError(f"{run.path} has no whole checkpoint. Build on its model with init_from.")
    model.replace(run.path / "earlier-model.safetensors")
    log.warning("No checkpoint is whole, so the run starts over. Its model is now earlier-model.safetensors.")


def as_it_began(device: Device, saved: Checkpoint, trainer: Trainer) -> Device:
    """On the same kind of device, `auto` keeps the precision that it chose, whatever this one favours."""
    kind, precision = saved.state.get("device", ("cpu", "fp32"))  # Format 1 does not say.
    is_auto = trainer.precision == saved.state["config"]["trainer"]["precision"] == "auto"
    if is_auto and kind == device.place.type:
        return Device(device.place, precision)
    return device


def usual_length(saved: Checkpoint | None, epoch: int) -> int | None:
    """The length that a run chose for itself when it began. Its batches must be cut as they were then."""
    if saved is None or "length" not in saved.state:
        return None
    length, trainer = saved.state["length"], saved.state["config"]["trainer"]
    if length["epoch"] != epoch:
        raise InputError(
            f"An epoch had {length['epoch']:,} batches when this run began, and has {epoch:,} now. "
            "Restore the code that makes them, or start a new run with init_from."
        )
    return None if trainer["max_steps"] or trainer["max_epochs"] else length["total"]


def restore(loop: Loop, saved: Checkpoint, config: Config) -> None:
    loop.progress = Progress(**saved.state["progress"])
    if saved.step > loop.cadence.total:
        raise InputError(
            f"This run has made {saved.step:,} steps, so it cannot end at {loop.cadence.total:,}."
        )
    if changes := difference(saved.state["config"], config):
        _apply(loop, changes, saved.state["learner"])
    loop.learner.load(saved.weights, saved.state["learner"])
    loop.set_clock(max(0, loop.progress.batches - 1))


def _apply(loop: Loop, changes: dict[str, tuple[Any, Any]], state: State) -> None:
    """Bring the saved optimizer and schedule in line with a changed configuration."""
    progress, total = loop.progress, loop.cadence.total
    tuned = any(key.startswith(("optimizer.", "scheduler.")) for key in changes)
    rescheduled = tuned or bool(changes.keys() & {"trainer.max_steps", "trainer.max_epochs"})
    if rescheduled and loop.out_of_patience():
        raise InputError("This run has stopped early. To go on, also raise trainer.patience.")
    if tuned and progress.step == total:
        raise InputError("This run has no steps left to change. To go on, also raise trainer.max_steps.")
    for line in described(changes):
        log.info(f"Changed after step {progress.step:,}: {line}")
    if "trainer.micro_batches" in changes:
        progress.extra_slicing = 1
    if rescheduled:
        before, scores = state["groups"][0]["lr"], progress.validations
        improvements = [loop.ranking.best_first(scores, until=step)[0] == step for step in scores]
        keys = [key.removeprefix("optimizer.") for key in changes]
        loop.learner.reschedule(state, progress.step, improvements, keys)
        log.info(
            f"The schedule spans {total:,} steps, and the next learning rate is "
            f"{number(loop.learner.rate)} instead of {number(before)}."
        )

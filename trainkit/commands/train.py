"""`trainkit train` and `trainkit resume`: finding a run's directory, and starting its processes."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from trainkit.commands.changes import check_for_resume
from trainkit.commands.drift import check_data, report_code, report_versions
from trainkit.config.compose import Job
from trainkit.config.draft import Draft
from trainkit.config.schema import check, check_trainer, refuse_within_source
from trainkit.config.sources import target_modules
from trainkit.config.typed import Settings
from trainkit.engine.launch import launch, was_launched
from trainkit.errors import InputError, Interrupted, RunError
from trainkit.report.logs import Screen, logging_to
from trainkit.report.summary import metrics_table
from trainkit.report.text import printable, short_path
from trainkit.runs.directory import RunDirectory, make_directory
from trainkit.runs.facts import Facts
from trainkit.runs.lock import locked
from trainkit.settings import Config, described, difference
lazy from trainkit.commands.execute import execute
lazy from trainkit.engine.checkpoints import model_weights
lazy from trainkit.engine.loop import Prune
lazy from trainkit.engine.world import World
lazy from trainkit.runs.model_folder import ModelFolder


def train_job(job: Job, note: str = "") -> RunDirectory:
    check_trainer(job.draft)  # before torch is imported
    config = check(job.draft, job.directory)
    refuse_within_source(job.directory, config, "hydra.run.dir")
    with World.join() as world, ExitStack() as stack:
        # torchrun's agents count restarts each for itself.
        restarted = max(world.gather(int(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")))) > 0
        run = RunDirectory(world.lead(lambda: stack.enter_context(_claim(job, config, restarted))))
        if note:
            world.lead(lambda: run.update_facts(note=note))
        return _start(run, world.lead(run.config), world, None)


def resume(directory: Path, overrides: list[str], prune: Prune | None = None) -> RunDirectory:
    run = RunDirectory.open(directory)
    saved = run.config()
    draft = Draft.amend(saved, str(run.path / "config.yaml"), overrides)
    check_trainer(draft)
    config = check(draft, run.path)
    check_for_resume(saved, config)
    with World.join() as world, ExitStack() as stack:
        world.lead(lambda: stack.enter_context(locked(run.path)))
        return _start(run, config, world, prune)


@contextmanager
def _claim(job: Job, config: Config, restarted: bool) -> Iterator[Path]:
    """Lock the job's directory, and make it a run unless it is this very run already."""
    earlier = _before_restart(job) if restarted and not job.chosen else None
    path = earlier or make_directory(job.directory, reuse=job.chosen)
    run = RunDirectory(path)
    if run.exists():
        RunDirectory.open(path)
    with locked(path):
        if not run.exists():
            facts = Facts.now(
                name=job.name, overrides=job.arguments, own_files=job.own_files, launch=_launch_id()
            )
            run.create(config, facts)
        elif changes := described(difference(_with_defaults(run), config)):
            raise InputError(
                "\n  ".join([f"{path} holds a run with another configuration:", *changes])
                + f"\nChoose another hydra.run.dir, or run: trainkit resume {short_path(path)} KEY=VALUE"
            )
        try:
            yield path
        except Exception:
            if not run.has_begun():  # Leave the place free for the corrected command or code.
                run.erase()
            raise


def _with_defaults(run: RunDirectory) -> Config:
    """Its configuration, with any keys that its classes have gained since."""
    try:
        return check(Draft(run.config()), run.path)
    except InputError:  # It is of other classes, as the difference will show.
        return run.config()


def _launch_id() -> str | None:
    """What stays the same when torchrun restarts its workers."""
    name = os.environ.get("TORCHELASTIC_RUN_ID")
    return f"{os.environ.get('MASTER_ADDR')} {os.getppid()}" if name == "none" else name


def _before_restart(job: Job) -> Path | None:
    for facts in sorted(job.directory.parent.glob("*/run.json"), reverse=True):
        with suppress(InputError):
            if RunDirectory(facts.parent).facts().launch == _launch_id():
                return facts.parent
    return None


def _start(run: RunDirectory, config: Config, world: World, prune: Prune | None) -> RunDirectory:
    console, settings = Screen(quiet=not world.leads), Settings.of(config)
    if world.lead(lambda: _is_complete(run, config)):
        world.lead(lambda: check_data(run, settings))
        result = run.result()
        advice = "To go on, resume it with a larger trainer.max_steps."
        console.print(printable(f"{short_path(run.path)} has finished. {advice}"), soft_wrap=True)
        console.print(metrics_table({"valid": result.valid, "test": result.test}, result.monitor))
        return run
    if world.leads:
        with logging_to(console, run.path / "train.log"):
            report_code(run, settings)
            report_versions(run)
    with run.followed():
        if settings.trainer.processes > 1 and not was_launched():
            _in_processes(run, settings)
        else:
            execute(run, settings, world, console, prune)
    return run


def _is_complete(run: RunDirectory, config: Config) -> bool:
    if run.result().status != "finished" or difference(run.config(), config):
        return False
    try:
        model_weights(ModelFolder.open(run.path))
    except InputError:  # Going through the end again restores it.
        return False
    return True


def _in_processes(run: RunDirectory, settings: Settings) -> None:
    if "__main__" in target_modules(settings.plain):
        raise InputError(
            "Other processes cannot import a class from a script or a notebook. Put it in a module."
        )
    status = launch(
        ["trainkit.cli.worker", str(run.path), json.dumps(settings.plain)], settings.trainer.processes
    )
    if status in (130, 143):
        raise Interrupted(status - 128)
    if status == 2:
        raise InputError("The run was refused, for the reason above.")
    if status:
        if run.has_begun() and run.result().status == "running":
            run.update_result(status="failed")
        how = f"was killed by signal {-status}" if status < 0 else "failed"
        raise RunError(f"A training process {how}. To go on: trainkit resume {short_path(run.path)}")

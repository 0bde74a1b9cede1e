"""`trainkit resume SWEEP`: go on from the directory alone, with any overrides applied to every job."""

import json
from pathlib import Path

from trainkit.commands.changes import check_for_resume
from trainkit.config.draft import Draft
from trainkit.config.overrides import PATHS, Override
from trainkit.config.schema import check, check_trainer
from trainkit.config.sweeps import request
from trainkit.errors import InputError, plural
from trainkit.runs.lock import locked
from trainkit.runs.sweep import Record, SearchSettings, Sweep
from trainkit.settings import Config, difference, flatten
from trainkit.sweep import plan
from trainkit.sweep.forkserver import ForkServer
from trainkit.sweep.launchers import launch_settings, stored_launcher
from trainkit.sweep.runner import SweepRunner


def resume(path: Path, arguments: list[str], server: ForkServer) -> None:
    overrides = [Override.parse(argument) for argument in arguments]
    path = Sweep.open(path).path  # before a lock is made there
    with locked(path):
        sweep = Sweep.open(path)
        _change_launch(sweep.record, [each for each in overrides if each.key.startswith("hydra")])
        _change_jobs(sweep, [each for each in overrides if not each.key.startswith("hydra")])
        sweep.save()
        with SweepRunner(sweep, server).reporting() as runner:
            runner.run_unfinished()


def _change_launch(record: Record, overrides: list[Override]) -> None:
    arguments = []
    for override in overrides:
        if override.key == "hydra.sweeper.n_trials" and record.search:
            settings = record.search.settings.model_dump() | {"n_trials": override.value}
            record.search.settings = plan.settings_of(SearchSettings, settings, "hydra.sweeper")
        elif override.key.startswith(("hydra.launcher.", "hydra/launcher")):
            arguments.append(override.argument)
        else:
            raise InputError(
                f"{override.key} cannot change within a sweep. Of Hydra's keys, its launcher's can, "
                "and hydra.sweeper.n_trials in a search."
            )
    renamed = any(override.key == "hydra/launcher" for override in overrides)
    if record.launcher and not renamed:
        arguments = [*stored_launcher(record.launcher), *arguments]
    if arguments:
        # 256 jobs at once suit a cluster's queue, and no other launcher.
        default = 1 if renamed and record.launcher else record.n_jobs
        record.n_jobs, record.launcher = launch_settings(request(arguments).launcher, default)


def _change_jobs(sweep: Sweep, overrides: list[Override]) -> None:
    record, arguments = sweep.record, [override.argument for override in overrides]
    templates = record.search.templates if record.search else []
    swept = {name.lstrip("+") for job in (*record.jobs, *templates) for name in job.values}
    if both := [override.key for override in overrides if override.key in swept]:
        raise InputError(f"{both[0]} is what this sweep varies. Start a new sweep, or resume one job alone.")

    for number, job in enumerate(record.jobs):
        run, state = sweep.make(number), sweep.state(number)
        if state.status == "pruned" or (state.status == "finished" and not (arguments or job.changes)):
            continue
        with plan.blamed(job.values):
            saved = run.config()
            config = _amended(saved, job.changes + arguments, sweep.path)
            if (config["trainer"]["max_steps"] or state.step) < state.step:
                raise InputError(f"It has made {plural(state.step, 'step')}, so it cannot end sooner.")
        if arguments:
            anchored = _anchored(overrides, config)
            job.changes += anchored
            job.config, job.overrides = config, job.overrides + anchored
        if not difference(saved, config):
            job.changes = []
    for template in templates:
        template.config = _amended(template.config, arguments, sweep.path)
        template.overrides += _anchored(overrides, template.config)


def _amended(config: Config, arguments: list[str], sweep: Path) -> Config:
    """A stored configuration with a resume's overrides. None of the sweep's files is imported."""
    draft = Draft.amend(config, str(sweep), arguments)
    check_trainer(draft)
    changed = check(draft, sweep)
    check_for_resume(config, changed)
    return changed


def _anchored(overrides: list[Override], config: Config) -> list[str]:
    """The arguments with their paths made absolute, since they may be applied from elsewhere."""
    settings, arguments = flatten(config), []
    for override in overrides:
        value = settings.get(override.key)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        arguments.append(f"{override.key}={text}" if override.key in PATHS else override.argument)
    return arguments

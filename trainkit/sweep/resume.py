"""`trainkit resume SWEEP`: go on from the directory alone, with any overrides applied to every job."""

import json
from pathlib import Path

from trainkit.config.overrides import PATHS, Override
from trainkit.config.sweeps import request
from trainkit.errors import InputError
from trainkit.runs.format import write_config
from trainkit.runs.lock import locked
from trainkit.settings import Config, difference, flatten
from trainkit.sweep import launchers, plan
from trainkit.sweep.conduct import Conductor
from trainkit.sweep.nursery import Nursery
from trainkit.sweep.start import launch_settings
from trainkit.sweep.store import Record, SearchSettings, Sweep


def resume(path: Path, arguments: list[str], nursery: Nursery) -> None:
    overrides = [Override.parse(argument) for argument in arguments]
    path = Sweep.open(path).path  # before a lock is made there
    with locked(path):
        sweep = Sweep.open(path)
        _change_launch(sweep.record, [each for each in overrides if each.key.startswith("hydra")])
        _change_jobs(sweep, [each for each in overrides if not each.key.startswith("hydra")])
        sweep.save()
        with Conductor(sweep, nursery).reporting() as conductor:
            conductor.run_unfinished()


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
        arguments = [*launchers.stored_launcher(record.launcher), *arguments]
    if arguments:
        # 256 jobs at once suit a cluster's queue, and no other launcher.
        default = 1 if renamed and record.launcher else record.n_jobs
        record.n_jobs, record.launcher = launch_settings(request(arguments).launcher, default)


def _change_jobs(sweep: Sweep, overrides: list[Override]) -> None:
    record, arguments = sweep.record, [override.argument for override in overrides]
    at_once = launchers.slots(record.n_jobs) if launchers.runs_here(record.launcher) else 1
    templates = record.search.templates if record.search else []
    swept = {name.lstrip("+") for job in (*record.jobs, *templates) for name in job.values}
    if both := [override.key for override in overrides if override.key in swept]:
        raise InputError(f"{both[0]} is what this sweep varies. Start a new sweep, or resume one job alone.")

    unbegun = []
    for number, job in enumerate(record.jobs):
        run, state = sweep.make(number), sweep.state(number)
        if state.status == "pruned" or (state.status == "finished" and not (arguments or job.changes)):
            continue
        with plan.blamed(job.values):
            saved = run.config()
            config = plan.amended(saved, job.changes + arguments, sweep.path)
            if (config["trainer"]["max_steps"] or state.step) < state.step:
                raise InputError(f"It has made {state.step:,} steps, so it cannot end sooner.")
        if arguments:
            job.changes += (anchored := _anchored(overrides, config))
            job.config, job.overrides = config, job.overrides + anchored
        if not difference(saved, config):
            job.changes = []
        if state.status == "pending" and not config["trainer"]["threads"] and at_once > 1:
            unbegun.append((job, run, saved))
    for template in templates:
        template.config = plan.amended(template.config, arguments, sweep.path)
        template.overrides += _anchored(overrides, template.config)
        launchers.share_cores(template, at_once)

    for job, run, saved in unbegun:  # A job that has begun keeps its threads, and so its exact course.
        job.config = plan.amended(saved, job.changes, sweep.path)
        launchers.share_cores(job, at_once)
        write_config(run.path / "config.yaml", job.config)
        run.update_facts(overrides=job.overrides)


def _anchored(overrides: list[Override], config: Config) -> list[str]:
    """The arguments with their paths made absolute, since they may be applied from elsewhere."""
    settings, arguments = flatten(config), []
    for override in overrides:
        value = settings.get(override.key)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        arguments.append(f"{override.key}={text}" if override.key in PATHS else override.argument)
    return arguments

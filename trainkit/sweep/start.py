"""`trainkit train -m`: plan every job, check it, store it, and only then run it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from trainkit.config.sweeps import BASIC_LAUNCHER, BASIC_SWEEPER, Request, grid, request
from trainkit.engine.launch import was_launched
from trainkit.errors import InputError
from trainkit.runs.directory import RunDirectory, make_directory
from trainkit.runs.lock import locked
from trainkit.settings import Config
from trainkit.sweep import launchers, plan
from trainkit.sweep.conduct import Conductor
from trainkit.sweep.nursery import Nursery
from trainkit.sweep.rehearsal import rehearse
from trainkit.sweep.search import import_optuna
from trainkit.sweep.store import Blueprint, Record, Search, SearchSettings, Slots, Sweep
lazy from trainkit.config.plugins import plugin_sweep


class _Launch(BaseModel):
    n_jobs: Slots


def start(arguments: list[str], nursery: Nursery) -> None:
    if was_launched():
        raise InputError(
            "A sweep starts its own processes, so run it without torchrun. See trainer.processes."
        )
    asked = request(arguments)
    kind = asked.sweeper.get("_target_")
    n_jobs, launcher = launch_settings(asked.launcher, None if kind == BASIC_SWEEPER else 1)
    record = Record(name=asked.name, cwd=str(Path.cwd()), n_jobs=n_jobs, launcher=launcher)
    if kind not in (BASIC_SWEEPER, "optuna"):
        return _start_plugin(asked, record, nursery)

    settings = _search_settings(asked) if kind == "optuna" else None
    if settings and settings.sampler != "grid":
        jobs: dict[str, Blueprint] = {}
        record.search, checked = plan.plan_search(asked, settings)
        stored: list[Blueprint] = [*record.search.templates]
    else:
        jobs = plan.plan_jobs(asked, grid(asked.dimensions))
        record.search = Search(settings=settings) if settings else None
        checked = stored = list(jobs.values())
    if settings:
        plan.check_comparable(checked, settings)
    _prepare(record, stored, checked, nursery)
    with _claim(asked, record) as sweep:
        sweep.add(jobs)
        with Conductor(sweep, nursery).reporting() as conductor:
            conductor.run_unfinished()
    return None


def launch_settings(given: Config, default: int | None) -> tuple[int, Config | None]:
    """`hydra.launcher` as the number of jobs at once, and the settings of a plugin if it names one."""
    settings = dict(given)
    n_jobs = settings.pop("n_jobs", default or settings.get("array_parallelism", 1))
    if settings.get("tasks_per_node", 1) != 1 or settings.get("nodes", 1) != 1:
        raise InputError("A job is one task on one node. For several GPUs there, set trainer.processes.")
    checked = plan.settings_of(_Launch, {"n_jobs": n_jobs}, "hydra.launcher")
    return checked.n_jobs, None if settings.get("_target_") == BASIC_LAUNCHER else settings


def _search_settings(asked: Request) -> SearchSettings:
    given = {key: value for key, value in asked.sweeper.items() if key not in ("_target_", "params")}
    if "n_jobs" in given:
        raise InputError("Unknown key hydra.sweeper.n_jobs. Did you mean hydra.launcher.n_jobs?")
    if given.get("grace") is None:  # A sampler would learn from early verdicts to favour quick starters.
        given["grace"] = 1 if given.get("sampler") == "grid" else 3
    import_optuna()
    return plan.settings_of(SearchSettings, given, "hydra.sweeper")


def _prepare(record: Record, stored: list[Blueprint], checked: list[Blueprint], nursery: Nursery) -> None:
    if not launchers.runs_here(record.launcher):  # A login node is no place to load a model.
        for job in checked:
            with plan.blamed(job.values):
                plan.check_files(job.config)
        return
    at_once = launchers.slots(record.n_jobs)
    for job in (*stored, *checked):
        launchers.share_cores(job, at_once)
    rehearse(checked, nursery, at_once)


@contextmanager
def _claim(asked: Request, record: Record) -> Iterator[Sweep]:
    """Lock the sweep's directory. If it holds this very sweep already, that goes on."""
    path = make_directory(asked.directory, reuse=asked.chosen)
    if RunDirectory(path).exists():
        raise InputError(f"{path} holds a single run. Choose another hydra.sweep.dir.")
    with locked(path):
        if Sweep.is_at(path):
            earlier = Sweep.open(path).record
            if plan.essence(earlier.search) != plan.essence(record.search):
                raise InputError(
                    f"{path} holds a sweep that searches otherwise. Choose another hydra.sweep.dir."
                )
            record.jobs = earlier.jobs
        yield Sweep(path, record)


def _start_plugin(asked: Request, record: Record, nursery: Nursery) -> None:
    """Another's sweeper chooses the jobs, batch by batch, and is told their validation scores."""
    if asked.chosen and Sweep.is_at(asked.directory):
        raise InputError(f"{asked.directory} holds a sweep, and this sweeper cannot go on from it.")
    with _claim(asked, record) as sweep, Conductor(sweep, nursery).reporting() as conductor:

        def batch(lists: list[list[str]]) -> list[float | None]:
            values = [dict(argument.split("=", 1) for argument in arguments) for arguments in lists]
            jobs = plan.plan_jobs(asked, values, len(record.jobs))
            _prepare(record, list(jobs.values()), list(jobs.values()), nursery)
            conductor.run(numbers := sweep.add(jobs))
            return [
                state.score if state.status == "finished" else None for state in map(sweep.state, numbers)
            ]

        plugin_sweep(asked.arguments, asked.swept, sweep.path, batch)

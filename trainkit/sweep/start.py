"""`trainkit train -m`: plan every job, check it, store it, and only then run it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainkit.config.sweeps import BASIC_SWEEPER, Request, grid, request
from trainkit.engine.launch import was_launched
from trainkit.errors import InputError
from trainkit.runs.directory import RunDirectory, make_directory
from trainkit.runs.lock import locked
from trainkit.runs.sweep import JobSpec, Record, Search, SearchSettings, Sweep
from trainkit.settings import flatten
from trainkit.sweep import launchers, plan
from trainkit.sweep.forkserver import ForkServer
from trainkit.sweep.rehearsal import rehearse
from trainkit.sweep.runner import SweepRunner
from trainkit.sweep.search import import_optuna
lazy from trainkit.config.plugins import plugin_sweep


def start(arguments: list[str], server: ForkServer) -> None:
    if was_launched():
        raise InputError(
            "A sweep starts its own processes, so run it without torchrun. See trainer.processes."
        )
    asked = request(arguments)
    kind = asked.sweeper.get("_target_")
    n_jobs, launcher = launchers.launch_settings(asked.launcher, None if kind == BASIC_SWEEPER else 1)
    record = Record(name=asked.name, cwd=str(Path.cwd()), n_jobs=n_jobs, launcher=launcher)
    if kind not in (BASIC_SWEEPER, "optuna"):
        _start_plugin(asked, record, server)
        return

    settings = _search_settings(asked) if kind == "optuna" else None
    jobs: dict[str, JobSpec] = {}
    if settings and settings.sampler != "grid":
        record.search, checked = plan.plan_search(asked, settings)
    else:
        jobs = plan.plan_jobs(asked, grid(asked.dimensions))
        record.search = Search(settings=settings) if settings else None
        checked = list(jobs.values())
    if settings:
        plan.check_comparable(checked, settings)
    _check(checked, record, server)
    with _claim(asked, record) as sweep:
        sweep.add(jobs)
        with SweepRunner(sweep, server).reporting() as runner:
            runner.run_unfinished()


def _search_settings(asked: Request) -> SearchSettings:
    given = {key: value for key, value in asked.sweeper.items() if key not in ("_target_", "params")}
    if "n_jobs" in given:
        raise InputError("Unknown key hydra.sweeper.n_jobs. Did you mean hydra.launcher.n_jobs?")
    if given.get("grace") is None:  # A sampler would learn from early verdicts to favour quick starters.
        given["grace"] = 1 if given.get("sampler") == "grid" else 3
    import_optuna()
    return plan.settings_of(SearchSettings, given, "hydra.sweeper")


def _check(jobs: list[JobSpec], record: Record, server: ForkServer) -> None:
    if launchers.runs_here(record.launcher):
        rehearse(jobs, server, launchers.slots(record.n_jobs))
    else:  # A login node is no place to load a model.
        for job in jobs:
            with plan.blamed(job.values):
                plan.check_files(job.config)


@contextmanager
def _claim(asked: Request, record: Record) -> Iterator[Sweep]:
    """Lock the sweep's directory. If it holds this very sweep already, that goes on."""
    path = make_directory(asked.directory, reuse=asked.chosen)
    if RunDirectory(path).exists():
        raise InputError(f"{path} holds a single run. Choose another hydra.sweep.dir.")
    with locked(path):
        if Sweep.is_at(path):
            earlier = Sweep.open(path).record
            if _identity(earlier.search) != _identity(record.search):
                raise InputError(
                    f"{path} holds a sweep that searches otherwise. Choose another hydra.sweep.dir."
                )
            record.jobs = earlier.jobs
        yield Sweep(path, record)


def _identity(search: Search | None) -> object:
    """What makes two searches the same, whatever their budgets and shares of the cores."""
    if search is None:
        return None
    configs = [flatten(template.config) | {"trainer.threads": None} for template in search.templates]
    return search.settings.model_dump(exclude={"n_trials"}), search.dimensions, configs


def _start_plugin(asked: Request, record: Record, server: ForkServer) -> None:
    """Another's sweeper chooses the jobs, batch by batch, and is told their validation scores."""
    if asked.chosen and Sweep.is_at(asked.directory):
        raise InputError(f"{asked.directory} holds a sweep, and this sweeper cannot go on from it.")
    with _claim(asked, record) as sweep, SweepRunner(sweep, server).reporting() as runner:

        def batch(lists: list[list[str]]) -> list[float | None]:
            values = [dict(argument.split("=", 1) for argument in arguments) for arguments in lists]
            jobs = plan.plan_jobs(asked, values, len(record.jobs))
            _check(list(jobs.values()), record, server)
            numbers = sweep.add(jobs)
            runner.run(numbers)
            states = map(sweep.state, numbers)
            return [state.score if state.status == "finished" else None for state in states]

        plugin_sweep(asked.arguments, asked.swept, sweep.path, batch)

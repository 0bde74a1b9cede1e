"""Hydra's own plugins: launchers such as submitit's, and sweepers that choose the jobs themselves."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, override

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from trainkit.config.compose import composed
from trainkit.config.overrides import Override
from trainkit.errors import RunError
from trainkit.settings import Config

type Batch = Callable[[list[list[str]]], list[float | None]]
"""Runs a job for each list of overrides, and gives their scores."""


def plugin_launcher(settings: Config, folder: Path, task: Callable[[int], int]) -> Callable[[int], int]:
    """A function that runs `task(number)` wherever the launcher puts it, and waits for its value."""
    # Hydra only carries the job's number: the job is stored already, and keeps its own files.
    quiet = ["hydra.sweep.subdir=.", "hydra.output_subdir=null", "hydra/job_logging=none"]
    with composed([Override.parse(argument) for argument in quiet]) as (config, _):
        _point(config, settings, folder)
        config.hydra.overrides.hydra.append(Override.parse(f"hydra.sweep.dir={folder}").for_hydra())
        launcher = Plugins.instance().instantiate_launcher(_context(config), partial(_call, task), config)
    return lambda number: launcher.launch([[f"+number={number}"]], number)[0].return_value


def _call(task: Callable[[int], int], config: DictConfig) -> int:
    return task(config.number)


class Batches(Launcher):
    """The launcher that a sweeper is given. Its task function takes a whole batch."""

    __module__ = "hydra_plugins.trainkit"  # Hydra takes a plugin from no other package.

    @override
    def setup(self, *, task_function: Any, **unused: Any) -> None:
        self.batch: Batch = task_function

    @override
    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        jobs = [list(overrides) for overrides in job_overrides]
        return [_returned(*pair) for pair in zip(jobs, self.batch(jobs), strict=True)]


def plugin_sweep(shared: list[str], swept: list[str], folder: Path, batch: Batch) -> None:
    """Let the chosen sweeper turn `swept` into jobs."""
    sys.modules[Batches.__module__] = sys.modules[__name__]
    Plugins.instance().register(Batches)
    with composed([Override.parse(argument) for argument in shared]) as (config, _):
        _point(config, {"_target_": f"{Batches.__module__}.Batches"}, folder)
        plugins, context = Plugins.instance(), _context(config)
        plugins.instantiate_sweeper(hydra_context=context, task_function=batch, config=config).sweep(swept)


def _returned(overrides: list[str], score: float | None) -> JobReturn:
    if score is None:
        failure = RunError(f"The sweeper needs a score for {' '.join(overrides)}, and that job has none.")
        return JobReturn(overrides, status=JobStatus.FAILED, _return_value=failure)
    return JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=score)


def _point(config: DictConfig, launcher: Config, folder: Path) -> None:
    OmegaConf.set_readonly(config.hydra, False)
    config.hydra.launcher, config.hydra.sweep.dir = launcher, str(folder)


def _context(config: DictConfig) -> HydraContext:
    return HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))

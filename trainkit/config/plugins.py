"""Hydra's own plugins: launchers such as submitit's, and sweepers that choose the jobs themselves."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from trainkit.config.compose import composed
from trainkit.config.overrides import Override
from trainkit.errors import RunError
from trainkit.settings import Config


def plugin_launcher(settings: Config, folder: Path, task: Callable[[int], int]) -> Callable[[int], int]:
    """A function that runs `task(number)` wherever the launcher puts it, and waits for its value."""
    # Hydra only carries the job's number: the job is stored already, and keeps its own files.
    quiet = ["hydra.sweep.subdir=.", "hydra.output_subdir=null", "hydra/job_logging=none"]
    with _configured(quiet, folder) as (config, context):
        config.hydra.launcher = settings
        launcher = Plugins.instance().instantiate_launcher(context, partial(_call, task), config)
    return lambda number: launcher.launch([[f"+number={number}"]], number)[0].return_value


def _call(task: Callable[[int], int], config: DictConfig) -> int:
    return task(config.number)


def plugin_sweep(
    shared: list[str], swept: list[str], folder: Path, scores: Callable[[list[list[str]]], list[float | None]]
) -> None:
    """Let the chosen sweeper turn `swept` into batches of jobs, which `scores` runs."""

    def launch(job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        jobs = [list(overrides) for overrides in job_overrides]
        return list(map(_returned, jobs, scores(jobs), strict=True))

    # A sweeper asks Hydra for its launcher, and Hydra would take none from outside `hydra_plugins`.
    ours = patch.object(Plugins, "instantiate_launcher", return_value=SimpleNamespace(launch=launch))
    with _configured(shared, folder) as (config, context):
        with ours:
            plugins = Plugins.instance()
            sweeper = plugins.instantiate_sweeper(hydra_context=context, task_function=scores, config=config)
        sweeper.sweep(swept)


def _returned(overrides: list[str], score: float | None) -> JobReturn:
    if score is None:
        failure = RunError(f"The sweeper needs a score for {' '.join(overrides)}, and that job has none.")
        return JobReturn(overrides, status=JobStatus.FAILED, _return_value=failure)
    return JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=score)


@contextmanager
def _configured(arguments: list[str], folder: Path) -> Iterator[tuple[DictConfig, HydraContext]]:
    with composed(list(map(Override.parse, [*arguments, f"hydra.sweep.dir={folder}"]))) as (config, _):
        OmegaConf.set_readonly(config.hydra, False)
        yield config, HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))

"""Making a run's data and task: fitted and stored once, then reopened from what was stored."""

import logging
from pathlib import Path

from trainkit.commands.other_recipes import naming_the_right_recipe
from trainkit.config.targets import locate
from trainkit.config.typed import Settings
from trainkit.data.base import Data
from trainkit.engine.contract import check_initialised
from trainkit.engine.seeds import reseed
from trainkit.errors import InputError
from trainkit.files import atomic, checksums, digest
from trainkit.runs.directory import RunDirectory
from trainkit.runs.format import write_config
from trainkit.runs.model_folder import ModelFolder
from trainkit.task import Task

log = logging.getLogger(__name__)


def prepare(run: RunDirectory, settings: Settings) -> tuple[Data, Task]:
    """Fit the data unless the run has that stored, and hold the run to the files that it began with."""
    folder, known = ModelFolder(run.model), run.facts().data
    fitted = folder.is_whole()
    if known is not None and not fitted:
        log.warning(f"{folder.assets} is missing or damaged, and is being made again.")
    data, task = reopen(settings, folder) if fitted else _fit(settings, folder)
    files = fingerprint(settings, data)
    if known is None:
        run.update_facts(data=files)
    else:
        check_unchanged(known, files)
    return data, task


def reopen(settings: Settings, folder: ModelFolder) -> tuple[Data, Task]:
    data = _make_data(settings)
    data.load(folder.assets)
    return data, _make_task(settings, data, folder.assets)


def _fit(settings: Settings, folder: ModelFolder) -> tuple[Data, Task]:
    """Learn the vocabulary or its like, and store it in `folder`."""
    data = _make_data(settings)
    data.check_new_run()
    if (source := settings.source) and _related(type(data), source):
        data.inherit(source.assets)
    else:
        with naming_the_right_recipe(settings.data):
            data.fit()
    task = _make_task(settings, data, None)
    folder.path.mkdir(exist_ok=True)
    with atomic(folder.assets) as scratch:
        scratch.mkdir()
        data.save(scratch)
        task.save(scratch)
        if folder.sealed_assets() not in (None, checksums(scratch)):
            raise InputError(f"{folder.assets} is damaged, and making it again gives something else.")
    write_config(folder.path / "config.yaml", settings.plain)
    folder.seal()
    return data, task


def _make_data(settings: Settings) -> Data:
    reseed(settings.seed, "data")
    data: Data = settings.data.build()
    check_initialised(data)
    return data


def _make_task(settings: Settings, data: Data, assets: Path | None) -> Task:
    reseed(settings.seed, "weights")
    try:
        task: Task = settings.model.build(data=data, assets=assets)
    except AttributeError as error:
        if "before Module.__init__" not in str(error):
            raise
        raise InputError(f"{settings.model.name}.__init__ must call super().__init__() first.") from None
    check_initialised(task)
    return task


def _related(cls: type, source: ModelFolder) -> bool:
    target = source.config().get("data", {}).get("_target_")
    other = locate(target, Data, "init_from: data._target_", source.root)
    return issubclass(cls, other) or issubclass(other, cls)


def fingerprint(settings: Settings, data: Data) -> list[tuple[str, str]]:
    """The path and checksum of each file that the data reads."""
    named = (path for paths in settings.data.paths().values() for path in paths if path.is_file())
    return [(str(path), digest(path)) for path in dict.fromkeys([*data.files(), *named])]


def check_unchanged(before: list[tuple[str, str]], now: list[tuple[str, str]]) -> None:
    """Files may move, but their content and order must hold."""
    old, new = ([content for _, content in files] for files in (before, now))
    if old != new:
        added = [path for path, content in now if content not in old]
        gone = [path for path, content in before if content not in new]
        names = added or gone or ["the order of its files"]
        raise InputError(
            f"The data has changed since this run began: {', '.join(names[:5])}. Restore it to resume, "
            "or train on the new data in a new run, with init_from to keep the weights."
        )

"""Making a run's data and task: fitted and stored once, then reopened from what was stored."""

import logging
from pathlib import Path
from typing import Any

from trainkit.config.schema import build, class_of
from trainkit.config.targets import locate
from trainkit.data.base import Data
from trainkit.engine.contract import check_initialised
from trainkit.engine.directory import read_json, write_config
from trainkit.engine.model_folder import ModelFolder
from trainkit.engine.seeds import reseed
from trainkit.errors import InputError
from trainkit.files import atomic, checksums, digest
from trainkit.settings import Config, flatten
from trainkit.task import Task

log = logging.getLogger(__name__)


def make_data(config: Config) -> Data:
    reseed(config["seed"], "data")
    data: Data = build(config, "data")
    check_initialised(data)
    return data


def make_task(config: Config, data: Data, assets: Path | None) -> Task:
    reseed(config["seed"], "weights")
    try:
        task: Task = build(config, "model", data=data, assets=assets)
    except AttributeError as error:
        if "before Module.__init__" not in str(error):
            raise
        raise InputError(
            f"{class_of(config, 'model').__name__}.__init__ must call super().__init__() first."
        ) from None
    check_initialised(task)
    return task


def reopen(config: Config, folder: ModelFolder) -> tuple[Data, Task]:
    data = make_data(config)
    data.load(folder.assets)
    return data, make_task(config, data, folder.assets)


def fit(config: Config, folder: ModelFolder) -> tuple[Data, Task]:
    """Learn the vocabulary or its like, and store it in `folder`."""
    data = make_data(config)
    source = ModelFolder.open(Path(config["init_from"])) if config["init_from"] else None
    if source and _related(type(data), source):
        data.inherit(source.assets)
    else:
        data.fit()
    task = make_task(config, data, None)
    folder.path.mkdir(exist_ok=True)
    manifest = folder.path / "model.json"
    with atomic(folder.assets) as scratch:
        scratch.mkdir()
        data.save(scratch)
        task.save(scratch)
        if manifest.exists() and read_json(manifest)["assets"] != checksums(scratch):
            raise InputError(f"{folder.assets} is damaged, and making it again gives something else.")
    write_config(folder.path / "config.yaml", config)
    folder.seal()
    return data, task


def _related(cls: type, source: ModelFolder) -> bool:
    target = source.config().get("data", {}).get("_target_")
    other = locate(target, Data, "init_from: data._target_", source.root)
    return issubclass(cls, other) or issubclass(other, cls)


def fingerprint(config: Config, data: Data) -> list[list[str]]:
    """`[path, checksum]` for each file that the data reads."""
    values: list[Any] = [v if isinstance(v, list) else [v] for v in flatten(config["data"]).values()]
    named = [
        Path(item) for value in values for item in value if isinstance(item, str) and item.startswith("/")
    ]
    files = dict.fromkeys([*data.files(), *(path for path in named if path.is_file())])
    return [[str(path), digest(path)] for path in files]


def check_unchanged(before: list[list[str]], now: list[list[str]]) -> None:
    """Files may move, but their content and order must hold."""
    old, new = ([content for _, content in files] for files in (before, now))
    if old != new:
        names = [path for path, content in now if content not in old]
        names = (
            names or [path for path, content in before if content not in new] or ["the order of its files"]
        )
        raise InputError(
            f"The data has changed since this run began: {', '.join(names[:5])}. Restore it to resume, "
            "or train on the new data in a new run, with init_from to keep the weights."
        )

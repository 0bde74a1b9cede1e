"""The Python interface: what the commands do, with results as values."""

import json
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from trainkit.commands import evaluate as evaluating
from trainkit.commands import train as training
from trainkit.commands.inputs import BATCH
from trainkit.commands.outputs import as_json
from trainkit.commands.trained import Trained
from trainkit.config.compose import compose
from trainkit.data.base import Data
from trainkit.data.cache import chunks
from trainkit.engine.host import settings_kept
from trainkit.errors import InputError
from trainkit.runs.directory import RunDirectory
from trainkit.runs.latest import named
from trainkit.runs.result import Metrics
from trainkit.task import Record, Task

type Directory = str | os.PathLike[str]

# Outside a run, messages go where the calling program sends its logs, and by default nowhere.
logging.getLogger("trainkit").addHandler(logging.NullHandler())


@settings_kept()
def train(recipe: str, *overrides: str, note: str = "") -> dict[str, Any]:
    """Train as `trainkit train +recipe=RECIPE OVERRIDES...` does.

    Returns the content of result.json, with the run's path under `directory`.
    """
    return _outcome(training.train_job(compose([f"+recipe={recipe}", *overrides]), note))


@settings_kept()
def resume(directory: Directory, *overrides: str) -> dict[str, Any]:
    """Continue a run as `trainkit resume` does. Returns what `train` returns."""
    return _outcome(training.resume(named(Path(directory)), list(overrides)))


@settings_kept()
def evaluate(directory: Directory, *overrides: str, trust_code: bool = False) -> Metrics:
    """The metrics that `trainkit evaluate --json` prints."""
    return evaluating.evaluate(named(Path(directory)), overrides, trust_code)[1]


@settings_kept()
def load(directory: Directory, *overrides: str, trust_code: bool = False) -> Model:
    """The model of a run, a checkpoint or an export. `trust_code` runs the source that an export carries."""
    return Model(Trained(named(Path(directory)), overrides, new_files=True, trust_code=trust_code))


class Model:
    """A trained model, loaded once to predict many times."""

    def __init__(self, trained: Trained) -> None:
        self._trained = trained
        self.task: Task = trained.task
        """The torch module, in evaluation mode."""
        self.data: Data = trained.data

    def predict(self, inputs: Iterable[Any] | Path) -> list[Record]:
        """The records that `trainkit predict` writes, for a list of lines or of rows, or for a file."""
        with settings_kept():
            if threads := self._trained.settings.trainer.threads:
                torch.set_num_threads(threads)
            records = [
                each for some in chunks(self._read(inputs), BATCH) for each in self._trained.predict(some)
            ]
        return json.loads(as_json(records))

    def _read(self, inputs: Iterable[Any] | Path) -> Iterator[Any]:
        if isinstance(inputs, Path):
            return self.data.read_inputs(inputs)
        if isinstance(inputs, str | Mapping):
            raise InputError(
                "`predict` takes a list of inputs, as in predict([text]), or the Path of a file."
            )
        given: Any = inputs
        if hasattr(given, "columns") and hasattr(given, "to_dict"):  # A data frame would yield its headers.
            given = given.to_dict("records")
        items = [os.fspath(item) if isinstance(item, Path) else item for item in given]
        reads_tables = type(self.data).read_inputs is not Data.read_inputs
        if reads_tables and items and all(isinstance(item, Mapping) for item in items):
            return self._read_rows(items)
        return iter(items)

    def _read_rows(self, rows: list[Any]) -> Iterator[Any]:
        """Through a file, since that is how a task's data knows rows: they mean what they do in `--input`."""
        with tempfile.NamedTemporaryFile("w", prefix="rows-", suffix=".jsonl") as file:
            file.writelines(json.dumps(dict(row), default=str) + "\n" for row in rows)
            file.flush()
            yield from self.data.read_inputs(Path(file.name))


def _outcome(run: RunDirectory) -> dict[str, Any]:
    return run.result().plain() | {"directory": run.path}

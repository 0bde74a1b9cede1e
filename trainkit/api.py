"""The Python interface: what the commands do, with results as values."""

import json
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset, IterableDataset

from trainkit.commands import evaluate as evaluating
from trainkit.commands import train as training
from trainkit.commands.inputs import BATCH
from trainkit.commands.trained import Trained
from trainkit.config.compose import compose
from trainkit.data.base import Data
from trainkit.data.cache import chunks
from trainkit.data.cells import as_cell
from trainkit.data.entries import fold
from trainkit.data.rows import Row, TableData
from trainkit.engine.host import settings_kept
from trainkit.errors import InputError
from trainkit.report.text import as_plain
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

    def predict(self, inputs: Iterable[Any] | Dataset[Any] | Path) -> list[Record]:
        """The records that `trainkit predict` writes, for a list of lines or of rows, or for a file.

        A torch `Dataset` holds examples like those of training, which need no `encode`.
        """
        with settings_kept():
            if threads := self._trained.settings.trainer.threads:
                torch.set_num_threads(threads)
            given: Any = inputs
            if isinstance(inputs, Dataset) and not isinstance(inputs, IterableDataset):
                return self._trained.records(given)
            return [each for some in chunks(self._read(given), BATCH) for each in self._trained.predict(some)]

    def _read(self, inputs: Any) -> Iterator[Any]:
        if isinstance(inputs, Path):
            return self.data.read_inputs(inputs)
        if isinstance(inputs, str | Mapping):
            raise InputError(
                "`predict` takes a list of inputs, as in predict([text]), or the Path of a file."
            )
        if hasattr(inputs, "columns") and hasattr(inputs, "to_dict"):  # A data frame would yield its headers.
            inputs = inputs.to_dict("records")
        items: list[Any] = [os.fspath(item) if isinstance(item, Path) else item for item in inputs]
        reads_tables = type(self.data).read_inputs is not Data.read_inputs
        if reads_tables and items and all(isinstance(item, Mapping) for item in items):
            rows = [as_plain(dict(item)) for item in items]
            return iter(self._flat_rows(rows) or self._through_a_file(rows))
        return iter(items)

    def _flat_rows(self, rows: list[Row]) -> list[Row] | None:
        """Texts and numbers as a `TableData` reads them. A small model takes less time than a file would."""
        if not isinstance(self.data, TableData) or type(self.data).read_inputs is not TableData.read_inputs:
            return None
        if not all(type(value) in (str, int, float) for row in rows for value in row.values()):
            return None
        flat = [{fold(key): as_cell(value, verbatim=False) for key, value in row.items()} for row in rows]
        return flat if all(fold(name) in row for row in flat for name in self.data.inputs) else None

    def _through_a_file(self, rows: list[Row]) -> Iterator[Any]:
        """That is how a task's data knows rows, so they mean what they do in `--input`."""
        with tempfile.NamedTemporaryFile("w", prefix="rows-", suffix=".jsonl") as file:
            file.writelines(json.dumps(row, default=str) + "\n" for row in rows)
            file.flush()
            yield from self.data.read_inputs(Path(file.name))


def _outcome(run: RunDirectory) -> dict[str, Any]:
    return run.result().plain() | {"directory": run.path}

"""Finding runs and reading how they stand, quickly, without torch, and without trusting them."""

import fcntl
import logging
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from trainkit.engine.directory import RunDirectory, check_format, read_json
from trainkit.errors import InputError
from trainkit.settings import Trainer, direction, flatten

log = logging.getLogger(__name__)


class State(BaseModel):
    """result.json, with two more statuses: `pending` before it exists, and `killed`."""

    status: str
    step: int = 0
    total: int | None = None
    monitor: str | None = None
    mode: Literal["min", "max"] = "min"
    valid: dict[str, float | None] = {}
    test: dict[str, float | None] = {}
    error: str | None = None

    @property
    def score(self) -> float | None:
        value = self.valid.get(self.monitor or "")
        return value if value is not None and math.isfinite(value) else None

    def loss(self) -> float:
        """The score on a scale where lower is better, and none is worst."""
        return math.inf if self.score is None else self.score if self.mode == "min" else -self.score


class Change(BaseModel):
    step: int
    keys: dict[str, tuple[Any, Any]]


class Facts(BaseModel):
    """What a comparison needs of run.json."""

    overrides: list[str] = []
    cwd: str = ""
    changes: list[Change] = []


@dataclass
class Run:
    path: Path
    state: State
    facts: Facts
    settings: dict[str, Any]
    """The configuration under dotted keys."""

    def standing(self) -> tuple[bool, float]:
        """Lower is better. A score from part of a run is no rival to one from a whole run."""
        return self.state.status != "finished", self.state.loss()


def validated[Model: BaseModel](model: type[Model], content: Any, source: object) -> Model:
    try:
        return model.model_validate(content)
    except ValidationError as failure:
        error = failure.errors()[0]
        key = ".".join(map(str, error["loc"]))
        raise InputError(f"{source} is damaged. {key}: {error['msg']}") from None


def in_use(folder: Path) -> bool:
    """Whether a process holds this folder's lock. Looking needs no right to write."""
    try:
        with (folder / ".lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def state_of(folder: Path) -> State:
    busy = in_use(folder)  # first, or a run that ends between the two looks would pass for killed
    path = folder / "result.json"
    if not path.exists():
        return State(status="running" if busy else "pending")
    state = validated(State, read_json(path), path)
    if state.status == "running" and not busy and not in_use(folder):
        state.status = "killed"
    return state


def read_run(folder: Path) -> Run:
    for name in ("run.json", "config.yaml", "result.json", "metrics.jsonl", ".lock"):
        if (folder / name).is_symlink():
            raise InputError(f"{folder / name} is a link. Replace it with a copy.")
    directory = RunDirectory(folder)
    facts, settings, state = directory.facts(), flatten(directory.config()), state_of(folder)
    check_format(facts.get("format"), folder)
    if "monitor" not in state.model_fields_set:  # It has not begun, so only its configuration can tell.
        monitor, mode = settings.get("trainer.monitor"), settings.get("trainer.monitor_mode")
        trainer = Trainer(
            monitor=monitor and str(monitor), monitor_mode=mode if mode in ("min", "max") else "auto"
        )
        state.monitor, state.mode = trainer.monitor, direction(trainer)
    return Run(folder, state, validated(Facts, facts, folder / "run.json"), settings)


def find_runs(folder: Path) -> list[Run]:
    """The runs at or below a folder. A damaged one is named and left out."""
    folder = folder.expanduser().absolute()
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    runs = []
    for path in _run_folders(folder):
        try:
            runs.append(read_run(path))
        except InputError as error:
            log.warning(f"A run is left out: {error}")
    return runs


def _run_folders(folder: Path, descend: bool = True) -> Iterator[Path]:
    if not os.access(folder, os.R_OK | os.X_OK):
        log.warning(f"{folder} cannot be read, and is left out.")
    elif RunDirectory(folder).exists():
        yield folder
    elif descend:
        below = [entry for entry in os.scandir(folder) if entry.is_dir() and not entry.name.startswith(".")]
        for entry in sorted(below, key=lambda entry: (len(entry.name), entry.name)):  # 9 before 10
            # A link may name a run, but following it further could lead in a circle.
            yield from _run_folders(Path(entry.path), not entry.is_symlink())

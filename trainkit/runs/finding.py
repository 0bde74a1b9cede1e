"""Finding runs below a folder, and reading how they stand."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.errors import InputError
from trainkit.runs.directory import RunDirectory
from trainkit.runs.facts import Facts
from trainkit.runs.lock import LEASE, LOCK
from trainkit.runs.result import Result
from trainkit.settings import Trainer, direction, flatten

log = logging.getLogger(__name__)


@dataclass
class Run:
    path: Path
    state: Result
    facts: Facts
    settings: dict[str, Any]
    """The configuration under dotted keys."""

    def standing(self) -> tuple[bool, float]:
        """Lower is better. A score from part of a run is no rival to one from a whole run."""
        return self.state.status != "finished", self.state.cost()


def read_run(folder: Path) -> Run:
    for name in ("run.json", "config.yaml", "result.json", "metrics.jsonl", LOCK, LEASE):
        if (folder / name).is_symlink():
            raise InputError(f"{folder / name} is a link. Replace it with a copy.")
    directory = RunDirectory(folder)
    facts, settings, state = directory.facts(), flatten(directory.config()), directory.state()
    if state.total is None and state.monitor is None:  # It has not begun, so only its configuration can tell.
        monitor, mode = settings.get("trainer.monitor"), settings.get("trainer.monitor_mode")
        trainer = Trainer(
            monitor=monitor and str(monitor), monitor_mode=mode if mode in ("min", "max") else "auto"
        )
        state.monitor, state.mode = trainer.monitor, direction(trainer)
    return Run(folder, state, facts, settings)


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

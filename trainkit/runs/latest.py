"""`latest`, which stands for the newest run wherever a command takes a directory."""

import logging
from pathlib import Path

from trainkit.errors import InputError
from trainkit.runs.finding import Run, find_runs

log = logging.getLogger(__name__)

LATEST = Path("latest")
OUTPUTS = Path("outputs")


def named(path: Path, whole_sweep: bool = False) -> Path:
    """The directory that a user means. A real one called `latest` wins."""
    if path != LATEST or path.is_dir():
        return path
    runs = find_runs(OUTPUTS) if OUTPUTS.is_dir() else []
    if not runs:
        raise InputError(f"`latest` is the newest run below {OUTPUTS}/, and there is none here.")
    newest = max(runs, key=_started).path
    if whole_sweep:
        newest = next((folder for folder in newest.parents if (folder / "sweep.json").is_file()), newest)
    log.info(f"latest is {newest}")
    return newest


def _started(run: Run) -> float:
    return run.facts.started or (run.path / "config.yaml").stat().st_mtime

"""`trainkit clean`: the disk space that no model and no unfinished run needs."""

import logging
from collections.abc import Iterator
from pathlib import Path

from trainkit.data.cache import entry_size, remove_entry, unused_entries
from trainkit.errors import InputError
from trainkit.files import discard
from trainkit.report.text import printable, short_path, size
from trainkit.runs.directory import RunDirectory
from trainkit.runs.finding import Run
from trainkit.runs.lock import in_use, locked
from trainkit.runs.model_folder import ModelFolder
lazy from trainkit.engine.checkpoints import model_weights

log = logging.getLogger(__name__)


def clean(runs: list[Run], really: bool) -> None:
    """List what can go, and remove it if `really`."""
    total = 0
    spare = [(path, _bytes_in(path), _remove_checkpoints) for path in _spare_checkpoints(runs)]
    spare += [(path, entry_size(path), remove_entry) for path in unused_entries()]
    for path, taken, remove in spare:
        if not really or remove(path):
            total += taken
            print(printable(f"{size(taken):>10}  {short_path(path)}"))
    if really:
        print(f"Freed {size(total)}.")
    elif spare:
        print(f"Add --yes to free {size(total)}. A run without checkpoints predicts, but cannot be extended.")
    else:
        print("There is nothing to remove.")


def _spare_checkpoints(runs: list[Run]) -> Iterator[Path]:
    unfinished = [run for run in runs if run.state.status != "finished"]
    sources = [Path(str(run.settings.get("init_from"))).resolve() for run in unfinished]
    for run in runs:
        folder = RunDirectory(run.path).checkpoints
        if run.state.status != "finished" or not folder.is_dir() or in_use(run.path):
            continue
        if any(source.is_relative_to(folder.resolve()) for source in sources):
            continue
        try:
            model_weights(ModelFolder.open(run.path))
        except InputError as error:
            log.warning(f"The checkpoints of {run.path} stay, since its model needs them: {error}")
        else:
            yield folder


def _remove_checkpoints(folder: Path) -> bool:
    run = RunDirectory(folder.parent)
    try:
        with locked(run.path):
            finished = run.result().status == "finished"  # It may have been extended since it was listed.
            if finished:
                discard(folder)
    except InputError as error:
        log.warning(error)
        return False
    return finished


def _bytes_in(path: Path) -> int:
    return sum(part.lstat().st_size for part in path.rglob("*") if not part.is_dir())

"""Parameters that do not train. The checkpoints of a run share one file of them."""

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from trainkit.engine import storage
from trainkit.engine.storage import Damaged, Weights
from trainkit.files import atomic
from trainkit.runs.directory import RunDirectory
from trainkit.runs.model_folder import ModelFolder

FROZEN_FILE = "frozen.safetensors"  # beside the checkpoints


def write_weights(path: Path, weights: Weights, notes: dict[str, Any], frozen: Collection[str]) -> None:
    """Write a checkpoint's weights, less the frozen ones if the shared file has just those.

    It has others in a task that changes parameters without gradients, such as a teacher's.
    """
    if fixed := {name: weights[name] for name in frozen}:
        shared, checksum = path.parent.parent / FROZEN_FILE, storage.checksum(fixed)
        if (stored := _checksum_in(shared)) is None:
            with atomic(shared) as scratch:
                storage.write(scratch, fixed, {})
        if stored in (None, checksum):
            weights = {name: tensor for name, tensor in weights.items() if name not in fixed}
            notes = notes | {"frozen": {"names": list(fixed), "sha256": checksum}}
    storage.write(path, weights, notes)


def _checksum_in(shared: Path) -> str | None:
    """None unless the file is there and whole. It is read again only if it has changed."""
    with suppress(Damaged, FileNotFoundError):
        return _read_checksum(shared, shared.stat().st_ctime_ns)
    return None


@lru_cache(1)
def _read_checksum(shared: Path, changed: int) -> str:
    return storage.checksum(storage.read(shared)[0])


def read_with_frozen(path: Path) -> tuple[Weights, dict[str, Any]]:
    """All the weights, and the notes. The run's model has the frozen ones too, should their file be lost."""
    weights, notes = storage.read(path)
    if "frozen" not in notes:
        return weights, notes
    wanted, checkpoints = notes.pop("frozen"), path.resolve().parent.parent
    model = ModelFolder(RunDirectory(checkpoints.parent).model)
    for source in (checkpoints / FROZEN_FILE, model.weights_file):
        with suppress(Damaged, KeyError):
            stored = storage.read(source)[0]
            fixed = {name: stored[name] for name in wanted["names"]}
            if storage.checksum(fixed) == wanted["sha256"]:
                return weights | fixed, notes
    raise Damaged(f"{path} needs {checkpoints / FROZEN_FILE}, which is missing or damaged")

"""Parameters that do not train. The checkpoints of a run share one file of them."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainkit.engine import storage
from trainkit.engine.storage import Damaged, Weights
from trainkit.files import atomic

FROZEN_FILE = "frozen.safetensors"  # beside the checkpoints


def write_weights(path: Path, weights: Weights, notes: dict[str, Any], frozen: Collection[str]) -> None:
    """Write a checkpoint's weights, less the frozen ones if the shared file has just those."""
    shared, fixed = path.parent.parent / FROZEN_FILE, {name: weights[name] for name in frozen}
    if fixed and (checksum := storage.checksum(fixed)) == _keep(shared, fixed):
        weights = {name: tensor for name, tensor in weights.items() if name not in fixed}
        notes = notes | {"frozen": {"names": list(fixed), "sha256": checksum}}
    storage.write(path, weights, notes)


def _keep(shared: Path, fixed: Weights) -> str:
    """The checksum of the shared tensors, which are these unless the file is there and whole.

    They differ in a task that changes parameters without gradients, such as a teacher's.
    """
    with suppress(Damaged):
        return storage.checksum(storage.read(shared)[0])
    with atomic(shared) as scratch:
        storage.write(scratch, fixed, {})
    return storage.checksum(fixed)


def read_weights(path: Path) -> tuple[Weights, dict[str, Any]]:
    """All the weights, and the notes. The run's model has the frozen ones too, should their file be lost."""
    weights, notes = storage.read(path)
    if "frozen" not in notes:
        return weights, notes
    wanted, checkpoints = notes.pop("frozen"), path.resolve().parent.parent
    for source in (checkpoints / FROZEN_FILE, checkpoints.parent / "model" / "model.safetensors"):
        with suppress(Damaged, KeyError):
            stored = storage.read(source)[0]
            fixed = {name: stored[name] for name in wanted["names"]}
            if storage.checksum(fixed) == wanted["sha256"]:
                return weights | fixed, notes
    raise Damaged(f"{path} needs {checkpoints / FROZEN_FILE}, which is missing or damaged")

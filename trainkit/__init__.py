"""trainkit: turn YAML into a trained model."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainkit.commands.train import train
    from trainkit.data.base import Data
    from trainkit.data.rows import TableData
    from trainkit.errors import InputError, RunError
    from trainkit.task import Loss, Record, Task

__all__ = ["Data", "InputError", "Loss", "Record", "RunError", "TableData", "Task", "train"]

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "Data": "data.base",
    "InputError": "errors",
    "Loss": "task",
    "Record": "task",
    "RunError": "errors",
    "TableData": "data.rows",
    "Task": "task",
    "train": "commands.train",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'trainkit' has no attribute {name!r}")
    return getattr(import_module(f"trainkit.{_HOMES[name]}"), name)

"""trainkit: turn YAML into a trained model."""

# Lazy, so that the command line starts without torch.
lazy from trainkit.api import evaluate, load, resume, train
lazy from trainkit.data.base import Data
lazy from trainkit.data.rows import TableData
lazy from trainkit.errors import InputError, RunError
lazy from trainkit.report.loggers.base import Logger
lazy from trainkit.task import Loss, Record, Task

__all__ = [
    "Data",
    "InputError",
    "Logger",
    "Loss",
    "Record",
    "RunError",
    "TableData",
    "Task",
    "evaluate",
    "load",
    "resume",
    "train",
]

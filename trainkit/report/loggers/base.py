"""The contract between a run and a place that keeps its records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.report.base import Row
from trainkit.report.exhibits import Prepared
from trainkit.runs.result import Result


@dataclass(frozen=True)
class LoggedRun:
    id: str
    """The same in every launch of a run, wherever its directory moves."""
    group: str | None
    """The same for all jobs of a sweep, and None outside one."""
    sweep: Path | None
    """That sweep's directory."""
    recipe: str
    directory: Path
    settings: dict[str, Any]
    """The configuration under dotted keys."""
    history: list[Row]
    """The rows of metrics.jsonl from earlier launches."""


class Logger:
    """Every method is optional. The constructor takes no arguments.

    All but `check` run in a thread of the logger's own, in the first process. A resumed run repeats no step
    that the logger has had, and first sends the rows that it missed.
    """

    @classmethod
    def check(cls) -> None:
        """Raise `InputError` to refuse the run before it starts, as when a key is missing."""

    def start(self, run: LoggedRun) -> None:
        """Called in each launch."""

    def record(self, row: Row) -> None:
        """A row of metrics.jsonl."""

    def samples(self, step: int, samples: list[Row]) -> None:
        """A few of a validation's records, as a table."""

    def exhibits(self, step: int, split: str, items: dict[str, Prepared]) -> None:
        """What `Task.illustrate` gave. Each is a table as a list of rows, or (height, width, 3) bytes."""

    def close(self, result: Result) -> None:
        """Called at the end of each launch that is not killed."""

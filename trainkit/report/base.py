"""The events of a run, as reporters hear of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.runs.directory import RunDirectory
from trainkit.runs.result import Ranking, Result

type Row = dict[str, Any]
"""A line of metrics.jsonl or a sample: one flat object."""


@dataclass(frozen=True)
class Start:
    name: str
    run: RunDirectory
    facts: dict[str, str]
    """For the header."""
    settings: dict[str, Any]
    """The configuration under dotted keys."""
    step: int
    total: int
    ranking: Ranking
    metrics: list[str]
    """The names that validations will report."""
    history: list[Row]
    """What was logged up to the checkpoint that this launch starts from."""
    predicts: bool = True

    @property
    def directory(self) -> Path:
        """Where the run is now: it may be moved while it trains."""
        return self.run.path


class Reporter:
    def start(self, start: Start) -> None: ...

    def advance(self, step: int) -> None: ...

    def activity(self, what: str) -> None: ...

    def record(self, row: Row) -> None: ...

    def samples(self, step: int, samples: list[Row]) -> None: ...

    def exhibits(self, step: int, split: str, items: dict[str, Any]) -> None:
        """The loop gives a task's `Exhibit`s to `Reporters`, which passes them on `Prepared`."""

    def close(self, result: Result) -> None: ...

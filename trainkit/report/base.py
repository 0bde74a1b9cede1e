"""The events of a run, and the reporter that passes them on to several others."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

from trainkit.runs.result import Ranking, Result

log = logging.getLogger(__name__)

type Row = dict[str, Any]
"""A line of metrics.jsonl or a sample: one flat object."""


@dataclass(frozen=True)
class Start:
    name: str
    directory: Path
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


class Reporter:
    def start(self, start: Start) -> None: ...

    def advance(self, step: int) -> None: ...

    def activity(self, what: str) -> None: ...

    def record(self, row: Row) -> None: ...

    def samples(self, step: int, samples: list[Row]) -> None: ...

    def exhibits(self, step: int, split: str, items: dict[str, Any]) -> None: ...

    def close(self, result: Result) -> None: ...


class Reporters(Reporter):
    """`metrics` is the run's record and must succeed. A view that fails is dropped, and the run goes on."""

    def __init__(self, metrics: Reporter, views: list[Reporter]) -> None:
        self.metrics, self.views = metrics, views

    def _tell(self, event: str, *arguments: Any) -> None:
        getattr(self.metrics, event)(*arguments)
        for view in self.views:
            try:
                getattr(view, event)(*arguments)
            except Exception as error:
                self.views = [other for other in self.views if other is not view]
                log.warning(f"{type(view).__name__} failed and is switched off: {error!r}")

    @override
    def start(self, start: Start) -> None:
        self._tell("start", start)

    @override
    def advance(self, step: int) -> None:
        self._tell("advance", step)

    @override
    def activity(self, what: str) -> None:
        self._tell("activity", what)

    @override
    def record(self, row: Row) -> None:
        self._tell("record", row)

    @override
    def samples(self, step: int, samples: list[Row]) -> None:
        self._tell("samples", step, samples)

    @override
    def exhibits(self, step: int, split: str, items: dict[str, Any]) -> None:
        self._tell("exhibits", step, split, items)

    @override
    def close(self, result: Result) -> None:
        self._tell("close", result)

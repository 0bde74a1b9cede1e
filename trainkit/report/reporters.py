"""The one reporter that the loop knows, which passes its events on to all others."""

import logging
from typing import Any, override

from trainkit.report.base import Reporter, Row, Start
from trainkit.report.exhibits import prepared
from trainkit.report.memory import memory_in_use
from trainkit.report.text import as_plain
from trainkit.runs.result import Result

log = logging.getLogger(__name__)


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
        self._tell("record", row | memory_in_use() if row["split"] == "train" else row)

    @override
    def samples(self, step: int, samples: list[Row]) -> None:
        shown = [{k: v if k.startswith("_") else as_plain(v) for k, v in row.items()} for row in samples]
        self._tell("samples", step, shown)

    @override
    def exhibits(self, step: int, split: str, items: dict[str, Any]) -> None:
        ready = {}
        for name, item in items.items():
            try:
                ready[name] = prepared(name, item)
            except Exception as error:
                log.warning(f"The exhibit {name} is left out: {error}")
        self._tell("exhibits", step, split, ready)

    @override
    def close(self, result: Result) -> None:
        self._tell("close", result)

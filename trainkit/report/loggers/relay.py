"""A reporter that feeds one logger from a thread, so that the run never waits for it or fails with it."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import override

from trainkit.report.base import Reporter, Row, Start
from trainkit.report.exhibits import Prepared, as_table
from trainkit.report.loggers.base import LoggedRun, Logger
from trainkit.report.loggers.ledger import Ledger, group_name
from trainkit.runs.result import Result

log = logging.getLogger(__name__)

type Send = Callable[[Logger], None]
type Event = tuple[str, int, Send]
"""Its kind, its step, and how to tell a logger."""

PATIENCE = 20  # seconds that the end of a run waits for a logger
ROUNDS = 6  # of such waits, for one that is still working off its backlog


class Relay(Reporter):
    def __init__(self, name: str, cls: type[Logger], ledger: Ledger, sweep: Path | None) -> None:
        self.name, self.cls, self.ledger, self.sweep = name, cls, ledger, sweep
        self._sent = ledger.sent(name)  # by earlier launches
        self._queue: SimpleQueue[Event | Result] = SimpleQueue()
        self._heard = True

    @override
    def start(self, start: Start) -> None:
        run = LoggedRun(
            id=self.ledger.entries.id,
            group=group_name(self.sweep) if self.sweep else None,
            sweep=self.sweep,
            recipe=start.name,
            directory=start.directory,
            settings=dict(start.settings),
            history=[dict(row) for row in start.history],
        )
        self._thread = threading.Thread(target=self._serve, args=(run,), name=self.name, daemon=True)
        self._thread.start()
        for row in start.history:
            self.record(row)

    @override
    def record(self, row: Row) -> None:
        self._put(row["split"], row["step"], lambda logger: logger.record(dict(row)))

    @override
    def samples(self, step: int, samples: list[Row]) -> None:
        if samples:
            rows = [{key: value for key, value in row.items() if not key.startswith("_")} for row in samples]
            self._put("samples", step, lambda logger: logger.samples(step, as_table(rows)))

    @override
    def exhibits(self, step: int, split: str, items: dict[str, Prepared]) -> None:
        self._put(f"{split} exhibits", step, lambda logger: logger.exhibits(step, split, items))

    @override
    def close(self, result: Result) -> None:
        """A run that was interrupted may be about to be killed, and its resume sends the rest."""
        self._queue.put(result)
        for _ in range(ROUNDS if result.status == "finished" else 1):
            backlog = self._queue.qsize()
            self._thread.join(PATIENCE)
            if not self._thread.is_alive():
                return
            if self._queue.qsize() == backlog:
                break
        self._heard = False
        log.warning(f"The logger {self.name} has not finished, and is left behind. metrics.jsonl is whole.")

    def _put(self, kind: str, step: int, send: Send) -> None:
        if self._heard and step > self._sent.get(kind, -1):
            self._queue.put((kind, step, send))

    def _serve(self, run: LoggedRun) -> None:
        try:
            logger = self.cls()
            logger.start(run)
        except BaseException as error:
            self._give_up(error)
            return
        while not isinstance(event := self._queue.get(), Result):
            if self._heard:
                self._deliver(logger, event)
        try:
            logger.close(event)
        except BaseException as error:
            self._give_up(error)

    def _deliver(self, logger: Logger, event: Event) -> None:
        kind, step, send = event
        try:
            send(logger)
        except BaseException as error:
            self._give_up(error)
        else:
            if self._heard:  # Once left behind, it must not write in a directory that is no longer locked.
                with suppress(OSError):
                    self.ledger.note(self.name, kind, step)

    def _give_up(self, error: BaseException) -> None:
        if self._heard:
            log.warning(f"The logger {self.name} failed and is switched off: {error!r}")
        self._heard = False

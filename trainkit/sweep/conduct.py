"""Keeping a stored sweep's slots filled until its jobs are done or a signal stops it, and reporting."""

import random
import signal
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trainkit.engine.signals import Stop, handled
from trainkit.errors import InputError, Interrupted, RunError
from trainkit.report.logs import Screen, logging_to
from trainkit.sweep import launchers
from trainkit.sweep.display import Display
from trainkit.sweep.job import mark_failed
from trainkit.sweep.nursery import Nursery
from trainkit.sweep.plan import plan_trial
from trainkit.sweep.search import next_values
from trainkit.sweep.store import Sweep

DONE = ("finished", "pruned")


class Conductor:
    """The caller holds the sweep's lock."""

    def __init__(self, sweep: Sweep, nursery: Nursery) -> None:
        self.sweep, self.nursery = sweep, nursery
        self.display = Display(sweep, Screen())
        self.failed: list[int] = []
        self.drawing = True

    @contextmanager
    def reporting(self) -> Iterator[Conductor]:
        for number, job in enumerate(self.sweep.record.jobs):
            if self.sweep.state(number).status == "running":
                raise InputError(
                    f"The job in {self.sweep.path / job.folder} is still running. Let it end first."
                )
        with logging_to(self.display.console):
            self.display.open()
            try:
                yield self
            finally:
                self.display.close()
        if self.failed:
            total = len(self.sweep.record.jobs)
            raise RunError(
                f"{len(self.failed)} of {total} jobs failed: {', '.join(map(str, sorted(self.failed)))}."
            )

    def run_unfinished(self) -> None:
        jobs, search = self.sweep.record.jobs, self.sweep.record.search
        numbers = list(range(len(jobs)))
        if search and search.settings.sampler == "grid":
            # A grid may run from poor values to good ones, and then no trial would be pruned.
            random.Random(search.settings.seed).shuffle(numbers)
        statuses = {number: self.sweep.state(number).status for number in numbers}
        due = [
            n for n in numbers if statuses[n] not in DONE or (jobs[n].changes and statuses[n] == "finished")
        ]
        self.run(due, self._next_trial)

    def run(self, numbers: list[int], more: Callable[[], int | None] = lambda: None) -> None:
        """Run these jobs, and then those that `more` adds."""
        for number in numbers:
            self.sweep.make(number)
        settings = self.sweep.record.launcher
        launcher = (
            launchers.Plugin(self.sweep, settings) if settings else launchers.Local(self.sweep, self.nursery)
        )
        waiting, room, running = deque(numbers), launchers.slots(self.sweep.record.n_jobs), 0
        stop, stopping = Stop(), False
        with handled(stop.note), self.display.live():
            while True:
                while not stop() and running < room:
                    if (due := waiting.popleft() if waiting else more()) is None:
                        break
                    running += 1
                    launcher.start(due)
                    self.display.started(due)
                if not running:
                    break
                if stop() and not stopping:
                    stopping = True
                    launcher.stop()
                    self.display.stopping()
                if ending := launcher.ended(0.2):
                    running -= 1
                    failure = None if stop() else self._settle(*ending)
                    self.display.ended(ending[0], failure)
                self.display.refresh()
        if stop():
            raise Interrupted(stop())

    def _next_trial(self) -> int | None:
        sweep, search = self.sweep, self.sweep.record.search
        if search is None or not self.drawing or (values := next_values(sweep, search)) is None:
            self.drawing = False
            return None
        [number] = sweep.add({str(len(sweep.record.jobs)): plan_trial(search, values, sweep.path)})
        sweep.make(number)
        return number

    def _settle(self, number: int, ending: int | str) -> str | None:
        """Take note of a job's end. Returns the reason if it failed."""
        state, job = self.sweep.state(number), self.sweep.record.jobs[number]
        if ending == 0 and state.status in (*DONE, "interrupted"):  # as trainer.max_time means to
            if job.changes and state.status in DONE:
                job.changes = []
                self.sweep.save()
            return None
        self.failed.append(number)
        if ending == 1 and state.status == "failed" and state.error:
            return state.error
        if state.status != "interrupted":
            mark_failed(self.sweep.folder(number), _reason(ending))
        return _reason(ending)


def _reason(ending: int | str) -> str:
    if isinstance(ending, str):
        return ending
    if ending < 0:
        return f"It was killed by signal {-ending} ({signal.strsignal(-ending)})."
    return "A signal stopped it." if ending in (130, 143) else f"It exited early, with status {ending}."

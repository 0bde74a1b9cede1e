"""Keeping a stored sweep's slots filled until its jobs are done or a signal stops it, and reporting."""

import itertools
import random
import signal
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Any

from trainkit.engine.signals import Stop, handled
from trainkit.errors import InputError, Interrupted, RunError
from trainkit.report.logs import Screen, logging_to
from trainkit.runs.lock import in_use
from trainkit.runs.sweep import Search, Sweep
from trainkit.sweep.display import Display
from trainkit.sweep.forkserver import ForkServer
from trainkit.sweep.job import mark_failed
from trainkit.sweep.launchers import Local, Plugin, runs_here, share_cores, slots
from trainkit.sweep.plan import plan_trial
from trainkit.sweep.search import next_values

GRACE = 15  # seconds that a stopped sweep waits for submitted jobs that have not begun
DONE = ("finished", "pruned")


class SweepRunner:
    """The caller holds the sweep's lock."""

    def __init__(self, sweep: Sweep, server: ForkServer) -> None:
        self.sweep, self.server = sweep, server
        self.display = Display(sweep, Screen())
        self.failed: list[int] = []
        self.running: dict[Future[Any], int] = {}
        self.room = slots(sweep.record.n_jobs)

    @contextmanager
    def reporting(self) -> Iterator[SweepRunner]:
        for run in map(self.sweep.run, range(len(self.sweep.record.jobs))):
            if run.state().status == "running":
                raise InputError(f"The job in {run.path} is still running. Let it end first.")
        with logging_to(self.display.console):
            self.display.open()
            try:
                yield self
            finally:
                self.display.close()
        if self.failed:
            numbers = ", ".join(map(str, sorted(self.failed)))
            raise RunError(f"{len(self.failed)} of {len(self.sweep.record.jobs)} jobs failed: {numbers}.")

    def run_unfinished(self) -> None:
        jobs, search = self.sweep.record.jobs, self.sweep.record.search
        numbers = list(range(len(jobs)))
        if search and search.settings.sampler == "grid":
            # A grid may run from poor values to good ones, and then no trial would be pruned.
            random.Random(search.settings.seed).shuffle(numbers)
        due = [number for number in numbers if self._is_due(number)]
        self.run(due, self._trials(search) if search else ())

    def run(self, numbers: list[int], more: Iterable[int] = ()) -> None:
        """Run these jobs, and then `more`, which is asked for a job only when there is room for it."""
        waiting = itertools.chain([self._make(number) for number in numbers], more)
        settings, stop = self.sweep.record.launcher, Stop()
        launcher = Plugin(self.sweep, settings) if settings else Local(self.sweep, self.server)
        with handled(stop.note), self.display.live():
            while not stop():
                number = next(waiting, None) if len(self.running) < self.room else None
                if number is not None:
                    self.running[launcher.submit(number)] = number
                    self.display.started(number)
                elif self.running:
                    self._collect(stop)
                else:
                    return
            launcher.stop()
            self.display.stopping()
            # A job in a cluster's queue ends by itself as soon as it starts, which could be days away.
            deadline = time.monotonic() + GRACE
            while self.running and (time.monotonic() < deadline or self._any_training()):
                self._collect(stop)
        raise Interrupted(stop())

    def _any_training(self) -> bool:
        return any(in_use(self.sweep.folder(number)) for number in self.running.values())

    def _is_due(self, number: int) -> bool:
        status = self.sweep.state(number).status
        return status not in DONE or (status == "finished" and bool(self.sweep.record.jobs[number].changes))

    def _make(self, number: int) -> int:
        run = self.sweep.make(number)
        if runs_here(self.sweep.record.launcher):
            share_cores(run, self.room)
        return number

    def _trials(self, search: Search) -> Iterator[int]:
        sweep = self.sweep
        while (values := next_values(sweep, search)) is not None:
            [number] = sweep.add({str(len(sweep.record.jobs)): plan_trial(search, values, sweep.path)})
            yield self._make(number)

    def _collect(self, stop: Stop) -> None:
        for future in wait(self.running, 0.2, FIRST_COMPLETED).done:
            number = self.running.pop(future)
            self.display.ended(number, None if stop() else self._settle(number, future.result()))
        self.display.refresh()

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
            try:
                mark_failed(self.sweep.run(number), _reason(ending))
            except (InputError, OSError) as error:  # The job will have met the same, and could not say so.
                return f"{_reason(ending)} {error}"
        return _reason(ending)


def _reason(ending: int | str) -> str:
    if isinstance(ending, str):
        return ending
    if ending < 0:
        return f"It was killed by signal {-ending} ({signal.strsignal(-ending)})."
    return "A signal stopped it." if ending in (130, 143) else f"It exited early, with status {ending}."

"""A sweep on the screen: a line for each job's start and end and, on a terminal, a live table below them."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from trainkit.report.summary import facts_table
from trainkit.report.text import duration, number, one_line, short_path
from trainkit.runs.directory import RunDirectory
from trainkit.runs.finding import find_runs
from trainkit.runs.result import Result
from trainkit.sweep.launchers import OUTPUT, slots
from trainkit.sweep.leaderboard import STYLES, Leaderboard
from trainkit.sweep.store import Sweep


class Display:
    def __init__(self, sweep: Sweep, console: Console) -> None:
        self.sweep, self.console = sweep, console
        self.states: dict[int, Result] = {}
        self.running: dict[int, float] = {}
        self.began, self._drawn = time.monotonic(), 0.0
        self.is_live = console.is_terminal and not console.is_dumb_terminal
        self._live = Live(console=console, auto_refresh=False, transient=True)

    def open(self) -> None:
        record = self.sweep.record
        jobs = f"{len(record.jobs):,}"
        if record.search:
            settings = record.search.settings
            count = jobs if settings.sampler == "grid" else f"up to {settings.n_trials:,}"
            jobs = f"{count} trials (sampler {settings.sampler}, pruner {settings.pruner})"
        through = f" through {str(record.launcher['_target_']).rpartition('.')[2]}" if record.launcher else ""
        facts = (
            {"jobs": f"{jobs}, {slots(record.n_jobs)} at a time{through}"}
            if record.jobs or record.search
            else {}
        )
        self.console.print(Text.assemble(("trainkit sweep ", "bold"), (one_line(record.name), "bold cyan")))
        self.console.print(facts_table(facts | {"directory": short_path(self.sweep.path)}), soft_wrap=True)

    def close(self) -> None:
        runs, where = find_runs(self.sweep.path), short_path(self.sweep.path)
        if not runs:
            return
        self.console.print(Group(Text(), Leaderboard(runs).text(self.sweep.path, most=30)), soft_wrap=True)
        commands = [f"trainkit resume {where}"] * any(
            run.state.status not in ("finished", "pruned") for run in runs
        )
        commands += [f"trainkit plot {where}", f"tensorboard --logdir {where}"]
        self.console.print(Text("\nNext:", "dim"))
        for command in commands:
            self.console.print(Text(f"  {one_line(command, 2000)}", "cyan"), soft_wrap=True)

    @contextmanager
    def live(self) -> Iterator[None]:
        self.states = {job: self.sweep.state(job) for job in range(len(self.sweep.record.jobs))}
        with self._live if self.is_live else nullcontext():
            yield

    def started(self, job: int) -> None:
        self.running[job], self.states[job] = time.monotonic(), Result(status="starting")
        if not self.is_live:
            self._say(job, "started", "")

    def ended(self, job: int, failure: str | None) -> None:
        seconds = time.monotonic() - self.running.pop(job, self.began)
        state = self.states[job] = self.sweep.state(job)
        if failure:
            log = self.sweep.folder(job) / OUTPUT
            where = f"\n    See {one_line(short_path(log), 2000)}" * log.exists()
            self._say(job, "failed", f"\n    {one_line(failure, 1000)}{where}")
        elif not self.is_live:
            score = f", {one_line(state.monitor)} {number(state.score)}" * (state.score is not None)
            self._say(job, state.status, f"  at step {state.step:,} after {duration(seconds)}{score}")

    def stopping(self) -> None:
        self.console.print(Text("Saving the jobs that are running. Ctrl-C again leaves at once.", "yellow"))

    def refresh(self) -> None:
        if self.is_live and time.monotonic() > self._drawn + 0.4:
            self._drawn = time.monotonic()
            self._live.update(Group(Text(), self._table(), Text(), self._totals()), refresh=True)

    def _say(self, job: int, status: str, rest: str) -> None:
        line = Text.assemble(f"job {job} ", (status, STYLES.get(status, "")), "  ", self._values(job), rest)
        self.console.print(line, soft_wrap=True)

    def _values(self, job: int) -> str:
        values = self.sweep.record.jobs[job].values
        return one_line(" ".join(f"{name.lstrip('+')}={value}" for name, value in values.items()))

    def _table(self) -> RenderableType:
        """The running jobs, and as many of the others as fit, the best first."""
        for job in self.running:
            self.states[job] = self._progress(job)
        states = self.states
        order = sorted(states, key=lambda job: (job not in self.running, states[job].cost()))
        monitors = {state.monitor for state in states.values()} - {None}
        best = min(states, key=lambda job: states[job].cost(), default=None) if len(monitors) == 1 else None
        table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
        for name in (
            "job",
            "settings",
            "status",
            "",
            "step",
            one_line("/".join(sorted(map(str, monitors)))),
            "",
        ):
            table.add_column(
                Text(name), justify="left" if name in ("settings", "status") else "right", no_wrap=True
            )
        room = max(12, self.console.width - 68)
        for job in sorted(order[: max(1, self.console.height - 6)]):
            state, scored = states[job], states[job].score is not None
            bar = ProgressBar(state.total or 1, state.step, width=16, complete_style="cyan")
            table.add_row(
                str(job),
                Text(self._cells(job, room)),
                Text(one_line(state.status), STYLES.get(state.status, "")),
                bar if job in self.running else "",
                f"{state.step:,}" if state.step else "",
                number(state.score) if scored else "",
                Text("★ best" * (job == best and scored), "bold green"),
            )
        return table

    def _cells(self, job: int, room: int) -> str:
        """The job's values, under the last words of their keys if the whole keys do not fit."""
        values = self.sweep.record.jobs[job].values
        short = " ".join(f"{name.lstrip('+').rpartition('.')[2]}={value}" for name, value in values.items())
        keys = sum(len(name) + 10 for name in values)
        return one_line(self._values(job) if keys <= room else short, room)

    def _progress(self, job: int) -> Result:
        state = self.sweep.state(job)
        if state.status not in ("running", "finished", "pruned"):  # what an earlier launch left
            state.status = "starting"
        rows = RunDirectory(self.sweep.folder(job)).metrics()  # Its result is rewritten only at validations.
        state.step = max(state.step, rows[-1].get("step", 0) if rows else 0)
        return state

    def _totals(self) -> Text:
        counts = Counter(state.status for state in self.states.values())
        if (search := self.sweep.record.search) and search.settings.sampler != "grid":
            counts["to draw"] = search.settings.n_trials - len(self.states)
        parts = ", ".join(f"{count:,} {one_line(status)}" for status, count in (+counts).items())
        return Text(f"  {parts}; {duration(time.monotonic() - self.began)}", "dim")

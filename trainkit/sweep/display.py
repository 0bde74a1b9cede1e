"""A sweep on the screen: a line for each job's end and, on a terminal, a bar for each that is running."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from trainkit.report.summary import facts_table
from trainkit.report.text import duration, number, one_line, short_path
from trainkit.runs.finding import find_runs
from trainkit.runs.result import Result
from trainkit.runs.sweep import Sweep
from trainkit.sweep.launchers import OUTPUT, slots
from trainkit.sweep.leaderboard import STYLES, Leaderboard

REDRAW = 0.4  # seconds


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
        facts = {"jobs": f"{jobs}, {slots(record.n_jobs)} at a time{through}"}
        if not record.jobs and not record.search:  # Another's sweeper has yet to choose them.
            facts = {}
        self.console.print(Text.assemble(("trainkit sweep ", "bold"), (one_line(record.name), "bold cyan")))
        self.console.print(facts_table(facts | {"directory": short_path(self.sweep.path)}), soft_wrap=True)

    def close(self) -> None:
        runs, where = find_runs(self.sweep.path), short_path(self.sweep.path)
        if not runs:
            return
        board = Leaderboard(runs)
        self.console.print(Group(Text(), board.text(self.sweep.path, most=30)), soft_wrap=True)
        commands = [f"trainkit predict {short_path(run.path)}" for run in board.winners()]
        commands += [f"trainkit plot {where}", f"tensorboard --logdir {where}"]
        if any(run.state.status not in ("finished", "pruned") for run in runs):
            commands.insert(0, f"trainkit resume {where}")
        self.console.print(Text("\nNext:", "dim"))
        for command in commands:
            self.console.print(Text(f"  {one_line(command, 2000)}", "cyan"), soft_wrap=True)

    @contextmanager
    def live(self) -> Iterator[None]:
        self.states = {job: self.sweep.state(job) for job in range(len(self.sweep.record.jobs))}
        with self._live if self.is_live else nullcontext():
            yield

    def started(self, job: int) -> None:
        self.running[job], self.states[job] = time.monotonic(), Result()
        if not self.is_live:
            self._say(job, "started", "")

    def ended(self, job: int, failure: str | None) -> None:
        took = duration(time.monotonic() - self.running.pop(job))
        state = self.states[job] = self.sweep.state(job)
        if failure:
            log = self.sweep.folder(job) / OUTPUT
            where = f"\n    See {one_line(short_path(log), 2000)}" if log.exists() else ""
            self._say(job, "failed", f"\n    {one_line(failure, 1000)}{where}")
        else:
            score = "" if state.score is None else f", {_score(state)}"
            self._say(job, state.status, f"  at step {state.step:,} after {took}{score}")

    def stopping(self) -> None:
        self.console.print(Text("Saving the jobs that are running. Ctrl-C again leaves at once.", "yellow"))

    def refresh(self) -> None:
        if self.is_live and time.monotonic() > self._drawn + REDRAW:
            self._drawn = time.monotonic()
            self._live.update(Group(Text(), self._bars(), self._totals()), refresh=True)

    def _say(self, job: int, status: str, rest: str) -> None:
        line = Text.assemble(f"job {job} ", (status, STYLES.get(status, "")), "  ", self._values(job), rest)
        self.console.print(line, soft_wrap=True)

    def _values(self, job: int) -> str:
        values = self.sweep.record.jobs[job].values
        return one_line(" ".join(f"{name.lstrip('+')}={value}" for name, value in values.items()))

    def _bars(self) -> Table:
        values = Column(max_width=max(12, self.console.width - 60), no_wrap=True)
        table = Table.grid("job", values, "bar", "step", "score", padding=(0, 0, 0, 2), pad_edge=True)
        for job in list(self.running)[: max(1, self.console.height - 4)]:
            state = self.states[job] = self.sweep.run(job).result()
            rows = self.sweep.run(job).metrics()  # Its result is rewritten only at validations.
            step = max(state.step, rows[-1].get("step", 0) if rows else 0)
            bar = ProgressBar(state.total or 1, step, width=16, complete_style="cyan")
            table.add_row(f"job {job}", Text(self._values(job)), bar, f"{step:,}", Text(_score(state)))
        return table

    def _totals(self) -> Text:
        states = self.states
        counts = Counter("running" if job in self.running else states[job].status for job in states)
        search = self.sweep.record.search
        if search and search.settings.sampler != "grid":
            counts["to draw"] = search.settings.n_trials - len(states)
        parts = [", ".join(f"{count:,} {one_line(status)}" for status, count in (+counts).items())]
        scored = [job for job in states if states[job].score is not None]
        if len({states[job].ranking for job in scored}) == 1:
            best = min(scored, key=lambda job: states[job].cost())
            parts.append(f"job {best} is best, with {_score(states[best])}")
        return Text(f"  {'; '.join(parts)}; {duration(time.monotonic() - self.began)}", "dim")


def _score(state: Result) -> str:
    return "" if state.score is None else f"{one_line(state.monitor)} {number(state.score)}"

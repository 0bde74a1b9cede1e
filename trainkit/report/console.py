"""The screen: a live display on a terminal, and plain lines anywhere else."""

import math
import time
from typing import override

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from trainkit.report.base import Reporter, Row, Start
from trainkit.report.summary import facts_table, summary
from trainkit.report.text import duration, listed, metrics_of, number, one_line
from trainkit.runs.result import Result


def screen_reporter(console: Console) -> Reporter:
    return (
        LiveDisplay(console) if console.is_terminal and not console.is_dumb_terminal else PlainLines(console)
    )


class PlainLines(Reporter):
    def __init__(self, console: Console) -> None:
        self.console = console
        self.validations: list[Row] = []
        self.examples: list[Row] = []

    @override
    def start(self, start: Start) -> None:
        self.run, self.step, self.began = start, start.step, time.monotonic()
        self.validations = [row for row in start.history if row["split"] == "valid"]
        self.console.print(Text.assemble(("trainkit ", "bold"), (one_line(start.name), "bold cyan")))
        self.console.print(facts_table(start.facts), soft_wrap=True)

    @override
    def advance(self, step: int) -> None:
        self.step = step

    @override
    def record(self, row: Row) -> None:
        if row["split"] == "valid":
            self.validations.append(row)
        if row["split"] != "test":
            self.show(row)

    def show(self, row: Row) -> None:
        line = f"step {row['step']}/{self.run.total}  {row['split']}  {listed(metrics_of(row))}"
        ending = f"  {throughput(row)}  {self.time_left()}" if row["split"] == "train" else ""
        self.console.print(line + ending + "  (best)" * (row is self.best()), soft_wrap=True)

    @override
    def samples(self, step: int, samples: list[Row]) -> None:
        self.examples = samples

    @override
    def close(self, result: Result) -> None:
        if self.examples and result.status == "finished":
            self.console.print(self.sample_table())
        self.console.print(summary(self.run, result, time.monotonic() - self.began), soft_wrap=True)

    def best(self) -> Row | None:
        scored = {row["step"]: row for row in self.validations if self.run.ranking.score(row) is not None}
        return scored[self.run.ranking.best_first(scored)[0]] if scored else None

    def time_left(self) -> str:
        done = self.step - self.run.step
        left = (time.monotonic() - self.began) / max(done, 1) * (self.run.total - self.step)
        return f"{duration(left)} left" if done else ""

    def sample_table(self) -> RenderableType:
        keys = [key for key in ("input", "target", "output") if key in self.examples[0]]
        table = Table(*keys, box=box.SIMPLE_HEAD, header_style="dim", show_edge=False, padding=(0, 1, 0, 2))
        for sample in self.examples:
            right = "green" if sample["output"] == sample.get("target") else ""
            table.add_row(
                *(Text(one_line(sample.get(k, ""), 90), right if k == "output" else "") for k in keys)
            )
        return Group(Text(), table)


class LiveDisplay(PlainLines):
    @override
    def start(self, start: Start) -> None:
        super().start(start)
        self.latest: Row = next((row for row in reversed(start.history) if row["split"] == "train"), {})
        self.doing = ""
        self.live = Live(
            console=self.console, get_renderable=self.render, refresh_per_second=2, transient=True
        )
        self.live.start()

    @override
    def advance(self, step: int) -> None:
        self.step, self.doing = step, ""

    @override
    def activity(self, what: str) -> None:
        self.doing = what

    @override
    def show(self, row: Row) -> None:
        if row["split"] == "train":
            self.latest = row

    @override
    def close(self, result: Result) -> None:
        self.live.stop()
        if self.validations:
            self.console.print(self.validation_table(30))
        super().close(result)

    def render(self) -> RenderableType:
        parts: list[RenderableType] = [self.progress()]
        if self.examples:
            parts.insert(0, self.sample_table())
        room = self.console.height - len(self.console.render_lines(Group(*parts))) - 4
        if room < 3:  # A small window goes without the samples.
            parts, room = parts[-1:], self.console.height - 8
        return Group(*([self.validation_table(max(2, room))] if self.validations else []), *parts)

    def progress(self) -> RenderableType:
        line = Table.grid(padding=(0, 2), expand=True)
        line.add_column(no_wrap=True)
        line.add_column(ratio=1)
        line.add_column(no_wrap=True, justify="right", min_width=14)
        bar = ProgressBar(max(1, self.run.total), self.step, complete_style="cyan", finished_style="green")
        line.add_row(
            f"  step {self.step:,}/{self.run.total:,}", bar, Text(self.doing or self.time_left(), "cyan")
        )
        shown = {k: v for k, v in metrics_of(self.latest).items() if k != "grad_norm"}
        figures = Text("  ")
        for name, value in shown.items():
            figures.append(f"{name} ", "dim").append(f"{number(value)}  ")
        return Group(Text(), line, figures.append(throughput(self.latest)))

    def validation_table(self, limit: int) -> RenderableType:
        """The latest rows and the best, with as many metrics as fit, the monitored one first."""
        names = sorted(metrics_of(self.validations[-1]), key=lambda name: name != self.run.ranking.monitor)
        while len(names) > 1 and sum(max(len(name), 7) + 2 for name in names) + 17 > self.console.width:
            names.pop()
        table = Table(box=box.SIMPLE_HEAD, header_style="dim", show_edge=False, padding=(0, 0, 0, 1))
        for name in ("   step", *names, ""):
            table.add_column(name, justify="right", no_wrap=True)
        best, recent = self.best(), self.validations[-limit:]
        for row in recent if best is None or best in recent else [best, *recent[1:]]:
            cells = (number(row.get(name, math.nan)) for name in ("step", *names))
            table.add_row(*cells, "★ best" * (row is best), style="bold green" if row is best else "")
        return Group(Text(), table)


def throughput(row: Row) -> str:
    unit = "tokens" if "speed/tokens_per_second" in row else "examples"
    rate = row.get(f"speed/{unit}_per_second")
    return f"{rate:,.0f} {unit}/s" if rate else ""

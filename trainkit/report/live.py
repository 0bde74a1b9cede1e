"""The screen as a display that is redrawn in place, on a terminal or in a notebook."""

import io
import math
import sys
import time
from functools import cache
from typing import Any, override
from weakref import WeakSet

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text
lazy from IPython.display import Image, display
lazy from matplotlib.image import imsave

from trainkit.report.base import Reporter, Row, Start
from trainkit.report.console import PlainLines, throughput
from trainkit.report.exhibits import Picture
from trainkit.report.text import metrics_of, number
from trainkit.runs.result import Result

REDRAWS = 2  # a second
NARROWEST = 480  # pixels, to which a notebook enlarges a picture
PROMPTS = ("builtins.breakpoint", "pdb.Pdb", "builtins.input")  # Python's audit events


def screen_reporter(console: Console) -> Reporter:
    if console.is_jupyter and not console.quiet:
        return NotebookDisplay(console)
    if console.is_terminal and not console.is_dumb_terminal:
        return LiveDisplay(console)
    return PlainLines(console)


class Dashboard(PlainLines):
    """The validations, the samples and a progress bar. A subclass says where they are drawn."""

    @override
    def start(self, start: Start) -> None:
        super().start(start)
        self.latest: Row = next((row for row in reversed(start.history) if row["split"] == "train"), {})
        self.doing = ""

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
            if row is best:
                table.add_row(*cells, "★ best", style="bold green")
            else:
                table.add_row(*cells)
        return Group(Text(), table)


class LiveDisplay(Dashboard):
    """Gives the terminal up to a debugger or a prompt, and goes on in plain lines."""

    @override
    def start(self, start: Start) -> None:
        super().start(start)
        self.live = Live(
            console=self.console, get_renderable=self.render, refresh_per_second=REDRAWS, transient=True
        )
        self.live.start()
        _stopped_by_prompts().add(self.live)

    @override
    def show(self, row: Row) -> None:
        if self.live.is_started:
            super().show(row)
        else:
            PlainLines.show(self, row)

    @override
    def close(self, result: Result) -> None:
        self.live.stop()
        super().close(result)


@cache
def _stopped_by_prompts() -> WeakSet[Live]:
    """An audit hook hears of any debugger, and adds no frame for it to stop in. It is there for good."""
    displays: WeakSet[Live] = WeakSet()

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event in PROMPTS:
            for live in displays:
                live.stop()

    sys.addaudithook(hear)
    return displays


class NotebookDisplay(Dashboard):
    """One output of the cell, replaced in place, which needs no widgets."""

    @override
    def start(self, start: Start) -> None:
        super().start(start)
        self.output = display(Padding(self.render()), display_id=True)
        self.drawn = time.monotonic()

    @override
    def advance(self, step: int) -> None:
        super().advance(step)
        if time.monotonic() - self.drawn > 1 / REDRAWS:
            self.draw(self.render())

    @override
    def activity(self, what: str) -> None:
        super().activity(what)
        self.draw(self.render())

    @override
    def close(self, result: Result) -> None:
        self.doing = result.status
        self.draw(self.progress())
        super().close(result)

    @override
    def show_picture(self, picture: Picture) -> None:
        scale = max(1, NARROWEST // max(picture.shape))
        imsave(file := io.BytesIO(), picture.repeat(scale, 0).repeat(scale, 1), format="png")
        display(Image(file.getvalue()))

    def draw(self, content: RenderableType) -> None:
        self.output.update(Padding(content))  # which, unlike a group, can show itself as HTML
        self.drawn = time.monotonic()

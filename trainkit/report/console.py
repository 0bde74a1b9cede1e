"""The screen as plain lines, which suit a log file or a pipe."""

import time
from typing import override

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from trainkit.report.base import Reporter, Row, Start
from trainkit.report.exhibits import Picture, Prepared, aligned, file_name
from trainkit.report.summary import facts_table, summary
from trainkit.report.text import duration, listed, metrics_of, one_line, short_path
from trainkit.runs.result import Result

TABLE_ROWS = 5


class PlainLines(Reporter):
    def __init__(self, console: Console) -> None:
        self.console = console
        self.validations: list[Row] = []
        self.examples: list[Row] = []
        self.exhibited: dict[str, dict[str, Prepared]] = {}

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
        if row["split"] == "train":
            line += f"  {throughput(row)}  {self.time_left()}"
        elif row is self.best():
            line += "  (best)"
        self.console.print(line, soft_wrap=True)

    @override
    def samples(self, step: int, samples: list[Row]) -> None:
        self.examples = samples

    @override
    def exhibits(self, step: int, split: str, items: dict[str, Prepared]) -> None:
        self.exhibited[split] = items

    @override
    def close(self, result: Result) -> None:
        if result.status == "finished":
            if self.examples:
                self.console.print(self.sample_table())
            self.show_exhibits("test" if "test" in self.exhibited else "valid")
        self.console.print(summary(self.run, result, time.monotonic() - self.began), soft_wrap=True)

    def show_exhibits(self, split: str) -> None:
        """Each one's file, and the first rows of each table."""
        for name, item in self.exhibited.get(split, {}).items():
            path = one_line(short_path(self.run.directory / file_name(split, name, item)), 2000)
            self.console.print(Text.assemble((f"\n  {one_line(name)}  ", "bold"), path), soft_wrap=True)
            if not isinstance(item, list):
                self.show_picture(item)
            elif item:
                header, *lines = aligned(item[:TABLE_ROWS], 60)
                more = [f"and {len(item) - TABLE_ROWS:,} more"] if len(item) > TABLE_ROWS else []
                self.console.print(f"  {header}", style="dim", soft_wrap=True)
                self.console.print("\n".join(f"  {line}" for line in (*lines, *more)), soft_wrap=True)

    def show_picture(self, picture: Picture) -> None:
        """Only a notebook can."""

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


def throughput(row: Row) -> str:
    unit = "tokens" if "speed/tokens_per_second" in row else "examples"
    rate = row.get(f"speed/{unit}_per_second")
    return f"{rate:,.0f} {unit}/s" if rate else ""

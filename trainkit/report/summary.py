"""The opening and closing lines of a run. They are plain lines, so that a command can be copied whole."""

from collections.abc import Mapping

from rich.text import Text

from trainkit.report.base import Row, Start
from trainkit.report.text import duration, number, one_line, short_path
from trainkit.runs.result import Result


def facts_table(facts: Mapping[str, str], indent: int = 2, style: str = "dim") -> Text:
    """A fact of several lines goes on beneath its first."""
    width = max(map(len, facts), default=0)
    lines = []
    for name, fact in facts.items():
        for place, line in enumerate(fact.split("\n")):
            label = "" if place else one_line(name)
            lines.append(Text.assemble((f"{' ' * indent}{label:<{width}}  ", style), one_line(line, 2000)))
    return Text("\n").join(lines)


def metrics_table(splits: Mapping[str, Row], monitor: str | None = None) -> Text:
    """A line for each metric and a column for each split."""
    splits = {split: metrics for split, metrics in splits.items() if metrics}
    names = list(dict.fromkeys(name for metrics in splits.values() for name in metrics))
    width = max(map(len, names), default=0)
    lines = [Text(" " * (width + 2) + "".join(f"{split:>11}" for split in splits), "dim")]
    for name in names:
        cells = "".join(
            f"{number(metrics[name]) if name in metrics else '':>11}" for metrics in splits.values()
        )
        lines.append(Text(f"  {one_line(name):<{width}}{cells}", "bold" if name == monitor else ""))
    return Text("\n").join(lines)


def summary(run: Start, result: Result, seconds: float) -> Text:
    where, status = short_path(run.directory), result.status
    early = " (stopped early)" if status == "finished" and result.step < run.total else ""
    reached = f"step {result.step:,} of {run.total:,}{early}"
    headline = f"{status.capitalize()} at {reached}, after {duration(seconds)}."
    lines = [Text(), Text(headline, "bold green" if status == "finished" else "bold yellow")]
    if status == "finished":
        lines.append(Text(f"The model kept: {result.model}."))
        if result.valid or result.test:
            lines.append(metrics_table({"valid": result.valid, "test": result.test}, run.ranking.monitor))
        commands = [
            f"trainkit predict {where}" if run.predicts else f"trainkit train +recipe=NAME init_from={where}",
            f"trainkit export {where} my-model",
            f"tensorboard --logdir {where}",
        ]
    else:
        commands = [f"trainkit resume {where}"]
    lines += [Text(), Text("Next:", "dim"), *(Text(f"  {one_line(line, 2000)}", "cyan") for line in commands)]
    return Text("\n").join(lines)

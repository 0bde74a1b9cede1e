"""Curves as an image: curves.png for one run, and overlays of several."""

import itertools
import math
import textwrap
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, override

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D
lazy from matplotlib.ticker import MaxNLocator

from trainkit.files import atomic
from trainkit.report.base import Reporter, Row, Start
from trainkit.report.text import metrics_of
from trainkit.runs.result import Result

SPLITS = ("train", "valid")
LETTERS = 11  # of a label, in an inch
MARGINS = 0.75, 0.35, 0.15, 0.5  # inches to the left of a panel, above it, to its right and below it
INTERVAL = 30  # seconds between redraws
WIDE = 20  # A loss that falls by more than this factor would look flat on a linear scale.
LEFT_OUT = ("perplexity", "grad_norm", "skipped")  # Perplexity repeats the loss; TensorBoard has all three.


def draw(runs: Mapping[str, list[Row]], path: Path, names: list[str] | None = None) -> None:
    """A panel for each metric. One run shows training beside validation; several show one line each."""
    rows = [row for history in runs.values() for row in history if row["split"] != "test"]
    names = names or metric_names(rows)
    columns = min(3, len(names)) if len(names) != 4 else 2
    lines, width = math.ceil(len(names) / columns), max(6, 4 * columns)
    alone = len(runs) == 1
    # A label is wrapped to the image's width, and as many as fit stand side by side.
    labels = list(SPLITS) if alone else [textwrap.fill(label, LETTERS * (width - 1)) for label in runs]
    across = max(1, LETTERS * width // (8 + max(map(len, labels))))
    below = 0.22 * math.ceil(sum(label.count("\n") + 1 for label in labels) / across)
    row_height = 2.8 if columns > 1 else 3.6
    figure = Figure(figsize=(width, row_height * lines + 0.15 + below))
    drawn, last = set(), max([1, *(row["step"] for row in rows)])
    for place, name in enumerate(names):
        line, column = divmod(place, columns)
        axes = _panel(figure, column * width / columns, line * row_height, width / columns, row_height)
        splits = [split for split in SPLITS if any(r["split"] == split and name in r for r in rows)]
        splits = splits if alone else splits[-1:]
        for (number, history), split in itertools.product(enumerate(runs.values()), splits):
            if points := [
                (r["step"], r[name]) for r in history if r["split"] == split and r.get(name) is not None
            ]:
                drawn.add(index := SPLITS.index(split) if alone else number)
                marker = "o" if split == "valid" or len(points) < 2 else ""
                axes.plot(
                    *zip(*points, strict=True),
                    marker=marker,
                    markersize=3,
                    zorder=99 - number,
                    **_style(index),
                )
        if name == "loss" and 0 < WIDE * axes.dataLim.ymin < axes.dataLim.ymax:
            axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:.4g}")
        axes.set_title(name if alone else f"{' '.join(splits)} {name}", loc="left", y=1, parse_math=False)
        axes.set(xlabel="step", xlim=(-0.03 * last, 1.03 * last))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    handles, shown = (
        [Line2D([], [], **_style(index)) for index in sorted(drawn)],
        [labels[i] for i in sorted(drawn)],
    )
    for text in figure.legend(handles, shown, loc="lower center", ncols=across, frameon=False).get_texts():
        text.set_parse_math(False)
    with atomic(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:], dpi=100)


def _panel(figure: Figure, x: float, y: float, width: float, height: float) -> Axes:
    """In a cell measured in inches from the top left. An automatic layout would cost a trial drawing."""
    left, top, right, bottom = MARGINS
    across, down = figure.get_size_inches()
    corner = (x + left) / across, 1 - (y + height - bottom) / down
    return figure.add_axes((*corner, (width - left - right) / across, (height - top - bottom) / down))


def draw_rates(losses: dict[float, float], suggested: float, path: Path) -> None:
    """The loss that each learning rate led to. Those that did worse than no training leave the frame."""
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="optimizer.lr", ylabel="loss")
    axes.plot(list(losses), list(losses.values()), marker="o")
    axes.axvline(suggested, color="C1", linestyle="--", label=f"suggested: {suggested:g}")
    low, high = min(losses.values()), losses[min(losses)]
    if low < high < math.inf:
        axes.set_ylim(low - 0.05 * (high - low), high + 0.3 * (high - low))
    axes.legend(frameon=False)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    with atomic(path) as scratch:
        figure.savefig(scratch, format="png", dpi=100)


def metric_names(rows: list[Row]) -> list[str]:
    found = dict.fromkeys(name for row in rows for name in metrics_of(row) if name not in LEFT_OUT)
    return sorted(found, key=lambda name: name == "lr")


def _style(index: int) -> dict[str, Any]:
    return {"color": f"C{index}", "linestyle": ("-", "--", ":")[index // 10 % 3]}


class Curves(Reporter):
    @override
    def start(self, start: Start) -> None:
        self.run, self.rows = start.run, list(start.history)
        self._painter = ThreadPoolExecutor(1)
        self._drawing: Future[None] | None = None
        self._next = time.monotonic() + INTERVAL / 3

    @override
    def record(self, row: Row) -> None:
        self.rows.append(row)
        if time.monotonic() > self._next and row["split"] != "test":
            self._redraw()

    @override
    def close(self, result: Result) -> None:
        if self.rows:
            self._redraw().result()
        self._painter.shutdown()

    def _redraw(self) -> Future[None]:
        if self._drawing:
            self._drawing.result()
        self._drawing = self._painter.submit(draw, {"": list(self.rows)}, self.run.path / "curves.png")
        self._next = time.monotonic() + INTERVAL
        return self._drawing

"""Curves as an image: curves.png for one run, and overlays of several."""

import math
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from trainkit.files import atomic
from trainkit.report.base import Reporter, Row, Start
from trainkit.report.text import metrics_of

INTERVAL = 30  # seconds between redraws
LEFT_OUT = ("perplexity", "grad_norm", "skipped")  # Perplexity repeats the loss; TensorBoard has all three.


def draw(runs: Mapping[str, list[Row]], path: Path, names: list[str] | None = None) -> None:
    """A panel for each metric. One run shows training beside validation; several show one line each."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    rows = [row for history in runs.values() for row in history if row["split"] != "test"]
    found = dict.fromkeys(name for row in rows for name in metrics_of(row) if name not in LEFT_OUT)
    names = names or sorted(found, key=lambda name: name == "lr")
    columns = min(3, len(names)) if len(names) != 4 else 2
    lines = math.ceil(len(names) / columns)
    figure = Figure(figsize=(4 * columns, 2.8 * lines + 0.3 + 0.22 * (len(runs) // 2)), layout="constrained")
    legend = {}
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, columns, place)
        splits = [
            split for split in ("train", "valid") if any(r["split"] == split and name in r for r in rows)
        ]
        splits = splits if len(runs) == 1 else splits[-1:]
        for index, (label, history) in enumerate(runs.items()):
            for split in splits:
                points = [
                    (r["step"], r[name]) for r in history if r["split"] == split and r.get(name) is not None
                ]
                colour = f"C{index if len(runs) > 1 else int(split == 'valid')}"
                style = {"marker": "o" if split == "valid" or len(points) < 2 else "", "markersize": 3}
                dashes = ("-", "--", ":")[index // 10 % 3]
                for line in axes.plot(*zip(*points, strict=True), color=colour, linestyle=dashes, **style):
                    legend[label if len(runs) > 1 else split] = line
        axes.set_title(name if len(runs) == 1 else f"{' '.join(splits)} {name}", loc="left", parse_math=False)
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    box = figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=2, frameon=False)
    for text in box.get_texts():
        text.set_parse_math(False)
    with atomic(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:], dpi=100)


class Curves(Reporter):
    def start(self, start: Start) -> None:
        self.path, self.rows = start.directory / "curves.png", list(start.history)
        self._painter = ThreadPoolExecutor(1)
        self._drawing: Future[None] | None = None
        self._next = time.monotonic() + INTERVAL / 3

    def record(self, row: Row) -> None:
        self.rows.append(row)
        if time.monotonic() > self._next and row["split"] != "test":
            self._redraw()

    def close(self, result: Row) -> None:
        if self.rows:
            self._redraw().result()
        self._painter.shutdown()

    def _redraw(self) -> Future[None]:
        if self._drawing:
            self._drawing.result()
        self._drawing = self._painter.submit(draw, {"": list(self.rows)}, self.path)
        self._next = time.monotonic() + INTERVAL
        return self._drawing

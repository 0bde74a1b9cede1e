"""Draw the table of ratios that `compare` wrote: python benchmarks chart TABLE.md CHART.png"""

import re
import sys
from itertools import dropwhile, takewhile
from pathlib import Path

from matplotlib.figure import Figure

HEADER = "work", "beside", "trainkit's speed", "target"


def read(page):
    rows = (tuple(line.strip("| ").split(" | ")) for line in page.read_text().splitlines())
    table = list(takewhile(lambda row: len(row) == len(HEADER), dropwhile(lambda row: row != HEADER, rows)))
    return table[2:]


def draw(page, image):
    rows = read(page)[::-1]
    ratios, targets = ([float(re.search(r"[\d.]+", row[i])[0]) for row in rows] for i in (2, 3))
    labels = [re.sub(r"\[(.*?)\]\(.*?\)|`", r"\1", f"{work}, beside {peer}") for work, peer, _, _ in rows]
    colours = [
        "#2a7ab0" if ratio >= target else "#d9822b" for ratio, target in zip(ratios, targets, strict=True)
    ]
    figure = Figure(figsize=(9, 1 + 0.36 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    axes.barh(labels, [ratio - 1 for ratio in ratios], 0.6, left=1, color=colours)
    axes.plot(targets, labels, "|", color="black", markersize=16)
    for label, row, ends in zip(labels, rows, zip(ratios, targets, strict=True), strict=True):
        axes.annotate(row[2], (max(*ends, 1), label), (6, 0), textcoords="offset points", va="center")
    ticks = [0.5, 1, 2, 3, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlim(min(1, 0.9 * min(ratios)), 1.5 * max(ratios))
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(
        "Speed over the other's. A stroke marks the target; orange misses it.", loc="left", size=10
    )
    figure.savefig(image, dpi=110)


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))

"""What people look at after training: each label's scores, what is confused with what, and the mistakes."""

import heapq
from collections import Counter
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from trainkit.task import Record
from trainkit.tasks.classify.scores import tallies

type Table = list[dict[str, Any]]

MISTAKES = 200
DRAWN = 40  # labels at most in the confusion matrix
NONE = "(none)"


def label_table(records: list[Record]) -> Table:
    """The worst label comes first."""
    each = tallies([record["_truth"] for record in records], [record["_guess"] for record in records])
    return [
        {"label": name, "precision": t.precision, "recall": t.recall, "f1": t.f1, "examples": t.examples}
        for name, t in sorted(each.items(), key=lambda pair: (pair[1].f1, pair[0]))
    ]


def confident_mistakes(records: list[Record]) -> Table:
    wrong = (record for record in records if set(record["_truth"]) != set(record["_guess"]))
    worst = heapq.nlargest(MISTAKES, wrong, key=lambda record: record["_conviction"])
    return [_row(record) | {"confidence": record["_conviction"]} for record in worst]


def conviction(scores: dict[str, float], truth: tuple[str, ...], guess: tuple[str, ...]) -> float:
    """How sure the model was of a label that it gave wrongly or, if it gave none, against one it missed."""
    if extra := set(guess) - set(truth):
        return max(scores[name] for name in extra)
    return 1 - min((scores.get(name, 0) for name in truth if name not in guess), default=1)


def largest_errors(records: list[Record]) -> Table:
    worst = heapq.nlargest(MISTAKES, records, key=lambda record: abs(record["value"] - record["_truth"]))
    return [_row(record) | {"error": record["value"] - record["_truth"]} for record in worst]


def _row(record: Record) -> dict[str, Any]:
    return {"input": record["input"], "label": record["target"], "predicted": record["output"]}


def confusions(records: list[Record]) -> Counter[tuple[str, str]]:
    """Counts of (true, predicted). Of several labels, each missed one is paired with each wrong one."""
    pairs: Counter[tuple[str, str]] = Counter()
    for record in records:
        truth, guess = record["_truth"], record["_guess"]
        pairs.update((name, name) for name in truth if name in guess)
        missed, wrong = [name for name in truth if name not in guess], [n for n in guess if n not in truth]
        if missed or wrong:
            pairs.update((first, second) for first in missed or [NONE] for second in wrong or [NONE])
    return pairs


def confusion_figure(records: list[Record], order: list[str]) -> Figure:
    pairs = confusions(records)
    trouble: Counter[str] = Counter()
    for (truth, guess), count in pairs.items():
        trouble.update(dict.fromkeys((truth, guess), 0 if truth == guess else count))
    drawn = dict(trouble.most_common(DRAWN))
    names = [name for name in dict.fromkeys([*order, *drawn]) if name in drawn] or [NONE]
    counts = np.array([[pairs[truth, guess] for guess in names] for truth in names])
    shares = counts / counts.sum(1, keepdims=True).clip(1)

    side = 4 + 0.22 * len(names)
    figure = Figure((side, side), layout="constrained")
    title = f"The {DRAWN} most confused of {len(trouble):,} labels" if len(trouble) > DRAWN else ""
    axes = figure.add_subplot(xlabel="predicted", ylabel="true", title=title)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ticks = [name[:30] for name in names]
    axes.set_xticks(range(len(names)), ticks, rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(range(len(names)), ticks, fontsize=8, parse_math=False)
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", fontsize=7, color=colour)
    return figure


def scatter_figure(records: list[Record]) -> Figure:
    figure = Figure((5, 5), layout="constrained")
    axes = figure.add_subplot(xlabel="true", ylabel="predicted")
    truths = [record["_truth"] for record in records]
    axes.plot(truths, [record["value"] for record in records], ".", alpha=0.4)
    axes.axline((truths[0], truths[0]), slope=1, color="grey", linewidth=1)
    return figure

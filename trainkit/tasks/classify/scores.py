"""Scores of a split, from its true and predicted labels by name. They follow scikit-learn's definitions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

type LabelSets = Sequence[tuple[str, ...]]

BINS = 10


@dataclass
class Tally:
    hits: int
    examples: int
    predicted: int

    @property
    def precision(self) -> float:
        return self.hits / max(1, self.predicted)

    @property
    def recall(self) -> float:
        return self.hits / max(1, self.examples)

    @property
    def f1(self) -> float:
        return 2 * self.hits / max(1, self.examples + self.predicted)


def tallies(truths: LabelSets, guesses: LabelSets) -> dict[str, Tally]:
    """For each label that is either true or predicted somewhere."""
    examples = Counter(name for truth in truths for name in truth)
    predicted = Counter(name for guess in guesses for name in guess)
    hits = Counter(
        name for truth, guess in zip(truths, guesses, strict=True) for name in truth if name in guess
    )
    return {name: Tally(hits[name], examples[name], predicted[name]) for name in examples | predicted}


def label_scores(truths: LabelSets, guesses: LabelSets) -> dict[str, float]:
    each = list(tallies(truths, guesses).values())
    pooled = Tally(sum(t.hits for t in each), sum(t.examples for t in each), sum(t.predicted for t in each))
    return {
        "accuracy": fmean(set(truth) == set(guess) for truth, guess in zip(truths, guesses, strict=True)),
        "macro_f1": fmean(tally.f1 for tally in each) if each else 0.0,
        "micro_f1": pooled.f1,
    }


def calibration_error(confidence: NDArray[np.float64], right: NDArray[np.bool_]) -> float:
    """How far confidence is from accuracy, on average over ten bands of confidence."""
    bands = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(abs(np.bincount(bands, confidence - right)).sum() / len(right))


def number_scores(truths: NDArray[np.float64], guesses: NDArray[np.float64]) -> dict[str, float]:
    squared = np.square(guesses - truths).mean()
    return {
        "mae": float(abs(guesses - truths).mean()),
        "rmse": float(np.sqrt(squared)),
        "r2": float(1 - squared / truths.var()) if truths.var() else float(squared == 0),
    }

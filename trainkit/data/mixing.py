"""Several sets of examples as one: side by side under their names, or mixed in given shares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.base import Examples
from trainkit.errors import InputError

LONGEST_EPOCH = 100_000_000  # examples, beyond which repeats may no more than quadruple the data


class Joined:
    """Parts end to end, each stretched to its count by repeating its examples evenly."""

    def __init__(self, parts: Sequence[Examples], counts: Sequence[int]) -> None:
        self.parts, self.counts = parts, counts
        self.starts = np.cumsum([0, *counts])
        self.lengths = self._joined("lengths")

    def _joined(self, attribute: str) -> NDArray[Any] | None:
        arrays = [getattr(part, attribute, None) for part in self.parts]
        if any(each is None for each in arrays):
            return None
        return np.concatenate(list(map(_stretched, arrays, self.counts, strict=True)))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, index: int) -> Any:
        number = int(self.starts.searchsorted(index, "right")) - 1
        part, place = self.parts[number], int(index - self.starts[number])
        return part[place * len(part) // self.counts[number]]


def _stretched(values: Any, count: int) -> NDArray[Any]:
    return np.asarray(values)[np.arange(count) * len(values) // count]


class NamedSets(Joined):
    """Evaluation scores each set, as `news/loss`, beside the whole."""

    def __init__(self, parts: Mapping[str, Examples]) -> None:
        super().__init__(list(parts.values()), list(map(len, parts.values())))
        self.prefix_groups = self._joined("prefix_groups")
        self.sets = {name: np.arange(*self.starts[n : n + 2]) for n, name in enumerate(parts)}


def mixed(parts: Sequence[Examples], weights: Sequence[float]) -> Joined:
    """The shortest epoch that holds every example, and in which each part's share follows its weight."""
    sizes = list(map(len, parts))
    if not all(sizes):
        raise InputError("data.weights draws from a file that has no examples left to train on.")
    scale = max(size / weight for size, weight in zip(sizes, weights, strict=True))
    counts = [round(scale * weight) for weight in weights]
    if sum(counts) > max(LONGEST_EPOCH, 4 * sum(sizes)):
        raise InputError(
            f"data.weights would repeat {sum(sizes):,} examples into an epoch of {sum(counts):,}. "
            "Give the large files more weight, or use a part of them."
        )
    return Joined(parts, counts)

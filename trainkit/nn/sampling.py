"""Continuing a batch of prompts token by token, greedily or by seeded sampling."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor


class Continuation(Protocol):
    """A model in the middle of some texts. Logits are (texts, vocabulary)."""

    def start(self) -> Tensor:
        """The logits after each prompt."""

    def step(self, tokens: Tensor) -> Tensor:
        """The logits after one more token of each text."""

    def select(self, rows: list[int]) -> None:
        """Go on with only these texts, in this order."""


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    """0 takes the likeliest token."""
    top_k: int | None = None
    top_p: float = 1.0

    def choose(self, logits: Tensor, generators: Sequence[np.random.Generator]) -> Tensor:
        if not self.temperature:
            return logits.max(1).indices
        logits, order = logits.float(), None
        if self.top_k or self.top_p < 1:
            logits, order = logits.topk(min(self.top_k or logits.shape[1], logits.shape[1]))
        chances = ((logits - logits.amax(1, keepdim=True)) / self.temperature).softmax(1)
        if self.top_p < 1:
            chances *= chances.cumsum(1) - chances < self.top_p
        bounds = chances.cumsum(1)
        draws = bounds.new_tensor([[1 - generator.random()] for generator in generators])
        chosen = torch.searchsorted(bounds, draws * bounds[:, -1:])
        return (chosen if order is None else order.gather(1, chosen))[:, 0]


def continue_texts(
    model: Continuation,
    limits: Sequence[int],
    stops: Collection[int],
    sampling: Sampling,
    seeds: Sequence[int],
) -> Iterator[dict[int, int]]:
    """At each step, the next token of every unfinished text, by its number. A stop token is a text's last.

    Each text draws from its own seed, so its batch does not matter.
    """
    generators = [np.random.default_rng(seed) for seed in seeds]
    texts, logits = list(range(len(limits))), model.start()
    for length in range(1, max(limits) + 1):
        tokens = sampling.choose(logits, [generators[text] for text in texts])
        written = dict(zip(texts, tokens.tolist(), strict=True))
        yield written
        rows = _compacted([token not in stops and length < limits[text] for text, token in written.items()])
        if not rows:
            return
        if len(rows) < len(texts):
            model.select(rows)
            texts, tokens = [texts[row] for row in rows], tokens[rows]
        logits = model.step(tokens)


def _compacted(alive: list[bool]) -> list[int]:
    """The rows that live, with the last ones in the gaps, so that few have to move."""
    count = sum(alive)
    spare = (row for row in range(count, len(alive)) if alive[row])
    return [row if alive[row] else next(spare) for row in range(count)]

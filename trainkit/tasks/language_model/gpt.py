"""A small GPT on trainkit's own layers, with rotary positions and one table for input and output."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.errors import InputError
from trainkit.nn.dropout import Dropout, dropout
from trainkit.nn.key_values import KeyValueCache
from trainkit.nn.linear import product
from trainkit.nn.loss import linear_cross_entropy
from trainkit.nn.prefixes import Ids, PrefixTree
from trainkit.nn.sampling import Sampling, continue_texts
from trainkit.nn.transformer import Stack, attend, rotate, rotations
from trainkit.task import Loss

type Layout = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""The attention of the layer with this number."""

ORDER = 4  # tokens in the longest n-gram
PRIME, MULTIPLIER = 2**31 - 1, 1_103_515_245


def latest(ids: Tensor) -> Tensor:
    """From (texts, time) to (texts, time, ORDER): each token after those before it. No text has id 0."""
    return F.pad(ids, (ORDER - 1, 0)).unfold(1, ORDER, 1)


class NGrams(nn.Embedding):
    """Hashed embeddings of the n-grams that end at a token.

    A look-up gives what the first layers would take most of a short run to learn, such as spelling.
    """

    skipped = 0.0
    """The share of look-ups that training leaves out."""

    @override
    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)

    @override
    def forward(self, input: Tensor) -> Tensor:
        """From (rows, ORDER) to (rows, width)."""
        hashes = [torch.zeros_like(input[:, 0])]
        for ids in reversed(input.unbind(1)):
            hashes.append((hashes[-1] + ids + 1) * MULTIPLIER % PRIME)
        found = super().forward(torch.stack(hashes[2:]) % self.num_embeddings)
        return (found * dropout(torch.ones_like(found[..., :1]), self.skipped, self.training)).sum(0)


class GPT(nn.Module):
    def __init__(self, size: int, layers: int, width: int, heads: int, feedforward: int, ngrams: int) -> None:
        super().__init__()
        if width % (2 * heads):
            raise InputError(f"model.width ({width}) must be a multiple of twice model.heads ({heads}).")
        self.width, self.head_width = width, width // heads
        self.embedding = nn.Embedding(size, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.ngrams = NGrams(ngrams, width) if ngrams else None
        self.dropout = Dropout(0.0)
        self.stack = Stack(layers, width, heads, feedforward, 0.0, causal=True)
        self.stack.norm.weight.data[::2] = -1  # Untrained, it would otherwise confidently repeat its input.

    def set_dropout(self, rate: float) -> None:
        for module in self.modules():
            if isinstance(module, Dropout):
                module.p = rate

    def states(self, ids: Tensor, positions: Tensor, layout: Layout) -> Tensor:
        """From the `latest` ids, (rows, ORDER), to (rows, width)."""
        turns = rotations(positions, self.head_width)

        def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return layout(layer, rotate(q, turns), rotate(k, turns), v)

        x = self.embedding(ids[:, -1])
        if self.ngrams:
            x = x + self.ngrams(ids)
        x = self.dropout(x * self.width**0.5)
        for number, layer in enumerate(self.stack.layers):
            x = layer(x, partial(attention, number))
        return self.stack.norm(x)

    @override
    def forward(self, windows: tuple[Tensor, Tensor]) -> Loss:
        """Inputs and targets, each (windows, time)."""
        ids, targets = windows

        def within_windows(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            q, k, v = (x.unflatten(0, ids.shape) for x in (q, k, v))
            return attend(q.to(v.dtype), k.to(v.dtype), v, causal=True)

        positions = torch.arange(ids.shape[1], device=ids.device).repeat(len(ids))
        states = self.states(latest(ids).flatten(0, 1), positions, within_windows)
        return linear_cross_entropy(states, self.embedding.weight, targets.flatten())

    def generate(
        self,
        prompts: Sequence[Ids],
        limits: Sequence[int],
        stops: Collection[int],
        sampling: Sampling,
        seeds: Sequence[int],
    ) -> list[list[int]]:
        """The new tokens of each prompt, with the stop token if it wrote one within its limit."""
        written: list[list[int]] = [[] for _ in prompts]
        for step in continue_texts(_Continuation(self, prompts), limits, stops, sampling, seeds):
            for number, token in step.items():
                written[number].append(token)
        return written


class _Continuation:
    def __init__(self, gpt: GPT, prompts: Sequence[Ids]) -> None:
        self.gpt, self.tree = gpt, PrefixTree.of(prompts).to(gpt.embedding.weight.device)
        self.cache = KeyValueCache(self.tree, [len(prompt) for prompt in prompts])
        self.layout = partial(self.cache.attend, scale=gpt.head_width**-0.5, dropout=0.0)

    def start(self) -> Tensor:
        tree = self.tree
        ids = latest(tree.ids[tree.grid]).flatten(0, 1)[tree.cells]
        last = tree.grid.gather(1, self.cache.positions[:, None])[:, 0]
        self.ids = ids[last]
        return self._logits(self.gpt.states(ids, tree.positions, self.layout)[last])

    def step(self, tokens: Tensor) -> Tensor:
        self.cache.advance()
        self.ids = torch.cat([self.ids[:, 1:], tokens[:, None]], 1)
        return self._logits(self.gpt.states(self.ids, self.cache.positions, self.layout))

    def _logits(self, states: Tensor) -> Tensor:
        return product(states, self.gpt.embedding.weight)

    def select(self, rows: list[int]) -> None:
        self.ids = self.ids[rows]
        self.cache.select(rows)

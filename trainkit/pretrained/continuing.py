"""A causal network of transformers as a `Continuation`."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from trainkit.nn.key_values import KeyValueCache
from trainkit.nn.prefixes import Ids, PrefixTree
from trainkit.pretrained import merged
from trainkit.pretrained.kernels import FastKernels
from trainkit.pretrained.precision import HalfLinear


def tree_states(network: Any, ids: Tensor, positions: Tensor, layout: PrefixTree | KeyValueCache) -> Tensor:
    """The last states of some rows, whose attention is left to `layout`."""
    unused = ids.new_ones(1, 1, 1, 1, dtype=torch.bool)  # Given a mask of this form, transformers makes none.
    output = network.base_model(
        input_ids=ids[None],
        position_ids=positions[None],
        attention_mask=unused,
        use_cache=False,
        layout=layout,
    )
    return output.last_hidden_state[0]


class TreeContinuation:
    def __init__(self, network: Any, prompts: Sequence[Ids]) -> None:
        self.network, self.tree = network, PrefixTree.of(prompts).to(network.device)
        self.cache = KeyValueCache(self.tree, [len(prompt) for prompt in prompts])
        self.merged = merged.MergedLayers() if merged.suits(network) else None

    def start(self) -> Tensor:
        last = self.tree.grid.gather(1, self.cache.positions[:, None])[:, 0]
        with FastKernels():
            return self._logits(self.tree.ids, self.tree.positions, last)

    def step(self, tokens: Tensor) -> Tensor:
        self.cache.advance()
        return self._logits(tokens, self.cache.positions, slice(None))

    def _logits(self, ids: Tensor, positions: Tensor, rows: Tensor | slice) -> Tensor:
        with merged.IN_USE.set(self.merged):
            states = tree_states(self.network, ids, positions, self.cache)[rows]
        head = self.network.get_output_embeddings()
        return self.merged.product(head, states) if self.merged and type(head) is HalfLinear else head(states)

    def select(self, rows: list[int]) -> None:
        self.cache.select(rows)


class PaddedContinuation:
    """With transformers' own masks and cache. A network that returns no cache reads each text again."""

    def __init__(self, network: Any, prompts: Sequence[Ids]) -> None:
        longest = max(map(len, prompts))
        rows = [np.pad(p.astype(np.int64), (longest - len(p), 0), constant_values=-1) for p in prompts]
        ids = torch.from_numpy(np.stack(rows)).to(network.device)
        self.network, self.ids, self.mask = network, ids.clamp(min=0), (ids >= 0).long()
        self.accepted = inspect.signature(network.forward).parameters
        self.cache: Any = None

    def start(self) -> Tensor:
        new = slice(None if self.cache is None else -1, None)
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)
        options = {
            "position_ids": positions[:, new],
            "logits_to_keep": 1,
            "cache": self.cache,
            "use_cache": True,
        }
        options = {name: value for name, value in options.items() if name in self.accepted}
        with FastKernels():
            output = self.network(input_ids=self.ids[:, new], attention_mask=self.mask, **options)
        self.cache = output.get("cache") if "cache" in options else None
        return output.logits[:, -1]

    def step(self, tokens: Tensor) -> Tensor:
        self.ids, self.mask = torch.cat([self.ids, tokens[:, None]], 1), F.pad(self.mask, (0, 1), value=1)
        return self.start()

    def select(self, rows: list[int]) -> None:
        self.ids, self.mask = self.ids[rows], self.mask[rows]
        if self.cache is not None:
            self.cache.reorder_cache(self.ids.new_tensor(rows))

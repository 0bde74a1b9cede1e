"""The cache of keys and values with which a causal model continues a tree of prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from trainkit.nn.prefixes import MULTIPLE, PrefixTree


@dataclass
class _Layer:
    centre: Tensor  # (heads, width), taken from every key, as in `PrefixTree.attend`
    common: Tensor  # (2, heads, time, width), keys and values
    own: Tensor  # (2, texts, heads, columns, width)


class KeyValueCache:
    """Attention over the tree of prompts and then, after each `advance`, for one new row of each text.

    What all prompts begin with is held once. The rest are aligned at their ends, so that a step writes
    one column, in place.
    """

    def __init__(self, tree: PrefixTree, lengths: Sequence[int]) -> None:
        self.tree, self.decoding = tree, False
        self.common = min(*lengths, *(branch.shared for branch in tree.branches[1:]), tree.longest)
        self.column = tree.longest - self.common - 1
        self.positions = tree.ids.new_tensor(lengths) - 1
        """Of each text's latest token."""
        columns = torch.arange((self.column // MULTIPLE + 1) * MULTIPLE, device=tree.ids.device)
        places = self.positions[:, None] + columns - self.column
        self.rows = tree.grid.gather(1, places.clamp(0, tree.longest - 1))
        self.empty = (places < self.common) | (columns > self.column)  # (texts, columns)
        self.layers: dict[int, _Layer] = {}

    def advance(self) -> None:
        self.decoding, self.column, self.positions = True, self.column + 1, self.positions + 1
        if self.column == self.empty.shape[1]:
            self.empty = F.pad(self.empty, (0, MULTIPLE), value=True)
            for layer in self.layers.values():
                layer.own = F.pad(layer.own, (0, 0, 0, MULTIPLE))
        self.empty[:, self.column] = False

    def select(self, rows: list[int]) -> None:
        self.positions, self.empty = self.positions[rows], self.empty[rows]
        moved = [new for new, old in enumerate(rows) if new != old]
        places, sources = self.rows.new_tensor([moved, [rows[new] for new in moved]])
        for layer in self.layers.values():
            layer.own.index_copy_(1, places, layer.own.index_select(1, sources))
            layer.own = layer.own[:, : len(rows)]

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float, dropout: float) -> Tensor:
        """As `PrefixTree.attend`."""
        if self.decoding:
            return self._step(self.layers[layer], q * scale, k, v)
        centre = k.mean(0)
        both = torch.stack([(k - centre).to(v.dtype), v])
        common, own = both[:, : self.common].transpose(1, 2), both[:, self.rows].transpose(2, 3)
        self.layers[layer] = _Layer(centre, common.contiguous(), own.contiguous())
        return self.tree.attend(layer, q, k, v, scale, dropout)

    def _step(self, layer: _Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        layer.own[0, :, :, self.column], layer.own[1, :, :, self.column] = k - layer.centre, v
        q = q.to(v.dtype).unflatten(1, (k.shape[1], -1))  # (texts, heads of keys, their queries, width)
        own = (q @ layer.own[0].mT).masked_fill_(self.empty[:, None, None], -torch.inf)
        scores = torch.cat([_for_all(q, layer.common[0].mT), own], 3)
        common, own = scores.softmax(3).to(v.dtype).tensor_split([self.common], 3)
        return (_for_all(common, layer.common[1]) + own @ layer.own[1]).flatten(1, 2)


def _for_all(x: Tensor, matrices: Tensor) -> Tensor:
    """`x @ matrices`, without a copy of the matrices for each text."""
    out = x.transpose(0, 1).flatten(1, 2) @ matrices
    return out.unflatten(1, (len(x), x.shape[2])).transpose(0, 1)

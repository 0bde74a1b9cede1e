"""Pre-norm Transformer layers over packed rows, for encoders, decoders and causal models alike."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.errors import InputError
from trainkit.nn import varlen
from trainkit.nn.dropout import Dropout
from trainkit.nn.linear import Linear
from trainkit.nn.packing import Packing

type Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Given in place of a packing, it turns queries, keys and values, (rows, heads, head width), into outputs."""


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """(rows,) to (rows, width)."""
    rates = torch.exp(torch.arange(0, width, 2, device=positions.device) * (-math.log(10_000) / width))
    angles = positions[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1)[:, :width]


def rotations(positions: Tensor, width: int) -> Tensor:
    """Rotary positions (Su et al., 2021), from (rows,) to complex numbers of (rows, 1, width / 2)."""
    sines, cosines = sinusoids(positions, width)[:, None].chunk(2, dim=2)
    return torch.complex(cosines, sines)


def rotate(x: Tensor, by: Tensor) -> Tensor:
    """Turn each pair of features of (rows, heads, head width), in full precision."""
    return torch.view_as_real(torch.view_as_complex(x.float().unflatten(2, (-1, 2))) * by).flatten(2)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
    """Attention over (batch, time, heads, head width), where `mask` (batch, time) marks the real keys."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    mask = None if mask is None else mask[:, None, None, :]
    if q.is_cpu and q.dtype in (torch.bfloat16, torch.float16):  # These CPU kernels are ten times slower.
        with torch.autocast("cpu", enabled=False):
            out = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), mask, is_causal=causal)
    else:
        out = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal)
    return out.to(q.dtype).transpose(1, 2).flatten(2)


@dataclass
class Memory:
    """A source's keys and values, (batch, time, heads, head width), and a mask of the real ones."""

    keys: Tensor
    values: Tensor
    mask: Tensor

    def select(self, examples: Tensor) -> Memory:
        return Memory(*(part.index_select(0, examples) for part in (self.keys, self.values, self.mask)))


class Past:
    """The keys, or the values, of the positions decoded so far. Spare room saves a copy for each new one."""

    ROOM = 4
    store: Tensor  # (rows, heads, time and spare room, head width)

    def __init__(self) -> None:
        self.length = 0

    def extend(self, latest: Tensor) -> Tensor:
        """Add (rows, heads, head width), and return all as (rows, heads, time, head width)."""
        if self.length % self.ROOM == 0:
            room = latest.new_empty(*latest.shape[:2], self.ROOM, latest.shape[2])
            self.store = torch.cat([self.store, room], dim=2) if self.length else room
        self.store[:, :, self.length] = latest
        self.length += 1
        return self.store[:, :, : self.length]

    def select(self, rows: Tensor) -> None:
        self.store = self.store.index_select(0, rows)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.qkv = Linear(width, 3 * width, bias=False)
        self.out = Linear(width, width, bias=False)

    @override
    def forward(self, x: Tensor, packing: Packing | Attention) -> Tensor:
        x = self.qkv(x)
        if not isinstance(packing, Packing):
            return self.out(packing(*x.unflatten(1, (3, self.heads, -1)).unbind(1)).reshape(len(x), -1))
        if varlen.suits(x, x.shape[1] // (3 * self.heads), packing):
            q, k, v = x.unflatten(1, (3, self.heads, -1)).unbind(1)
            return self.out(varlen.attend(q, k, v, packing, packing, self.causal))
        q, k, v = packing.pad(x).unflatten(2, (3, self.heads, -1)).unbind(2)
        # Padding comes last, so a causal mask already hides it.
        return self.out(packing.pack(attend(q, k, v, None if self.causal else packing.mask, self.causal)))

    def step(self, x: Tensor, keys: Past, values: Past) -> Tensor:
        """For a single query, plain products beat fused attention."""
        q, k, v = self.qkv(x).view(len(x), 3, self.heads, -1).unbind(1)
        weights = (q[:, :, None] * q.shape[2] ** -0.5 @ keys.extend(k).mT).softmax(3)
        return self.out((weights @ values.extend(v)).flatten(1))


class CrossAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q = Linear(width, width, bias=False)
        self.kv = Linear(width, 2 * width, bias=False)
        self.out = Linear(width, width, bias=False)

    def remember(self, source: Tensor, packing: Packing) -> Memory:
        keys, values = packing.pad(self.kv(source)).unflatten(2, (2, self.heads, -1)).unbind(2)
        return Memory(keys, values, packing.mask)

    @override
    def forward(self, x: Tensor, packing: Packing, source: Tensor, keys: Packing) -> Tensor:
        q = self.q(x)
        if varlen.suits(q, q.shape[1] // self.heads, keys):
            k, v = self.kv(source).unflatten(1, (2, self.heads, -1)).unbind(1)
            return self.out(varlen.attend(q.unflatten(1, (self.heads, -1)), k, v, packing, keys, False))
        q, memory = packing.pad(q).unflatten(2, (self.heads, -1)), self.remember(source, keys)
        return self.out(packing.pack(attend(q, memory.keys, memory.values, memory.mask)))

    def step(self, x: Tensor, memory: Memory) -> Tensor:
        # The beams of one example are queries to one memory, which therefore needs no copies.
        q = self.q(x).view(len(memory.keys), -1, *memory.keys.shape[2:])
        return self.out(attend(q, memory.keys, memory.values, memory.mask).flatten(0, 1))


class Layer(nn.Module):
    def __init__(
        self, width: int, heads: int, feedforward: int, dropout: float, causal: bool, cross: bool
    ) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3 if cross else 2))
        self.attention = SelfAttention(width, heads, causal)
        self.cross = CrossAttention(width, heads) if cross else None
        self.feedforward = nn.Sequential(
            Linear(width, feedforward), nn.ReLU(inplace=True), Linear(feedforward, width)
        )
        self.dropout = Dropout(dropout)

    @override
    def forward(
        self, x: Tensor, packing: Packing | Attention, source: tuple[Tensor, Packing] | None = None
    ) -> Tensor:
        x = x + self.dropout(self.attention(self.norms[0](x), packing))
        if self.cross and source:
            x = x + self.dropout(self.cross(self.norms[1](x), packing, *source))
        return x + self.dropout(self.feedforward(self.norms[-1](x)))

    def step(self, x: Tensor, past: tuple[Past, Past], memory: Memory | None) -> Tensor:
        """`forward` for one more position of each sequence, given the keys and values of those before."""
        x = x + self.attention.step(self.norms[0](x), *past)
        if self.cross and memory:
            x = x + self.cross.step(self.norms[1](x), memory)
        return x + self.feedforward(self.norms[-1](x))


class Stack(nn.Module):
    """Layers and a final norm, from (rows, width) to (rows, width)."""

    def __init__(
        self,
        layers: int,
        width: int,
        heads: int,
        feedforward: int,
        dropout: float,
        *,
        causal: bool = False,
        cross: bool = False,
    ) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"model.width ({width}) must be a multiple of model.heads ({heads}).")
        self.layers = nn.ModuleList(
            Layer(width, heads, feedforward, dropout, causal, cross) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)

    @override
    def forward(self, x: Tensor, packing: Packing, source: tuple[Tensor, Packing] | None = None) -> Tensor:
        for layer in self.layers:
            x = layer(x, packing, source)
        return self.norm(x)


class Decoding:
    """A causal stack fed one position at a time, with the keys and values of earlier ones kept."""

    def __init__(self, stack: Stack, source: tuple[Tensor, Packing]) -> None:
        self.norm = stack.norm
        self.layers = [layer for layer in stack.layers if isinstance(layer, Layer)]
        self.memories = [layer.cross.remember(*source) if layer.cross else None for layer in self.layers]
        self.pasts = [(Past(), Past()) for _ in self.layers]

    def step(self, x: Tensor) -> Tensor:
        for layer, past, memory in zip(self.layers, self.pasts, self.memories, strict=True):
            x = layer.step(x, past, memory)
        return self.norm(x)

    def select(self, rows: Tensor, examples: Tensor | None) -> None:
        for keys, values in self.pasts:
            keys.select(rows)
            values.select(rows)
        if examples is not None:
            self.memories = [memory and memory.select(examples) for memory in self.memories]

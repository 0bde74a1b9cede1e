"""The decoder: a GRU that attends to the source and the references, and generates a word or copies one."""

from dataclasses import dataclass, fields
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.nn.dropout import Dropout
from trainkit.tasks.keyphrase.encoders import GRU
from trainkit.tasks.keyphrase.examples import PAD
from trainkit.tasks.keyphrase.mixture import NEVER, Mixture


@dataclass
class Memory:
    """Encoded texts to attend to: each document's one source, or its references."""

    ids: Tensor  # (batch, texts * time)
    states: Tensor  # (batch, texts * time, width)
    vectors: Tensor  # (batch, texts, width)
    found: Tensor  # (batch, texts), false where there is no such text

    def select(self, examples: Tensor) -> Memory:
        return Memory(*(getattr(self, field.name)[examples] for field in fields(self)))


class Attention(nn.Module):
    """Attention over texts, times attention inside each."""

    def __init__(self, width: int, several: bool, hints: bool) -> None:
        super().__init__()
        self.word_query = nn.Linear(width, width)
        self.text_query = nn.Linear(width, width) if several else None
        self.go_on = nn.Linear(width, 1) if hints else None

    @override
    def forward(self, states: Tensor, previous: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """The context (batch, steps, width), and the log-weight of each place in the memory."""
        scale = states.shape[2] ** -0.5
        scores = (self.word_query(states) * scale @ memory.states.mT).to(states.dtype)
        if self.go_on:  # A phrase mostly goes on with a word that follows its last one in the text.
            follows = memory.ids.roll(1, 1)[:, None] == previous[..., None]
            follows.unflatten(2, (memory.found.shape[1], -1))[..., 0] = False
            scores = scores + self.go_on(states) * follows
        scores = scores.masked_fill(memory.ids[:, None] == PAD, NEVER)
        weights = scores.unflatten(2, (memory.found.shape[1], -1)).log_softmax(3)
        if self.text_query:
            scores = (self.text_query(states) * scale @ memory.vectors.mT).to(states.dtype)
            weights = weights + scores.masked_fill(~memory.found[:, None], NEVER).log_softmax(2)[..., None]
        weights = weights.flatten(2)
        return weights.exp() @ memory.states, weights


class Decoder(nn.Module):
    def __init__(
        self, inputs: int, width: int, outputs: int, dropout: float, references: bool, copy: bool, hints: bool
    ) -> None:
        super().__init__()
        hints = hints and copy
        self.read = nn.Linear(width, inputs, bias=False) if hints else None
        self.gru = GRU(inputs, width)
        self.source = Attention(width, False, hints)
        self.references = Attention(width, True, hints) if references else None
        self.blend = nn.Linear(3 * width, 1) if references else None
        self.hidden = nn.Linear(2 * width, outputs)
        self.switch = nn.Linear(2 * width + inputs, 2 + references) if copy else None
        self.dropout = Dropout(dropout)

    def inputs(self, embedded: Tensor, previous: Tensor, source: Memory) -> Tensor:
        """With hints, a word brings its states in the source along (Gu et al., 2016), even if unknown."""
        if not self.read:
            return embedded
        same = (source.ids[:, None] == previous[..., None]).to(source.states.dtype)
        return embedded + self.read(same / same.sum(2, keepdim=True).clamp(min=1) @ source.states)

    @override
    def forward(self, states: Tensor, inputs: Tensor, previous: Tensor, memories: list[Memory]) -> Mixture:
        """From the GRU's inputs and states at the previous words, all (batch, steps, ...)."""
        context, weights = self.source(states, previous, memories[0])
        copies = [weights]
        if self.references and self.blend:
            borrowed, weights = self.references(states, previous, memories[1])
            share = self.blend(torch.cat([states, context, borrowed], dim=2)).sigmoid()
            context = context + share * memories[1].found.any(1)[:, None, None] * (borrowed - context)
            copies.append(weights)
        both = self.dropout(torch.cat([states, context], dim=2))
        hidden = self.hidden(both).tanh()
        if not self.switch:
            return Mixture(hidden, torch.zeros_like(states[..., 0]), [])
        possible = F.pad(torch.stack([memory.found.any(1) for memory in memories], dim=1), (1, 0), value=True)
        scores = self.switch(torch.cat([both, inputs], dim=2)).to(states.dtype)
        generate, *shares = scores.masked_fill(~possible[:, None], NEVER).log_softmax(2).unbind(2)
        parts = zip(memories, copies, shares, strict=True)
        return Mixture(
            hidden, generate, [(memory.ids, each + share[..., None]) for memory, each, share in parts]
        )

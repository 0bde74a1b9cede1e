"""The multi-interest model's own layers: the adaptor for text vectors, and sparse interest routing."""

from dataclasses import dataclass
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.nn.dropout import Dropout
from trainkit.nn.linear import Linear


class Noise(nn.Module):
    """In training, Gaussian noise on a gate's logits, at a scale that is learned from the gate's input."""

    def __init__(self, width: int, gates: int) -> None:
        super().__init__()
        self.scale = Linear(width, gates, bias=False)

    @override
    def forward(self, logits: Tensor, x: Tensor) -> Tensor:
        return logits + torch.randn_like(logits) * F.softplus(self.scale(x)) if self.training else logits


class Adaptor(nn.Module):
    """Experts that each subtract a bias and project, mixed by a noisy softmax gate."""

    def __init__(self, text_width: int, width: int, experts: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.biases = nn.Parameter(torch.zeros(experts, text_width))
        self.projections = Linear(text_width, experts * width, bias=False)
        self.gate = Linear(text_width, experts, bias=False)
        self.noise = Noise(text_width, experts)

    @override
    def forward(self, text: Tensor) -> Tensor:
        """(items, text width) to (items, width)."""
        experts = len(self.biases)
        # W(x - b) is Wx - Wb, so one product serves all the experts.
        shifts = self.projections.weight.unflatten(0, (experts, -1)) @ self.biases[..., None]
        outputs = self.projections(self.dropout(text)).unflatten(1, (experts, -1)) - shifts[..., 0]
        return (self.noise(self.gate(text), text).softmax(1)[..., None] * outputs).sum(1)


@dataclass
class Routing:
    capsules: Tensor  # (batch, interests, width), meaningful where active
    active: Tensor  # (batch, interests)
    gates: Tensor  # (batch, time, interests), before routing


class Router(nn.Module):
    """Gathers a history's states into one capsule for each interest that some item of it puts first."""

    def __init__(self, width: int, interests: int, rounds: int, max_length: int) -> None:
        super().__init__()
        self.rounds = rounds
        self.interests = nn.Embedding(interests, width)
        self.noise = Noise(width, interests)
        self.ages = nn.Embedding(max_length, width)
        self.attention = nn.Sequential(Linear(width, width), nn.Tanh(), Linear(width, 1, bias=False))

    @override
    def forward(
        self, items: Tensor, states: Tensor, ages: Tensor, mask: Tensor, active: Tensor | None
    ) -> Routing:
        """Items and states are (batch, time, width). `active` imposes another history's choice."""
        gates = first = self.noise(items @ self.interests.weight.T, items).float()
        if active is None:
            active = (first_choices(gates) & mask[..., None]).any(1)
        attention = (
            self.attention(states + self.ages(ages)).masked_fill(~mask[..., None], -torch.inf).softmax(1)
        )
        gates = gates.masked_fill(~active[:, None], -torch.inf)
        capsules = squash((gates.softmax(2) * attention).mT @ states)
        for _ in range(self.rounds - 1):
            gates = gates + states @ capsules.mT
            capsules = squash((gates.softmax(2) * attention).mT @ states)
        return Routing(capsules, active, first)


def first_choices(gates: Tensor) -> Tensor:
    """True at each item's highest gate."""
    return gates.argmax(-1, keepdim=True) == torch.arange(gates.shape[-1], device=gates.device)


def squash(x: Tensor) -> Tensor:
    """Keep the direction, and map the length into [0, 1)."""
    squared = x.float().square().sum(-1, keepdim=True)
    return x * (squared / (1 + squared) / (squared + 1e-9).sqrt())

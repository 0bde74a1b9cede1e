"""SASRec (Kang and McAuley, 2018): a causal Transformer, here with a softmax at every position."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, override

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.errors import InputError
from trainkit.nn.dropout import Dropout
from trainkit.nn.linear import linear
from trainkit.nn.loss import IGNORE, linear_cross_entropy
from trainkit.nn.packing import Packing
from trainkit.nn.transformer import Stack
from trainkit.settings import Probability
from trainkit.task import Loss
from trainkit.tasks.recommend.batches import Batch
from trainkit.tasks.recommend.data import Events
from trainkit.tasks.recommend.inputs import NO_LOG, WITH_LOG
from trainkit.tasks.recommend.ranking import Recommender, start_small
from trainkit.tasks.recommend.transitions import FILE, Transitions

log = logging.getLogger(__name__)

LARGE = 50_000  # items, beyond which the default is one member with a sampled softmax
NEGATIVES = 2048
AHEAD = 3  # items after the next that share in the target


class Member(nn.Module):
    def __init__(self, encoder: Stack, width: int, max_length: int, dropout: float) -> None:
        super().__init__()
        self.positions = nn.Embedding(max_length, width)
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)
        self.encoder = encoder

    @override
    def forward(self, items: Tensor, packing: Packing) -> Tensor:
        return self.encoder(self.dropout(self.norm(items + self.positions(packing.positions))), packing)


class SASRec(Recommender):
    """Each member learns on its own, with its own columns of the item table. Their scores are averaged."""

    fixed = ("heads",)

    def __init__(
        self,
        data: Events,
        layers: PositiveInt = 2,
        width: PositiveInt = 64,
        heads: PositiveInt = 2,
        feedforward: PositiveInt = 256,
        members: PositiveInt | Literal["auto"] = "auto",
        dropout: Probability = 0.2,
        item_dropout: Probability = 0.5,
        lookahead: Probability = 0.25,
        negatives: PositiveInt | Literal["auto", "all"] = "auto",
        transitions: NonNegativeFloat = 1.5,
        assets: Path | None = None,
        **ranking: Any,
    ) -> None:
        super().__init__(data, **ranking)
        large = len(data.ids) > LARGE
        if members == "auto":
            members = 1 if large else 2
        self.items = self.id_embedding(members * width)
        self.members = nn.ModuleList(
            Member(
                Stack(layers, width, heads, feedforward, dropout, causal=True),
                width,
                data.max_length,
                item_dropout,
            )
            for _ in range(members)
        )
        start_small(self)
        self.lookahead, self.transitions = lookahead, transitions
        self._stored = Transitions.load(assets) if assets else None
        if negatives == "auto" and large:
            log.info(f"The catalogue is large, so training samples {NEGATIVES:,} negatives a step.")
            negatives = NEGATIVES
        self.negatives = negatives if isinstance(negatives, int) else None
        self.capturable = not self.negatives  # which are drawn on the host
        # Popular items make up more of the softmax, and rare ones must still get their turn.
        self.proposal = (self.popularity / 2).softmax(0)  # No buffer, so that it stays on the host.
        self.cumulative = self.proposal.double().cumsum(0).numpy()

    @override
    def item_vectors(self, items: Tensor | None = None) -> Tensor:
        (table,) = self.items.values()
        return table.get_parameter("weight") if items is None else table(items)

    @override
    def history_vectors(self, batch: Batch) -> Tensor:
        return self._states(batch, self.item_vectors(batch.items))[batch.last, None] / len(self.members)

    @override
    def add_prior(self, scores: Tensor, batch: Batch, rows: slice, items: Tensor | None) -> None:
        if not self.transitions:
            return
        mask = batch.packing.mask[rows]
        history, position = mask.nonzero().unbind(1)
        ages = mask.sum(1)[history] - 1 - position
        read = history, batch.items[batch.last[rows][history] - ages], ages
        found = self.followers.evidence(*(part.cpu().numpy() for part in read))
        history, column, strength = (torch.from_numpy(part).to(scores.device) for part in found)
        if items is not None:
            entry, column = (items[history] == column[:, None]).nonzero().unbind(1)
            history, strength = history[entry], strength[entry]
        scores[history, column] += self.transitions * strength

    @cached_property
    def followers(self) -> Transitions:
        if self._stored and len(self._stored.damping) == len(self.data.ids):
            return self._stored
        if not self.data.log.users:
            raise InputError(f"{NO_LOG} Set model.transitions=0, or {WITH_LOG}.")
        return Transitions.count(self.data.log.training())

    @override
    def save(self, assets: Path) -> None:
        if self.transitions:
            self.followers.save(assets)

    @override
    def redact(self, assets: Path) -> None:
        (assets / FILE).unlink(missing_ok=True)
        self.save(assets)  # The counts stay only if ranking uses them, and can no longer be made later.
        super().redact(assets)

    @override
    def training_loss(self, batch: Batch) -> Loss:
        later, weights = self._later_items(batch)
        negatives, log_draws = self._draw()
        # One look-up for all, because each would make a gradient the size of the catalogue.
        parts = batch.items, batch.following.clamp(min=0), later.flatten(), negatives
        read, nearest, further, rivals = self.item_vectors(torch.cat(parts)).split([len(p) for p in parts])
        states, excluded = self._states(batch, read), self._excluded(batch)
        real = batch.following != IGNORE
        # Moving some of the target to later items changes the cross-entropy by a difference of logits.
        shift = weights[..., None] * (nearest[:, None] - further.unflatten(0, later.shape))
        total = (states * shift.sum(1)).sum()
        classes = rivals if self.negatives else self.item_vectors()
        for state, target, table in zip(*map(self._by_member, (states, nearest, classes)), strict=True):
            if self.negatives:
                logits = linear(state, table).float() - log_draws
                losses = sampled_cross_entropy((state * target).sum(1), logits, negatives, excluded)
                total += losses.where(real, 0).sum()
            else:
                total += linear_cross_entropy(state, table, batch.following, excluded=excluded).total
        return Loss(total / len(self.members), real.sum())

    def _by_member(self, vectors: Tensor) -> list[Tensor]:
        return [part.contiguous() for part in vectors.chunk(len(self.members), 1)]

    def _states(self, batch: Batch, items: Tensor) -> Tensor:
        pairs = zip(self.members, self._by_member(items), strict=True)
        return torch.cat([member(part, batch.packing) for member, part in pairs], 1)

    def _later_items(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """(rows, AHEAD) items that come after each row's next, and their shares of its target."""
        steps = torch.arange(1, AHEAD + 1, device=batch.items.device)
        rows = (torch.arange(len(batch.items), device=steps.device)[:, None] + steps) % len(batch.items)
        positions, later = batch.packing.positions, batch.following[rows]
        usable = (positions[rows] == positions[:, None] + steps) & (batch.following != IGNORE)[:, None]
        weights = usable * self.lookahead * 0.5 ** (steps - 1)
        return later.clamp(min=0), weights / (1 + weights.sum(1, keepdim=True))

    def _excluded(self, batch: Batch) -> Tensor:
        """(rows, n) items that are no rivals to a row's target: itself, and any that ranking would mask."""
        packing, targets = batch.packing, batch.following.clamp(min=0)[:, None]
        if not self.data.mask_seen:
            return targets
        time = torch.arange(packing.mask.shape[1], device=targets.device)
        histories = batch.items[packing.rows].view(packing.mask.shape)[packing.cells // len(time)]
        return torch.cat([histories.where(time <= packing.positions[:, None], targets), targets], 1)

    def _draw(self) -> tuple[Tensor, Tensor]:
        """The step's negatives, sorted, and the log of how over-represented each is."""
        if not self.negatives:
            return self.popularity.new_zeros(0, dtype=torch.long), self.popularity[:0]
        points = np.random.default_rng(self.clock.seed).random(self.negatives) * self.cumulative[-1]
        items, times = torch.from_numpy(self.cumulative.searchsorted(points)).unique(return_counts=True)
        excess, place = (self.negatives * self.proposal[items] / times).log(), self.popularity.device
        # CUDA takes the values at once. MPS would read them later, when they may have been freed.
        queued = place.type == "cuda"
        return items.to(place, non_blocking=queued), excess.to(place, non_blocking=queued)


def sampled_cross_entropy(own: Tensor, logits: Tensor, negatives: Tensor, excluded: Tensor) -> Tensor:
    """Each row's loss, from its target's logit (rows,) and those of the sorted `negatives` (rows, n)."""
    columns = torch.searchsorted(negatives, excluded).clamp(max=len(negatives) - 1)
    penalty = torch.where(negatives[columns] == excluded, -1e9, 0.0)
    return F.softplus(logits.scatter_add_(1, columns, penalty).logsumexp(1) - own)

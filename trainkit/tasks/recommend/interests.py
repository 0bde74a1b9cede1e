"""A multi-interest model on item text, after Miracle (Tang et al., SIGIR 2023).

Nothing but the optional id embedding depends on a catalogue, so the weights move between catalogues.
"""

import json
import logging
from pathlib import Path
from typing import Any, Literal, override

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.errors import InputError
from trainkit.nn.dropout import Dropout
from trainkit.nn.loss import IGNORE
from trainkit.nn.transformer import Stack
from trainkit.settings import Probability
from trainkit.task import Loss
from trainkit.tasks.recommend.batches import Batch, DistinctItems, filled
from trainkit.tasks.recommend.capsules import Adaptor, Router, Routing, first_choices
from trainkit.tasks.recommend.matching import best_products
from trainkit.tasks.recommend.ranking import Recommender, start_small
from trainkit.tasks.recommend.text_data import TextEvents

log = logging.getLogger(__name__)


class MultiInterest(Recommender):
    fixed = ("heads", "rounds", "temperature")
    text: Tensor

    def __init__(
        self,
        data: TextEvents,
        layers: PositiveInt = 2,
        width: PositiveInt = 64,
        heads: PositiveInt = 2,
        feedforward: PositiveInt = 256,
        experts: PositiveInt = 8,
        interests: PositiveInt = 32,
        rounds: PositiveInt = 3,
        dropout: Probability = 0.2,
        temperature: PositiveFloat = 0.07,
        negatives: Literal["batch", "all"] = "all",
        balance: NonNegativeFloat = 0.0,
        separation: NonNegativeFloat = 0.0,
        consistency: NonNegativeFloat = 0.0,
        masked_share: Probability = 0.2,
        transductive: bool = False,
        freeze_encoder: bool = False,
        **ranking: Any,
    ) -> None:
        super().__init__(data, **ranking)
        if not isinstance(data, TextEvents):
            raise InputError("This model knows items by their text. Choose data=text_events.")
        self.temperature, self.negatives, self.masked_share = temperature, negatives, masked_share
        self.weights = {
            "next_item": 1.0,
            "balance": balance,
            "separation": separation,
            "consistency": consistency,
        }
        # Not saved with the weights, so that it never follows them to another catalogue.
        self.register_buffer(
            "text", torch.from_numpy(data.vectors) * data.vectors.shape[1] ** 0.5, persistent=False
        )
        self.adaptor = Adaptor(data.vectors.shape[1], width, experts, dropout)
        self.positions = nn.Embedding(data.max_length, width)
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)
        self.encoder = Stack(layers, width, heads, feedforward, dropout)
        self.router = Router(width, interests, rounds, data.max_length)
        self.ids = self.id_embedding(width) if transductive else nn.ModuleDict()
        start_small(self)
        nn.init.normal_(self.router.interests.weight, std=width**-0.5)  # Above the gates' noise.

        self.shape = {"model.layers": layers, "model.width": width, "model.heads": heads}
        self.shape |= {"model.feedforward": feedforward, "data.max_length": data.max_length}
        if data.source:
            self._check_fit(data.source, freeze_encoder)
        if freeze_encoder and data.learned["pretrained"]:
            for part in (self.positions, self.encoder):
                part.requires_grad_(False)
        elif freeze_encoder:
            log.info("Without init_from, this model trains from scratch and nothing is frozen.")

    @override
    def save(self, assets: Path) -> None:
        (assets / "shape.json").write_text(json.dumps(self.shape))

    def _check_fit(self, source: Path, frozen: bool) -> None:
        """Otherwise layers that `init_from` could not fill would be frozen at random."""
        stored = source / "shape.json"
        if not stored.exists():
            raise InputError("init_from: nothing fits. It is not a multi-interest model.")
        needed = [
            f"{key}={value}"
            for key, value in json.loads(stored.read_bytes()).items()
            if self.shape[key] != value
        ]
        if needed and frozen:
            raise InputError(f"The encoder of init_from does not fit this model. Set {' '.join(needed)}.")

    @override
    def item_vectors(self, items: Tensor | None = None) -> Tensor:
        every = torch.arange(len(self.text), device=self.text.device)
        distinct, places = (every, every) if items is None else items.unique(return_inverse=True)
        return F.embedding(places, self._adapted(filled(distinct)))

    def _adapted(self, distinct: Tensor) -> Tensor:
        vectors = self.adaptor(self.text[distinct])
        for table in self.ids.values():
            known = distinct < self.data.learned["items"]  # Items added since training have only their text.
            vectors = vectors + table(distinct * known) * known[:, None]
        return F.normalize(vectors, dim=1)

    @override
    def history_vectors(self, batch: Batch) -> Tensor:
        return self._queries(self._route(batch, self.item_vectors(batch.items)))

    @override
    def training_loss(self, batch: Batch) -> Loss:
        targets = batch.following[batch.last]
        if self.negatives == "all":
            rivals, columns = self.item_vectors(), targets
            items = F.embedding(batch.items, rivals)
        else:
            assert isinstance(batch, DistinctItems)
            vectors, columns = self._adapted(batch.distinct), batch.columns
            items, rivals = F.embedding(batch.places, vectors), F.embedding(batch.rivals, vectors)
        routing = self._route(batch, items)
        terms = {"next_item": F.cross_entropy(best_products(self._queries(routing), rivals), columns)}
        if self.weights["balance"]:
            terms["balance"] = balance(routing.gates.flatten(0, 1), batch.packing.mask.flatten())
        if self.weights["separation"]:
            interests = self.router.interests.weight
            every = interests.new_ones(len(interests), dtype=torch.bool)
            terms["separation"] = self._contrast(interests, interests, every)
        if self.weights["consistency"]:
            kept = torch.rand(len(items), 1, device=items.device) >= self.masked_share
            other = self._route(batch, items * kept, routing.active)
            active = routing.active.flatten()
            rows = active.byte().argsort(descending=True, stable=True)[: _at_most(active.sum(), len(items))]
            first, second = (each.capsules.flatten(0, 1).index_select(0, rows) for each in (routing, other))
            terms["consistency"] = self._contrast(first, second, active[rows])
        count = len(targets)
        total = torch.stack([self.weights[name] * term for name, term in terms.items()]).sum() * count
        return Loss(
            total, count, {f"{name}_loss": (term.detach() * count, count) for name, term in terms.items()}
        )

    def _route(self, batch: Batch, items: Tensor, active: Tensor | None = None) -> Routing:
        packing, mask = batch.packing, batch.packing.mask
        # Positions count back from the latest item, which attention in both directions could not pick out.
        ages = (mask.sum(1, keepdim=True) - 1 - torch.arange(mask.shape[1], device=mask.device)).clamp(min=0)
        items = self.norm(items)
        states = self.encoder(self.dropout(items + self.positions(ages.flatten()[packing.cells])), packing)
        return self.router(packing.pad(items), packing.pad(states), ages, mask, active)

    def _queries(self, routing: Routing) -> Tensor:
        """Each history's active capsules. Its first fills any spare places, which changes no maximum."""
        most = _at_most(routing.active.sum(1).max(), min(routing.gates.shape[1:]))
        on, interests = routing.active.float().topk(most)
        interests = interests.where(on.bool(), interests[:, :1])
        return routing.capsules.take_along_dim(interests[..., None], 1) / self.temperature

    def _contrast(self, first: Tensor, second: Tensor, real: Tensor) -> Tensor:
        """How poorly each real row of `first` picks out the same row among the real ones of `second`."""
        logits = (F.normalize(first, dim=1) / self.temperature) @ F.normalize(second, dim=1).T
        targets = torch.arange(len(logits), device=logits.device).where(real, IGNORE)
        return F.cross_entropy(logits.masked_fill(~real, -torch.inf), targets, ignore_index=IGNORE)


def _at_most(count: Tensor, bound: int) -> int:
    """The count itself where reading it is free. A GPU would sooner compute spare places than wait."""
    return int(count) if count.is_cpu else bound


def balance(gates: Tensor, real: Tensor) -> Tensor:
    """From (items, interests) logits: 1 when items spread evenly, and `interests` when one takes them all."""
    weights = real[:, None] / real.sum()
    shares, means = ((each * weights).sum(0) for each in (first_choices(gates), gates.softmax(1)))
    return gates.shape[1] * (shares * means).sum()

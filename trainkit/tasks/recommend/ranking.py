"""What all recommenders share: ranking held-out items, listing the best, and the popularity baseline."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, override

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from trainkit.errors import InputError, RunError
from trainkit.nn.linear import ROWS
from trainkit.task import Loss, Number, Record, Task
from trainkit.tasks.recommend.batches import Batch, Queries
from trainkit.tasks.recommend.data import Events
from trainkit.tasks.recommend.log import Ids
from trainkit.tasks.recommend.matching import in_chunks

SCORES = 2**21  # at a time, or ROWS histories' worth if that is more
SHOWN = 10  # items of a history, in a record


def metrics(ranks: Tensor, ks: list[int], prefix: str = "") -> dict[str, tuple[Number, Number]]:
    """Ranks count from 1, and are infinite for a target that could not be recommended."""
    gains = {"recall": torch.ones_like(ranks), "ndcg": 1 / (ranks + 1).log2(), "mrr": 1 / ranks}
    return {
        f"{prefix}{name}@{k}": (gain[ranks <= k].sum(), len(ranks))
        for name, gain in gains.items()
        for k in ks
    }


def start_small(module: nn.Module) -> None:
    """Layers that begin near the identity leave items time to find their places."""
    for part in module.modules():
        if isinstance(part, nn.Linear | nn.Embedding):
            nn.init.normal_(part.weight, std=0.02)
        if isinstance(part, nn.Linear) and part.bias is not None:
            nn.init.zeros_(part.bias)


class Recommender(Task):
    """A subclass gives vectors to items and to histories. An item's score is its best dot product."""

    validation_cost = 0.2  # It ranks for a history's end, where training does so for each event.

    popularity: Tensor

    def __init__(
        self,
        data: Events,
        ks: Annotated[list[PositiveInt], Field(min_length=1)] | PositiveInt = 10,
        top_k: PositiveInt = 10,
    ) -> None:
        super().__init__()
        if not isinstance(data, Events):
            raise InputError(f"{type(self).__name__} learns from an event log. Choose data=events.")
        self.data, self.top_k = data, top_k
        self.ks = ks if isinstance(ks, list) else [ks]
        self.register_buffer("popularity", _log_shares(data.counts), persistent=False)

    def training_loss(self, batch: Batch) -> Loss:
        raise NotImplementedError

    def history_vectors(self, batch: Batch) -> Tensor:
        """(batch, vectors, width)."""
        raise NotImplementedError

    def item_vectors(self, items: Tensor | None = None) -> Tensor:
        """(*items.shape, width), or (catalogue, width) for all."""
        raise NotImplementedError

    def add_prior(self, scores: Tensor, batch: Batch, rows: slice, items: Tensor | None) -> None:
        """Add what is known beyond the vectors to the scores of some histories, for `items` or for all."""

    def id_embedding(self, width: int) -> nn.ModuleDict:
        """A table named after its catalogue, so that `init_from` never takes it to another of equal size."""
        return nn.ModuleDict(
            {self.data.learned["catalogue"]: nn.Embedding(self.data.learned["items"], width)}
        )

    @override
    def redact(self, assets: Path) -> None:
        self.data.redact(assets)

    @override
    def forward(self, batch: Batch) -> Loss:
        if not isinstance(batch, Queries):
            return self.training_loss(batch)
        prefix = "" if batch.candidates is None else "sampled_"
        ranks, loss = self._rank(batch, self._scores(batch))
        loss.sums = metrics(ranks, self.ks, prefix)
        if batch.purpose == "test":
            if not isinstance(self, Popularity):
                baseline, _ = self._rank(batch, self._scores(batch, popular=True), with_loss=False)
                loss.sums |= metrics(baseline, self.ks, f"popularity_{prefix}")
            loss.sums |= {"seen_masked": (self.data.mask_seen * len(ranks), len(ranks))}
        return loss

    @torch.no_grad()
    @override
    def predict(self, batch: Queries) -> list[Record]:
        best: list[tuple[list[float], list[int]]] = []
        for rows, scores in self._scores(batch, sampled=False):
            top = _hide(scores, batch, rows).topk(min(self.top_k, scores.shape[1]))
            best += zip(top.values.tolist(), top.indices.tolist(), strict=True)
        histories = batch.items[: int(batch.last[-1]) + 1].split(batch.packing.mask.sum(1).tolist())
        return [self._record(batch, row, histories[row], *pair) for row, pair in enumerate(best)]

    def _record(
        self, batch: Queries, row: int, history: Tensor, scores: list[float], items: list[int]
    ) -> Record:
        ids, titles = self.data.ids, self.data.titles
        items = [item for item, score in zip(items, scores, strict=True) if score > -torch.inf]
        latest = [] if batch.cold[row] else history[-SHOWN:].tolist()
        target = int(batch.targets[row])
        record = {
            "user": batch.users[row],
            "input": " ".join(ids[item] for item in latest),
            "target": ids[target] if 0 <= target < len(ids) else None,
            "output": " ".join(ids[item] for item in items),
            "items": [ids[item] for item in items],
            "scores": [round(score, 4) for score in scores[: len(items)]],
            "titles": [titles[item] for item in items] if titles else None,
            "unknown": list(batch.unknown[row]) or None,
            "fallback": "popularity" if batch.cold[row] else None,
        }
        return {key: value for key, value in record.items() if value is not None}

    def _scores(
        self, batch: Queries, sampled: bool = True, popular: bool = False
    ) -> Iterator[tuple[slice, Tensor]]:
        """Scores for a few histories at a time: of every item, or of the target and then its negatives."""
        items = None
        if sampled and batch.candidates is not None:
            items = torch.cat([batch.targets[:, None], batch.candidates], 1).clamp(
                0, len(self.popularity) - 1
            )
        fallback = self.popularity.expand(len(batch.last), -1) if items is None else self.popularity[items]
        size = max(1, SCORES // fallback.shape[1] // ROWS) * ROWS
        if not popular:
            chunks = in_chunks(self.history_vectors(batch), self.item_vectors(items), size)
        for start in range(0, len(fallback), size):
            rows = slice(start, start + size)
            if popular:
                yield rows, fallback[rows].clone()
                continue
            scores = next(chunks)
            if not scores.sum().isfinite():
                raise RunError("The model's scores are NaN or infinite, so items cannot be ranked.")
            self.add_prior(scores, batch, rows, None if items is None else items[rows])
            scores[batch.cold[rows]] = fallback[rows][batch.cold[rows]]
            yield rows, scores

    @torch.no_grad()
    def _rank(
        self, batch: Queries, chunks: Iterator[tuple[slice, Tensor]], with_loss: bool = True
    ) -> tuple[Tensor, Loss]:
        """Each target's rank, where ties count against it, and the cross-entropy of those that have one."""
        possible = batch.targets < len(self.popularity)
        history, item = batch.hidden
        possible[history[item == batch.targets[history]]] = False
        columns = (batch.targets * possible * (batch.candidates is None))[:, None]
        ranks, losses = torch.zeros(2, len(possible), device=possible.device)
        for rows, scores in chunks:
            if batch.candidates is None:
                _hide(scores, batch, rows)
            else:
                scores[:, 1:].masked_fill_(batch.candidates[rows] < 0, -torch.inf)
            own = scores.gather(1, columns[rows])
            if with_loss:
                losses[rows] = -scores.log_softmax(1).gather(1, columns[rows])[:, 0]
            ranks[rows] = scores.ge_(own).sum(1)
        scored = possible & ~batch.cold
        return ranks.where(possible, torch.inf), Loss(losses[scored].sum(), scored.sum())


def _log_shares(counts: Ids) -> Tensor:
    """Each item's share of the events. Equal shares are nudged apart, so that they rank by item id."""
    order, steps = np.argsort(-counts, kind="stable"), np.arange(len(counts), dtype=np.int32)
    shares = np.log((counts + 1) / (counts.sum() + len(counts) + 1)).astype(np.float32)
    bits = shares.view(np.int32)  # One more is the next float down.
    bits[order] = np.maximum.accumulate(bits[order] - steps) + steps
    return torch.from_numpy(shares)


def _hide(scores: Tensor, batch: Queries, rows: slice) -> Tensor:
    history, item = batch.hidden[:, (batch.hidden[0] >= rows.start) & (batch.hidden[0] < rows.stop)]
    scores[history - rows.start, item] = -torch.inf
    return scores


class Popularity(Recommender):
    """Recommends the items with the most training events, to everyone."""

    @override
    def training_loss(self, batch: Batch) -> Loss:
        return Loss(self.popularity.new_zeros(()), len(batch.last))

    @override
    def history_vectors(self, batch: Batch) -> Tensor:
        return self.popularity.new_ones(len(batch.last), 1, 1)

    @override
    def item_vectors(self, items: Tensor | None = None) -> Tensor:
        return self.popularity[... if items is None else items][..., None]

"""Examples as views into the log, and the batches that they make."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from trainkit.data.base import SplitName
from trainkit.nn.linear import ROWS
from trainkit.nn.loss import IGNORE
from trainkit.nn.packing import Packing
from trainkit.tasks.recommend.log import Ids, Log

type Purpose = SplitName | Literal["predict"]


class Example(NamedTuple):
    purpose: Purpose
    history: Ids  # all of the user's earlier items, though a model reads only the latest
    targets: Ids  # the item that follows each of the history's last few
    user: str | None = None
    unknown: Sequence[str] = ()  # ids in the input that the catalogue lacks


class Histories:
    """One example for each of `ends`: that event, and up to `span - 1` before it, are its targets."""

    def __init__(self, purpose: Purpose, log: Log, ends: Ids, max_length: int, span: int = 1) -> None:
        self.purpose, self.log, self.ends, self.span = purpose, log, ends, span
        self.starts = log.offsets[log.who[ends]]
        self.lengths = (ends - self.starts).clip(1, max_length)

    @classmethod
    def covering(cls, log: Log, max_length: int, span: int) -> Histories:
        """Training examples in which every event but a user's first is a target exactly once."""
        rows = np.arange(len(log.who))
        wanted = (rows > log.offsets[log.who]) & ((log.offsets[1:][log.who] - 1 - rows) % span == 0)
        return cls("train", log, rows[wanted], max_length, span)

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> Example:
        start, end, items = int(self.starts[index]), int(self.ends[index]), self.log.what
        first = min(end, max(start + 1, end + 1 - self.span))
        return Example(
            self.purpose, items[start:end], items[first : end + 1], self.log.users[self.log.who[end]]
        )


@dataclass
class Batch:
    purpose: Purpose
    packing: Packing
    items: Tensor  # (rows,) the latest items of each history, end to end
    following: Tensor  # (rows,) the item after each, or IGNORE where that is not a target
    last: Tensor  # (batch,) the row of each history's last item


@dataclass
class Queries(Batch):
    """Histories to rank items for."""

    cold: Tensor  # (batch,) true where no item of the history is known
    hidden: Tensor  # (2, pairs) a history and an item that may not be recommended to it, sorted by history
    candidates: Tensor | None  # (batch, n) sampled negatives, padded with -1
    users: list[str | None]
    unknown: list[Sequence[str]]

    @property
    def targets(self) -> Tensor:
        return self.following[self.last]


@dataclass
class DistinctItems(Batch):
    """For a model that computes each item's vector once. On a GPU, finding them would mean a wait."""

    distinct: Tensor  # (n,) every item that is read or is a last target, then filler
    places: Tensor  # (rows,) each of `items` in `distinct`
    rivals: Tensor  # (targets,) each different last target in `distinct`
    columns: Tensor  # (batch,) each history's last target in `rivals`


def with_distinct_items(batch: Batch) -> DistinctItems:
    targets, columns = batch.following[batch.last].unique(return_inverse=True)
    distinct, places = torch.cat([batch.items, targets]).unique(return_inverse=True)
    places, rivals = places.split([len(batch.items), len(targets)])
    return DistinctItems(
        **vars(batch), distinct=filled(distinct), places=places, rivals=rivals, columns=columns
    )


def filled(items: Tensor) -> Tensor:
    """Matrix products are quickest when they come in few shapes."""
    return F.pad(items, (0, -len(items) % ROWS))


def training_batch(examples: list[Example], max_length: int) -> Batch:
    histories = [example.history[-max_length:] for example in examples]
    lengths = np.array([len(history) for history in histories])
    packing, ends = Packing.of(lengths.tolist()), lengths.cumsum()
    following = np.full(len(packing.cells), IGNORE)
    for example, end in zip(examples, ends.tolist(), strict=True):
        following[end - len(example.targets) : end] = example.targets
    rest = torch.from_numpy(following), torch.from_numpy(ends - 1)
    return Batch(examples[0].purpose, packing, packing.join(histories), *rest)


def query_batch(
    examples: list[Example], max_length: int, bounds: Ids, mask_seen: bool, candidates: int | None
) -> Queries:
    """`bounds` holds each domain's first item, and then the size of the catalogue."""
    known = [example.history[example.history < bounds[-1]] for example in examples]
    hidden = [history if mask_seen else history[:0] for history in known]
    pairs = np.arange(len(hidden)).repeat([len(items) for items in hidden]), np.concatenate(hidden)
    # A model needs something to read. What it makes of this stand-in is not used.
    readable = [
        e._replace(history=h if len(h) else np.zeros(1, h.dtype))
        for e, h in zip(examples, known, strict=True)
    ]
    negatives = None
    if candidates and examples[0].purpose != "predict":
        rows = [_negatives(e, h, bounds, candidates) for e, h in zip(examples, hidden, strict=True)]
        negatives = torch.from_numpy(np.stack(rows))
    return Queries(
        **vars(training_batch(readable, max_length)),
        cold=torch.tensor([not len(history) for history in known]),
        hidden=torch.from_numpy(np.stack(pairs)),
        candidates=negatives,
        users=[example.user for example in examples],
        unknown=[example.unknown for example in examples],
    )


def _negatives(example: Example, hidden: Ids, bounds: Ids, count: int) -> Ids:
    """Distinct items of the target's domain. They depend on the example alone, so all runs face the same."""
    target = int(example.targets[0])
    domain = np.searchsorted(bounds[:-1], target, side="right")
    first, size = bounds[domain - 1], bounds[domain] - bounds[domain - 1]
    random = np.random.default_rng([target, len(example.history), int(example.history.sum())])
    drawn = first + random.choice(size, min(size, count + len(hidden) + 1), replace=False)
    drawn = drawn[(drawn != target) & ~np.isin(drawn, hidden)][:count]
    return np.append(drawn, np.full(count - len(drawn), -1))

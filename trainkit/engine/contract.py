"""Holding a task and its data to their contracts, with messages that say what to change."""

import copy
import math
from collections.abc import Mapping, MutableMapping
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from trainkit.data.base import Data, Examples, SplitName
from trainkit.errors import InputError
from trainkit.task import Loss, Record, Task, implements

RESERVED = ("step", "split", "epoch", "lr", "loss", "grad_norm", "skipped")


def check_classes(task: type[Task], data: type[Data]) -> None:
    if task.forward is Task.forward:
        raise InputError(
            f"{task.__name__} needs a method `forward(self, batch)` that returns a trainkit.Loss."
        )
    if task.score is not Task.score and task.predict is Task.predict:
        raise InputError(
            f"{task.__name__} has `score`, so it needs `predict(self, batch)` to make the records."
        )
    if data.split is Data.split:
        raise InputError(f"{data.__name__} needs a method `split(self, name)` that returns its examples.")


def check_initialised(built: Task | Data) -> None:
    if not hasattr(built, "clock" if isinstance(built, Task) else "learned"):
        raise InputError(f"{type(built).__name__}.__init__ must call super().__init__().")


def checked_split(data: Data, name: SplitName) -> Examples | None:
    examples = data.split(name)
    who = f"{type(data).__name__}.split({name!r})"
    if examples is None and name != "train":
        return None
    indexable = hasattr(examples, "__len__") and hasattr(examples, "__getitem__")
    if examples is None or not indexable or isinstance(examples, IterableDataset):
        raise InputError(
            f"{who} returned a {type(examples).__name__}. Return a list or a Dataset with __len__ and "
            "__getitem__, not a loader: trainkit makes the batches, so that a run can resume at any step."
        )
    if not len(examples):
        raise InputError(f"{who} has no examples.")
    return examples


def checked_loss(task: Task, batch: Any) -> Loss:
    loss = task(_own(batch))
    who = f"{type(task).__name__}.forward"
    if not isinstance(loss, Loss):
        raise InputError(f"{who} returned a {type(loss).__name__}. Return trainkit.Loss(summed_loss, count).")
    if not isinstance(loss.total, Tensor) or loss.total.dim() or not _is_number(loss.count):
        raise InputError(
            f"{who}: Loss.total must be a tensor of one number, the sum, and Loss.count a number."
        )
    for name, pair in loss.sums.items():
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(map(_is_number, pair))):
            raise InputError(f"{who}: Loss.sums[{name!r}] must be a pair of numbers, (sum, count).")
        if name in RESERVED:
            raise InputError(f"{who}: the loop logs {name!r} itself. Give that sum another name.")
    return loss


def checked_records(task: Task, batch: Any, count: int) -> list[Record]:
    who = f"{type(task).__name__}.predict"
    if not implements(task, "predict"):
        raise InputError(f"To predict, add {who}(self, batch), which returns a dict for each example.")
    records = task.predict(_own(batch))
    if (
        not isinstance(records, list)
        or len(records) != count
        or not all(isinstance(r, dict) for r in records)
    ):
        raise InputError(f"{who} must return a list with one dict for each of the batch's {count} examples.")
    if any("output" not in record for record in records):
        raise InputError(
            f"{who}: each record needs the key 'output', which is what `trainkit predict` prints."
        )
    return records


def checked_scores(task: Task, records: list[Record]) -> dict[str, float]:
    scores = task.score(records)
    if not isinstance(scores, Mapping) or not all(map(_is_number, scores.values())):
        raise InputError(f"{type(task).__name__}.score must return a dict of numbers.")
    return {name: value if isinstance(value, int) else float(value) for name, value in scores.items()}


def check_sums(task: Task, once: Any, twice: Any) -> None:
    """Given a batch and the same batch twice over, tell a mean from a sum: only a sum doubles."""
    with torch.enable_grad():
        single = checked_loss(task, once)
    double = checked_loss(task, twice)
    who = f"{type(task).__name__}.forward"
    if not single.total.requires_grad and any(p.requires_grad for p in task.parameters()):
        raise InputError(f"{who}: the loss does not depend on any trainable parameter. Is it detached?")
    if _unmoved(single.total.detach(), double.total):
        raise InputError(f"{who} returns a mean where a sum is due. Use reduction='sum'; the loop divides.")
    for name in single.sums.keys() & double.sums.keys():
        (first, few), (second, many) = single.sums[name], double.sums[name]
        if _unmoved(first, second) and not _unmoved(few, many):
            raise InputError(f"{who}: Loss.sums[{name!r}] holds a mean where a sum is due.")


def _own(batch: Any) -> Any:
    """A task may pop its labels from a batch that is then used again."""
    return copy.copy(batch) if isinstance(batch, MutableMapping) else batch


def _unmoved(first: Any, second: Any) -> bool:
    first, second = (torch.as_tensor(value).item() for value in (first, second))
    return 0 < abs(first) < math.inf and math.isclose(first, second, rel_tol=1e-3)


def _is_number(value: Any) -> bool:
    return value.numel() == 1 if isinstance(value, Tensor) else isinstance(value, Real)

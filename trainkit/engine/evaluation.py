"""Scoring and predicting: each example exactly once, whatever the batches, processes and memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trainkit.data.base import Data, Examples
from trainkit.data.plan import BatchPlan, gathered
from trainkit.engine.contract import checked_loss, checked_records, checked_scores
from trainkit.engine.device import Device, is_out_of_memory
from trainkit.engine.progress import Sums, add, finite, means, sums_of
from trainkit.engine.seeds import reseed
from trainkit.engine.world import World
from trainkit.runs.result import Metrics
from trainkit.task import Exhibit, Record, Task, implements

SAMPLES = 4


class Part:
    def __init__(self, examples: Examples, indices: NDArray[Any]) -> None:
        self.examples, self.indices = examples, indices
        lengths = getattr(examples, "lengths", None)
        self.lengths = None if lengths is None else np.asarray(lengths)[indices]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.examples[int(self.indices[index])]


class Subset(Part):
    """The same `count` examples of a split, or of each of its named sets, in every run.

    Examples with one prompt are taken together, since each is a reference for the others' answer.
    """

    def __init__(self, examples: Examples, count: int) -> None:
        sets = getattr(examples, "sets", None) or {"": np.arange(len(examples))}
        groups = getattr(examples, "prefix_groups", None)
        picked = {name: np.sort(_shuffled(rows, groups)[:count]) for name, rows in sets.items()}
        super().__init__(examples, np.sort(np.concatenate(list(picked.values()))))
        self.sets = {name: np.searchsorted(self.indices, rows) for name, rows in picked.items() if name}


def _shuffled(rows: NDArray[Any], groups: NDArray[Any] | None) -> NDArray[Any]:
    rows = np.random.default_rng(0).permutation(rows)
    return rows if groups is None else rows[gathered(groups[rows])]


@dataclass
class Evaluation:
    metrics: Metrics
    samples: list[Record]
    records: list[Record]
    """Those of all examples if the task scores them, or else the samples."""


@dataclass
class Evaluator:
    data: Data
    device: Device
    seed: int
    world: World = World()  # noqa: RUF009 (it is frozen)
    stop: Callable[[], object] = lambda: False
    together: bool = False
    """Whether every process takes every batch, as sharded layers need."""

    def evaluate(self, task: Task, examples: Examples) -> Evaluation | None:
        """None if a request to stop cut it short. Named `sets` of the examples get metrics of their own."""
        sums: Sums = {}
        records: list[Record] = []
        named: Metrics = {}
        sets = getattr(examples, "sets", None) or {}
        parts: dict[str, Examples] = {name: Part(examples, rows) for name, rows in sets.items()}
        for name, part in (parts or {"": examples}).items():
            if (done := self._measure(task, part)) is None:
                return None
            add(sums, done[0])
            records += done[1]
            if name:
                named |= {f"{name}/{key}": value for key, value in self._metrics(task, *done).items()}
        metrics = self._metrics(task, sums, records) | named
        if not records and implements(task, "predict"):
            records = self.predict(task, Subset(examples, SAMPLES))
        return Evaluation(metrics, [records[index] for index in Subset(records, SAMPLES).indices], records)

    def _metrics(self, task: Task, sums: Sums, records: list[Record]) -> Metrics:
        return means(sums) | (
            self.world.lead(lambda: finite(checked_scores(task, records))) if records else {}
        )

    def _measure(self, task: Task, examples: Examples) -> tuple[Sums, list[Record]] | None:
        scores = implements(task, "score")

        def work(batch: Any, count: int) -> tuple[Sums, list[Record]]:
            return sums_of(checked_loss(task, batch)), checked_records(task, batch, count) if scores else []

        done = list(self._each(examples, work, self.world))
        if self.world.any(self.stop()):
            return None
        if not self.together:
            done = [*parts for parts in self.world.gather(done)]
        sums: Sums = {}
        placed: dict[int, Record] = {}
        # In one order for any number of processes, so that even the rounding is the same.
        for indices, (part, records) in sorted(done, key=lambda pair: pair[0][0]):
            add(sums, part)
            placed.update(zip(indices, records, strict=False))
        return sums, [placed[index] for index in sorted(placed)]

    def predict(self, task: Task, examples: Examples) -> list[Record]:
        """Records in the order of the examples."""
        placed: dict[int, Record] = {}
        for indices, records in self._each(examples, lambda *batch: checked_records(task, *batch), None):
            placed.update(zip(indices, records, strict=True))
        return [placed[index] for index in range(len(examples))]

    def illustrate(self, task: Task, records: list[Record]) -> dict[str, Exhibit]:
        reseed(self.seed, "illustrate")
        with torch.no_grad(), self.device.autocast():
            return task.illustrate(records)

    def batch(self, examples: list[Any]) -> Any:
        return self.device.move(self.data.collate(examples))

    def _each[T](
        self, examples: Examples, work: Callable[[Any, int], T], world: World | None
    ) -> Iterator[tuple[list[int], T]]:
        """The work's result for this process's share of the batches, or without a world for all."""
        plan = BatchPlan.of(examples, self.data)
        batches = [indices.tolist() for indices in plan.in_order(self.data.joined_batches)]
        pending = batches[world.rank :: world.size] if world and not self.together else batches
        while pending:
            if world and (world.any(self.stop()) if self.together else self.stop()):
                return
            indices = pending.pop()  # Longest first: the memory that it takes serves all the rest.
            reseed(self.seed, "evaluation", indices[0])
            try:
                with torch.no_grad(), self.device.autocast():
                    result = work(self.batch([examples[index] for index in indices]), len(indices))
            except RuntimeError as error:
                if not is_out_of_memory(error) or len(indices) == 1:
                    raise
                pending += [indices[0::2], indices[1::2]]
            else:
                yield indices, result

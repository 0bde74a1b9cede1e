"""Scoring and predicting: each example exactly once, whatever the batches, processes and memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trainkit.data.base import Data, Examples
from trainkit.data.plan import BatchPlan
from trainkit.engine.contract import checked_loss, checked_records, checked_scores
from trainkit.engine.device import Device, is_out_of_memory
from trainkit.engine.gradients import sums_of
from trainkit.engine.progress import Sums, add, finite, means
from trainkit.engine.seeds import reseed
from trainkit.engine.world import World
from trainkit.runs.result import Metrics
from trainkit.task import Record, Task, implements

SAMPLES = 4


class Subset:
    """The same `count` examples of a split in every run."""

    def __init__(self, examples: Examples, count: int) -> None:
        self.examples = examples
        self.indices = np.sort(np.random.default_rng(0).permutation(len(examples))[:count])
        lengths = getattr(examples, "lengths", None)
        self.lengths = None if lengths is None else np.asarray(lengths)[self.indices]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.examples[int(self.indices[index])]


@dataclass
class Evaluation:
    metrics: Metrics
    samples: list[Record]


@dataclass
class Evaluator:
    data: Data
    device: Device
    seed: int
    world: World = World()  # noqa: RUF009 (it is frozen)
    stop: Callable[[], object] = lambda: False

    def evaluate(self, task: Task, examples: Examples) -> Evaluation | None:
        """None if a request to stop cut it short."""
        scores = implements(task, "score")

        def work(batch: Any, count: int) -> tuple[Sums, list[Record]]:
            return sums_of(checked_loss(task, batch)), checked_records(task, batch, count) if scores else []

        done = self.world.gather((list(self._each(examples, work, self.world)), bool(self.stop())))
        if any(stopped for _, stopped in done):
            return None
        sums: Sums = {}
        placed: dict[int, Record] = {}
        # In one order for any number of processes, so that even the rounding is the same.
        for indices, (part, records) in sorted(
            (p for parts, _ in done for p in parts), key=lambda p: p[0][0]
        ):
            add(sums, part)
            placed.update(zip(indices, records, strict=False))
        records = [placed[index] for index in sorted(placed)]
        metrics = means(sums)
        if scores:
            metrics |= self.world.lead(lambda: finite(checked_scores(task, records)))
            return Evaluation(metrics, [records[index] for index in Subset(records, SAMPLES).indices])
        return Evaluation(
            metrics, self.predict(task, Subset(examples, SAMPLES)) if implements(task, "predict") else []
        )

    def predict(self, task: Task, examples: Examples) -> list[Record]:
        """Records in the order of the examples."""
        placed: dict[int, Record] = {}
        for indices, records in self._each(examples, lambda *batch: checked_records(task, *batch), None):
            placed.update(zip(indices, records, strict=True))
        return [placed[index] for index in range(len(examples))]

    def batch(self, examples: list[Any]) -> Any:
        return self.device.move(self.data.collate(examples))

    def _each[T](
        self, examples: Examples, work: Callable[[Any, int], T], world: World | None
    ) -> Iterator[tuple[list[int], T]]:
        """The work's result for this process's share of the batches, or without a world for all."""
        plan = BatchPlan.of(examples, self.data)
        batches = [indices.tolist() for indices in plan.in_order(self.data.joined_batches)]
        pending = batches[world.rank :: world.size] if world else batches
        while pending and not (world and self.stop()):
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

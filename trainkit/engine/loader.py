"""This process's slices of each batch. A loader has no state: any batch can be asked for by number."""

import atexit
import itertools
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, override

from torch.utils.data import DataLoader, Dataset

from trainkit.data.base import Data, Examples
from trainkit.data.plan import BatchPlan
from trainkit.engine.device import Device
from trainkit.engine.seeds import reseed
from trainkit.engine.signals import SIGNALS
from trainkit.engine.world import World


@dataclass
class Slice:
    batch: Any
    place: int
    """Its number among the slices of all processes."""
    real: bool
    """False for a stand-in, which keeps a process in step when a batch has too few examples to go round."""


class Loader:
    def __init__(
        self, data: Data, examples: Examples, seed: int, world: World, workers: int, device: Device
    ) -> None:
        self.data, self.examples, self.seed, self.world = data, examples, seed, world
        self.workers, self.device = workers, device
        self.plan = BatchPlan.of(examples, data, seed)
        self.round_up: Callable[[Any], Any] = lambda batch: batch
        self._ahead: Iterator[list[Slice]] = iter(())
        self._next: tuple[int, int] | None = None
        self._ready: dict[tuple[int, int], list[Slice]] = {}

    def collate(self, indices: list[int]) -> Any:
        return self.data.collate([self.examples[index] for index in indices])

    def slices(self, number: int, count: int) -> Iterator[Slice]:
        """Up to `count` slices of a batch, on the device."""
        ready, self._ready = self._ready.get((number, count)), {}
        yield from ready or (
            Slice(self.device.move(part.batch), part.place, part.real) for part in self._read(number, count)
        )

    def look_ahead(self, number: int, count: int) -> None:
        """Get a batch ready while a GPU is busy. Not an epoch's first, which a task's hook may change."""
        if self.device.place.type == "cuda" and count == 1 and number % len(self.plan):
            self._ready = {(number, count): list(self.slices(number, count))}

    def _read(self, number: int, count: int) -> Iterator[Slice]:
        if not self.workers:
            yield from self._load(number, self._cut(number, count))
            return
        if self._next != (number, count):
            self.close()
            self._ahead = self._prefetch(number, count)
            atexit.register(self.close)
        self._next = (number + 1, count)
        yield from next(self._ahead)

    def count(self, number: int, wanted: int) -> int:
        """The same in every process, and no more than there are examples for."""
        return min(wanted, -(-len(self.plan[number]) // self.world.size))

    def close(self) -> None:
        # Workers ignore signals, so Python's own attempt to end them on exit would wait for ever.
        if self._next:
            self._ahead._shutdown_workers()  # type: ignore[attr-defined]
        atexit.unregister(self.close)
        self._ahead, self._next = iter(()), None

    def _cut(self, number: int, wanted: int) -> list[tuple[int, list[int], bool]]:
        indices = self.plan[number].tolist()
        total = self.count(number, wanted) * self.world.size
        places = range(self.world.rank, total, self.world.size)
        return [(place, indices[place::total] or indices[:1], place < len(indices)) for place in places]

    def _load(self, number: int, parts: list[tuple[int, list[int], bool]]) -> Iterator[Slice]:
        for place, indices, real in parts:
            reseed(self.seed, "data", number, place)
            yield Slice(self.round_up(self.collate(indices)), place, real)

    def _prefetch(self, first: int, count: int) -> Iterator[list[Slice]]:
        orders = ((number, self._cut(number, count)) for number in itertools.count(first))
        workers: DataLoader[Any] = DataLoader(
            _Orders(self),
            batch_size=None,
            sampler=orders,
            collate_fn=list,
            num_workers=self.workers,
            worker_init_fn=_ignore_signals,
            multiprocessing_context="fork" if sys.platform == "linux" else None,  # which shares the data
        )
        return iter(workers)


class _Orders(Dataset[Iterator[Slice]]):
    def __init__(self, loader: Loader) -> None:
        self.loader = loader

    @override
    def __getitem__(self, order: Any) -> Iterator[Slice]:
        return self.loader._load(*order)


def _ignore_signals(worker: int) -> None:
    """Schedulers signal every process of a job, and the last step still needs its batch."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)

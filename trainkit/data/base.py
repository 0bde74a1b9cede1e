"""The contract between the loop and a data set."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, override

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt
from torch.utils.data import default_collate

from trainkit.data.tables import Cell, is_table, read_as_written, read_rows
from trainkit.data.text import read_lines
from trainkit.errors import InputError

type SplitName = Literal["train", "valid", "test"]

SPLITS: tuple[SplitName, ...] = ("train", "valid", "test")


class Examples(Protocol):
    """Anything indexable: a list, or an ordinary torch `Dataset`.

    If it has `lengths`, an array with one length (or a pair of lengths) for each example, batches hold
    examples of near-equal length and may be sized by `batch_tokens`. If it has `prefix_groups`, a number
    for each example, those with one number tend to train in one batch, where they can share work.
    """

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class LazyExamples(Sequence[Any]):
    """`make(item)` for each item, called when it is asked for: it costs no memory, and may involve chance."""

    def __init__(
        self,
        make: Callable[[Any], Any],
        items: Sequence[Any] | NDArray[Any],
        lengths: NDArray[Any] | None = None,
        prefix_groups: NDArray[Any] | None = None,
    ) -> None:
        self.make, self.items, self.prefix_groups = make, items, prefix_groups
        if lengths is not None:
            self.lengths = lengths

    @override
    def __len__(self) -> int:
        return len(self.items)

    @override
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self.make(item) for item in self.items[index]]
        item = self.items[index]
        return self.make(item.item() if isinstance(item, np.generic) else item)


class Data:
    """A data set. Only `split` is required. The keys under `data` are the constructor's arguments.

    The constructor only notes its settings. A new run then calls `fit` (or `inherit`) and `save`;
    whatever opens the run later calls `load`, and may no longer have the training files.
    """

    fixed: ClassVar[tuple[str, ...]] = ()
    """Keys that `fit` consumed, so that changing one later could have no effect. A change is refused."""

    joined_batches: ClassVar[int] = 1
    """How many small batches evaluation may take at once, since it keeps nothing for a backward pass."""

    pads: ClassVar[bool] = True
    """Whether a batch is padded to its longest example. If not, training batches mix lengths at random,
    unless `batch_tokens` could bind."""

    vast: ClassVar[bool] = False
    """Whether there may be too many examples to hold a number for each. They then have no `lengths`."""

    def __init__(self, batch_size: PositiveInt | None = 32, batch_tokens: PositiveInt | None = None) -> None:
        self.batch_size = batch_size
        self.batch_tokens = batch_tokens
        self.learned: dict[str, Any] = {}
        """Plain values that `fit` found, such as label names. They are saved with the model."""

    def split(self, name: SplitName) -> Examples | None:
        """The examples of a split, or None if there is no such split."""
        raise NotImplementedError

    def collate(self, examples: list[Any]) -> Any:
        """Make a batch. Tensors in it, at any depth, are moved to the device."""
        return default_collate(examples)

    def check_new_run(self) -> None:
        """Refuse settings that a new run must not start with. Called before `fit` or `inherit`."""

    def fit(self) -> None:
        """Learn from the training split what the model depends on, such as a vocabulary."""

    def inherit(self, assets: Path) -> None:
        """Replaces `fit` when `init_from` names a run on data of a related class, whose ids must hold."""
        self.load(assets)

    def save(self, assets: Path) -> None:
        (assets / "data.json").write_text(json.dumps(self.learned))

    def load(self, assets: Path) -> None:
        self.learned = json.loads((assets / "data.json").read_bytes())

    def suitable_steps(self, epoch: int) -> int:
        """The length of a run that sets none, given the steps in an epoch. Less data needs more passes."""
        return max(epoch, 10 * round(25 * epoch**0.25))

    def files(self) -> list[Path]:
        """Files that must not change during a run, beyond those that the configuration names outright."""
        return []

    def overlap(self) -> dict[str, int]:
        """For `valid` and `test`, how many of the split's examples are also in training."""
        return {}

    def report(self) -> dict[str, str]:
        """Facts for `trainkit check` to show, such as the overlap between splits."""
        return {}

    def read_inputs(self, path: Path) -> Iterator[Any]:
        """The inputs in a file given to `predict`: a table's rows as dicts, or else plain lines."""
        return read_rows(path, blanks=True) if is_table(path) else read_lines(path)

    def input_rows(self, path: Path) -> Iterator[dict[str, Cell]] | None:
        """The row that each of those inputs is made from, with all its columns. None if there is no table."""
        return read_as_written(path, [], "utf-8") if is_table(path) else None

    def encode(self, inputs: list[Any]) -> Examples:
        """One example for each input to `predict`. Standard input arrives as plain lines."""
        raise InputError(
            f"To predict, {type(self).__name__} needs a method `encode(self, inputs)` "
            "that returns one example for each input."
        )

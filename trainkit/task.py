"""The contract between the loop and a model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, override

from numpy.typing import NDArray
from torch import Tensor, nn
lazy from matplotlib.figure import Figure

type Number = Tensor | float

type Record = dict[str, Any]
"""What a task says about one example, in plain values.

`output` is the line that `predict` prints; `input` and `target`, if present, are shown beside it in
samples. Keys that start with `_` are never written out: they are for `Task.score`, but for two that
TensorBoard shows. `_image` gives (height, width, 3) values from 0 to 1, and `_audio` gives a waveform and
its rate. Both are functions without arguments, called only for the few samples: use `functools.partial`.
"""

type Exhibit = Figure | Tensor | NDArray[Any] | list[dict[str, Any]]
"""A matplotlib figure, an image of (height, width, 3) values from 0 to 1, or a table as a list of rows."""


@dataclass
class Loss:
    """Sums, never means: the loop divides, so batch size and slicing cannot change a result."""

    total: Tensor
    """The loss summed over the batch."""
    count: Number
    """How many things (tokens, frames, examples) that sum is over."""
    sums: Mapping[str, tuple[Number, Number]] = field(default_factory=dict)
    """Other metrics, as `name: (sum, count)`. One named `nll` is reported as `perplexity`."""


@dataclass
class Clock:
    """Where the run stands. The loop keeps it current and tasks only read it."""

    step: int = 0
    """Finished updates."""
    total_steps: int = 0
    epoch: int = 0
    seed: int = 0
    """The same in every slice and process of a step: draw what a whole batch shares from it."""
    training: bool = False
    """True throughout a run's loop, validations included, when a task may decode more cheaply."""


class Task(nn.Module):
    """A model with its loss. Only `forward` is required.

    The keys under `model` are the constructor's arguments. Two more are passed if it names them:
    `data`, the prepared `Data`, and `assets`, the folder that `save` wrote (None in a new run).
    All that changes in training must be a parameter or a buffer, so that checkpoints hold it.
    """

    fixed: ClassVar[tuple[str, ...]] = ()
    """Keys that trained weights depend on without their shapes showing it. Changing one is refused."""

    bf16_on_cpu: ClassVar[Literal["never", "training", "always"]] = "never"
    """When `trainer.precision=auto` is bf16 on a processor with instructions for it, as it is on a GPU.
    With `training`, the finished model answers in fp32, and so alike on every processor."""

    validation_cost: ClassVar[float] = 0.4
    """The time that validating an example takes, as a share of training on one. It spaces validations."""

    capturable = False
    """Whether a GPU may record `forward` and replay it on other batches of the same shapes. It must then
    depend on nothing but tensors, and never read one in Python: no `clock`, `.item()` or `x[mask]`."""

    def __init__(self) -> None:
        super().__init__()
        self.clock = Clock()

    @override
    def forward(self, batch: Any) -> Loss:
        raise NotImplementedError

    def predict(self, batch: Any) -> list[Record]:
        """One record for each example of the batch, in order."""
        raise NotImplementedError

    def score(self, records: list[Record]) -> dict[str, float]:
        """Metrics from the records of a whole split."""
        raise NotImplementedError

    def illustrate(self, records: list[Record]) -> dict[str, Exhibit]:
        """Pictures and tables by name, from the records of a split (without `score`, from a few of them).

        Called at each validation, and for the kept model on both splits, when `clock.training` is false.
        """
        raise NotImplementedError

    def calibrate(self, records: list[Record]) -> None:
        """Called once on the kept model with its validation records, to set buffers such as thresholds."""

    def converse(self, turns: Iterator[str]) -> Iterator[Iterator[str]]:
        """For `predict` on a terminal: answer each typed line, in pieces as they are written."""
        raise NotImplementedError

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Groups in torch's form, where `lr_scale` multiplies the rate. They need not cover all."""
        return []

    def round_up(self, batch: Any) -> Any:
        """A training batch with filler that gives it one of few shapes, so that few recordings serve."""
        return batch

    def initialise(self) -> None:
        """Called in each process that starts at step 0, before `init_from`: load pretrained weights here.

        The task is on its device by then, unless FSDP is to shard it.
        """

    def adapt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The weights of `init_from` as this model can take them, such as an embedding with added rows."""
        return weights

    def before_epoch(self) -> None:
        """Called before an epoch's first update, and not again when a run resumes within it."""

    def after_update(self) -> None:
        """Called after each optimizer update."""

    def save(self, assets: Path) -> None:
        """Write what the constructor needs, beyond configuration and data, to rebuild this model."""

    def redact(self, assets: Path) -> None:
        """Take users' records and training text out of an export's assets, unless it is `--with-data`.

        Raise `InputError`, naming that flag, if the model cannot work without them.
        """

    def export(self, folder: Path) -> None:
        """Add files for other libraries to a finished export."""


def implements(task: Task, method: str) -> bool:
    return getattr(type(task), method) is not getattr(Task, method)

"""The device and precision of a run, and moving batches there."""

import copy
import os
import re
import warnings
from collections.abc import Callable, MutableMapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, override

import torch
from torch import Tensor

from trainkit import processor
from trainkit.engine.launch import cores
from trainkit.errors import InputError, plural
from trainkit.settings import Trainer
from trainkit.task import Task

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Device:
    place: torch.device
    precision: str

    @classmethod
    def choose(cls, trainer: Trainer, local_rank: int = 0, task: type[Task] = Task) -> Device:
        """Pick the device, and set this process up for it."""
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        place = torch.device(
            next(filter(present.get, present)) if trainer.device == "auto" else trainer.device
        )
        if not present[place.type]:
            raise InputError(f"trainer.device={trainer.device}, but torch finds no such device here.")
        if place.type == "cuda":
            place = _take_gpu(place.index, local_rank)
            torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for every shape of batch.
            torch.backends.cuda.matmul.fp32_precision = "tf32"
        if trainer.threads or torch.get_num_threads() > cores():
            torch.set_num_threads(trainer.threads or cores())
        if place.type == "cuda":
            gains = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            gains = place.type == "cpu" and processor.HAS_BF16 and task.bf16_on_cpu != "never"
        default = "bf16" if gains else "fp32"
        return cls(place, default if trainer.precision == "auto" else trainer.precision)

    def after_training(self, trainer: Trainer, task: type[Task]) -> Device:
        """The same device, in the precision that a finished model answers in."""
        if self.place.type == "cpu" and trainer.precision == "auto" and task.bf16_on_cpu == "training":
            return Device(self.place, "fp32")
        return self

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @override
    def __str__(self) -> str:
        threads = torch.get_num_threads()
        name = torch.cuda.get_device_name(self.place) if self.place.type == "cuda" else self.place.type
        detail = f", {plural(threads, 'thread')}" if self.place.type == "cpu" else ""
        return f"{name}{detail}, {self.precision}"

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.place.type, self.dtype)

    def move(self, batch: Any) -> Any:
        """From pinned memory, a GPU copies in its own time, and nothing waits."""
        if self.place.type == "cuda":
            return map_tensors(batch, lambda x: x.pin_memory().to(self.place, non_blocking=True))
        return batch if self.place.type == "cpu" else map_tensors(batch, lambda x: x.to(self.place))

    def fetch[T](self, results: T) -> T:
        """Make these tensors quick to read, with one wait for a GPU where each would have its own."""
        if self.place.type == "cuda":
            results = map_tensors(results, lambda x: x.detach().to("cpu", non_blocking=True))
            torch.cuda.current_stream().synchronize()
        return results


def _take_gpu(first: int | None, local_rank: int) -> torch.device:
    """A machine's processes take a GPU each, counting up from the one named."""
    first, count = first or 0, torch.cuda.device_count()
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", local_rank + 1))
    if first + processes > count:  # Every process finds this, so the first, which speaks for all, does too.
        need = (
            f"{processes} processes need a GPU each from cuda:{first} on"
            if processes > 1
            else f"cuda:{first} is needed"
        )
        raise InputError(f"{need}, but torch finds {plural(count, 'GPU')} here.")
    place = torch.device("cuda", first + local_rank)
    _check_age(place)
    torch.cuda.set_device(place)
    return place


def _check_age(place: torch.device) -> None:
    """On a card older than any that torch was built for, the first kernel would fail obscurely."""
    built = [int(match[1]) for name in torch.cuda.get_arch_list() if (match := re.match(r"sm_(\d+)", name))]
    with warnings.catch_warnings(action="ignore"):  # torch's own page about this
        major, minor = torch.cuda.get_device_capability(place)
    if built and 10 * major + minor < min(built):
        raise InputError(
            f"The {torch.cuda.get_device_name(place)} has compute capability {major}.{minor}, and this "
            f"build of torch needs {min(built) / 10}. Install one for an older CUDA, "
            "or set trainer.device=cpu."
        )


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(value, found.append)
    return found


def map_tensors(value: Any, function: Callable[[Tensor], Any]) -> Any:
    """A copy of any nesting of containers and dataclasses, with `function` applied to its tensors."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        items = [map_tensors(item, function) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, MutableMapping):
        twin = copy.copy(value)
        for key, item in value.items():
            twin[key] = map_tensors(item, function)
        return twin
    if is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in fields(value):
            object.__setattr__(record, field.name, map_tensors(getattr(value, field.name), function))
        return record
    return value


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has an exception class for it."""
    signs = ("can't allocate memory", "out of memory")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)

"""A task as several processes train it: whole in each (DDP), or sharded among them (FSDP)."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, override

import torch
from torch import Tensor, nn

from trainkit.engine.device import Device
from trainkit.engine.world import World, blocks
from trainkit.task import Loss, Task


class _Call(nn.Module):
    """The wrappers would take a batch apart, and miss the tensors in a `Loss`. A function hides both."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    @override
    def forward[T](self, work: Callable[[], T]) -> T:
        return work()


class Parallel:
    def __init__(self, task: Task, strategy: str, device: Device, world: World) -> None:
        self.task, self.device = task, device
        self.module: Any = _Call(task)
        shared = world.size > 1 and any(parameter.requires_grad for parameter in task.parameters())
        self.sharded, self.replicated = shared and strategy == "fsdp", shared and strategy == "ddp"
        if self.sharded:
            world.shard(self.module, device.place, device.dtype)
        task.to(device.place)
        if self.replicated:
            self.module = world.replicate(self.module)

    @contextmanager
    def forward(self, batch: Any, last: bool) -> Iterator[tuple[Tensor, Loss]]:
        """The total to go backward from, and its loss. DDP exchanges gradients after the last slice only."""
        losses: list[Loss] = []

        def work() -> Tensor:
            losses.append(self.task(batch))
            return losses[0].total

        with self.module.no_sync() if self.replicated and not last else nullcontext():
            with self.device.autocast():
                total = self.module(work)
            yield total, losses[0]

    @torch.no_grad()
    def infer[T](self, work: Callable[[], T]) -> T:
        """Call any of the task's methods. If it is sharded, all processes must make the same calls."""
        if not self.sharded:
            return work()
        with _gathering_on_use(self.task):
            result = self.module(work)
        self.module.reshard()
        return result


@contextmanager
def _gathering_on_use(task: Task) -> Iterator[None]:
    """FSDP gathers a layer for its `forward` alone, and decoding enters layers by other methods too."""
    held: list[Any] = []

    def release() -> None:
        while held:
            held.pop().reshard()

    def gather(block: Any) -> None:
        if held != [block]:
            release()
            held.append(block)
        block.unshard()

    with ExitStack() as stack:
        stack.callback(release)
        for block in blocks(task):
            for part in list(block.modules())[1:]:
                stack.enter_context(
                    part.register_forward_pre_hook(lambda *_, block=block: gather(block), prepend=True)
                )
        yield

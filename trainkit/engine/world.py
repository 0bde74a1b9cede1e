"""The processes that train one run together. This is the only module that touches `torch.distributed`."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
lazy from torch.distributed.device_mesh import init_device_mesh
lazy from torch.distributed.fsdp import fully_shard
lazy from torch.distributed.tensor import distribute_tensor

from trainkit.engine.launch import was_launched
from trainkit.errors import InputError, RunError

PATIENCE = timedelta(hours=6)  # The others wait while one prepares the data. A death is noticed at once.


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @classmethod
    @contextmanager
    def join(cls) -> Iterator[World]:
        if not was_launched() or os.environ["WORLD_SIZE"] == "1":
            yield cls()
            return
        store, rank, size = next(dist.rendezvous("env://", timeout=timedelta(minutes=10)))
        # torchrun's store outlives a restart, and still holds the addresses of the dead.
        store = dist.PrefixStore(f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=PATIENCE)
        try:
            yield cls(rank, size, int(os.environ.get("LOCAL_RANK", rank)))
        except RuntimeError as error:
            if isinstance(error, dist.DistError) or "by peer" in str(error):
                raise RunError(f"Process {rank} has lost touch with another, and stops.") from None
            raise
        dist.destroy_process_group()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather[T](self, value: T) -> list[T]:
        """Every process's value, in rank order."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def any(self, *flags: object) -> list[bool]:
        """Each flag, raised if any process raised it: clocks and signals differ, decisions must not."""
        return [any(column) for column in zip(*self.gather(flags), strict=True)]

    def lead[T](self, work: Callable[[], T]) -> T:
        """Do something in the first process alone, and give every process its result or its refusal."""
        if self.size == 1:
            return work()
        try:
            outcome: Any = work() if self.leads else None
        except (InputError, RunError) as error:
            outcome = error
        if isinstance(outcome := self.gather(outcome)[0], InputError | RunError):
            raise outcome
        return outcome

    def share_buffers(self, module: nn.Module) -> None:
        """Running statistics drift apart between processes; the first one's are those that are saved."""
        for buffer in module.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)

    def replicate(self, module: nn.Module) -> nn.Module:
        # Looking for unused parameters also keeps DDP from regrouping gradients after its first step,
        # which would make a resumed run add them up in another order. It scolds if it finds none.
        module.unused = nn.Parameter(next(module.parameters()).new_zeros(1))
        return nn.parallel.DistributedDataParallel(
            module, find_unused_parameters=True, forward_sync_buffers=False
        )

    def shard(self, module: nn.Module, device: torch.device) -> nn.Module:
        mesh = init_device_mesh(device.type, (self.size,))
        for block in blocks(module):
            fully_shard(block, mesh=mesh)
        fully_shard(module, mesh=mesh)
        return module


def blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost layer lists."""
    for child in module.children():
        if isinstance(module, nn.ModuleList) and any(True for _ in child.children()):
            yield child
        else:
            yield from blocks(child)


def without_sync(module: nn.Module) -> AbstractContextManager[Any]:
    """Keep gradients local, for all slices but the last. FSDP reduces each slice, to keep them sharded."""
    return module.no_sync() if isinstance(module, nn.parallel.DistributedDataParallel) else nullcontext()


def whole(tensor: Any) -> Tensor:
    """A sharded tensor put together, which all processes must ask for; any other as it is."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def placed_like(tensor: Tensor, model: Any) -> Tensor:
    """This process's shard of `tensor` if `model` is sharded, or else all of it."""
    if not hasattr(model, "device_mesh"):
        return tensor
    return distribute_tensor(tensor, model.device_mesh, model.placements, src_data_rank=None)

"""The processes that train one run together. This is the only module that touches `torch.distributed`."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import uuid4

import torch
import torch.distributed as dist
from torch import Tensor, nn
lazy from torch.distributed.device_mesh import init_device_mesh
lazy from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
lazy from torch.distributed.tensor import distribute_tensor

from trainkit.engine.launch import was_launched
from trainkit.errors import InputError, RunError

JOINING = timedelta(minutes=10)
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
        store, rank, size = next(dist.rendezvous("env://", timeout=JOINING))
        store = dist.PrefixStore(_fresh_prefix(store, rank, size), store)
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

    def total(self, rows: Sequence[Sequence[float]]) -> list[list[float]]:
        """The sum of a small table over all processes. It stays on the host, so no GPU is waited for."""
        table = torch.tensor(rows, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(table)
        return table.tolist()

    def any(self, flag: object) -> bool:
        """Clocks and signals differ between processes, and decisions must not."""
        return self.total([[bool(flag)]])[0][0] > 0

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
        if self.size > 1:
            buffers = list(module.buffers())
            for buffer, shape in zip(buffers, self.lead(lambda: [b.shape for b in buffers]), strict=True):
                dist.broadcast(buffer.resize_(shape) if buffer.shape != shape else buffer, 0)

    def replicate(self, module: nn.Module) -> nn.Module:
        # Looking for unused parameters also keeps DDP from regrouping gradients after its first step,
        # which would make a resumed run add them up in another order. It scolds if it finds none.
        module.unused = nn.Parameter(next(module.parameters()).new_zeros(1))
        return nn.parallel.DistributedDataParallel(
            module, find_unused_parameters=True, forward_sync_buffers=False
        )

    def shard(self, module: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        """Each layer goes to the device only to be cut up there. It is gathered in `dtype` while in use."""
        mesh = init_device_mesh(device.type, (self.size,))
        policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        for block in blocks(module):
            fully_shard(block, mesh=mesh, mp_policy=policy)
        fully_shard(module, mesh=mesh)  # Embeddings, heads and the loss stay in full precision.
        for part in module.modules():
            if isinstance(part, nn.RNNBase):  # It keeps its own list of its weights, which FSDP replaces.
                part.register_forward_pre_hook(lambda rnn, _: rnn._init_flat_weights())
            if isinstance(part, nn.LayerNorm) and device.type == "cpu":  # where autocast leaves norms alone
                part.register_forward_pre_hook(_in_own_precision)


def _in_own_precision(norm: Any, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0] if norm.weight is None else inputs[0].to(norm.weight.dtype)


def _fresh_prefix(store: dist.Store, rank: int, size: int) -> str:
    """A name that only this attempt's processes share.

    torchrun's store outlives a restart and still holds the addresses of the dead, and its agents do not
    count restarts alike. So each process asks under a name of its own, and the first answers them all.
    """
    name = uuid4().hex
    if rank:
        store.set(f"asks/{rank}", name)
        prefix = store.get(f"answers/{name}").decode()
        store.add(f"{prefix}/joined", 1)
        return prefix
    deadline = time.monotonic() + JOINING.total_seconds()
    while store.add(f"{name}/joined", 0) < size - 1:
        if time.monotonic() > deadline:
            raise RunError(f"Not all of the {size} processes have started.")
        for other in range(1, size):
            store.set(f"answers/{store.get(f'asks/{other}').decode()}", name)
        time.sleep(0.02)
    return name


def blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost layer lists."""
    for child in module.children():
        if isinstance(module, nn.ModuleList) and any(True for _ in child.children()):
            yield child
        else:
            yield from blocks(child)


def whole(tensor: Any) -> Tensor:
    """A sharded tensor put together, which all processes must ask for; any other as it is."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def placed_like(tensor: Tensor, model: Any) -> Tensor:
    """This process's shard of `tensor` if `model` is sharded, or else all of it."""
    if not hasattr(model, "device_mesh"):
        return tensor
    return distribute_tensor(tensor, model.device_mesh, model.placements, src_data_rank=None)

"""CUDA graphs. A GPU runs a small model's kernels faster than Python can ask for them, so the forward and
backward pass is recorded once for each shape of batch, and then replayed by a single call."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from trainkit.engine.device import Device, map_tensors
from trainkit.task import Loss, Task

LIMIT = 1000  # recordings, each of which takes a few megabytes
ROOM = 0.25  # Recordings need memory of their own, and a model that fills more than this keeps a GPU busy.


@dataclass
class Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Loss
    used: list[int]
    """The parameters that get a gradient."""


class Graphs:
    def __init__(self, task: Task, parameters: list[Any], device: Device) -> None:
        self.task, self.parameters, self.device = task, parameters, device
        self.recordings: dict[Any, Recording] = {}
        self.seen: Counter[Any] = Counter()
        self.weight = torch.zeros((), device=device.place)
        self.grads: dict[int, Tensor] = {}
        # One pool serves all recordings, because each one's results are read before the next runs.
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.room = ROOM * torch.cuda.get_device_properties(device.place).total_memory

    def replay(self, batch: Any, weight: float) -> Loss | None:
        """Set the gradients of `weight` times the loss, or return None if this shape is not worth it yet."""
        inputs = _tensors(batch)
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.recordings:
            self.seen[shapes] += len(self.recordings) < LIMIT
            if self.seen[shapes] < 2 or torch.cuda.max_memory_allocated() > self.room:
                return None
            self.recordings[shapes] = self._record(map_tensors(batch, Tensor.clone))
        recording = self.recordings[shapes]
        torch._foreach_copy_(recording.inputs, inputs)
        self.weight.fill_(weight)
        recording.graph.replay()
        for index in recording.used:
            self.parameters[index].grad = self.grads[index]
        return recording.loss

    def _record(self, batch: Any) -> Recording:
        self.grads = self.grads or dict(enumerate(map(torch.empty_like, self.parameters)))
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # `torch.cuda.graph` would also empty the allocator's cache, for every shape.
        with torch.cuda.stream(self.stream):
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                with self.device.autocast():
                    loss = self.task(batch)
                weight = self.weight.to(loss.total.dtype)
                grads = torch.autograd.grad(loss.total, self.parameters, weight, allow_unused=True)
                used = [index for index, grad in enumerate(grads) if grad is not None]
                torch._foreach_copy_([self.grads[i] for i in used], [grads[i].contiguous() for i in used])
            finally:
                graph.capture_end()
        torch.cuda.synchronize()
        return Recording(graph, _tensors(batch), map_tensors(loss, Tensor.detach), used)


def _tensors(batch: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(batch, found.append)
    return found

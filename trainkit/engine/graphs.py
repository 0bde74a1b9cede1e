"""CUDA graphs. A GPU runs a small model's kernels faster than Python can ask for them.

So the forward and backward pass is recorded once for each shape of batch, the optimizer's step once for all,
and each is replayed by a single call. The host looks at the gradient's norm between the two. Every recording
is held to the plain path before it is trusted, and the first that fails switches replaying off.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from trainkit.engine.agreement import TOLERANCE, distance, reason
from trainkit.engine.device import Device, map_tensors, tensors_in
from trainkit.task import Loss, Task

log = logging.getLogger(__name__)

LIMIT = 1000  # shapes, each of which takes a few megabytes
ROOM = 0.25  # Recordings need memory of their own, and a model that fills more than this keeps a GPU busy.


@contextmanager
def _recording(stream: torch.cuda.Stream, pool: Any = None) -> Iterator[torch.cuda.CUDAGraph]:
    """As `torch.cuda.graph`, which would also empty the allocator's cache for every shape."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), warnings.catch_warnings(action="ignore"):
        graph.capture_begin(pool, capture_error_mode="thread_local")
        torch.cuda.set_sync_debug_mode("error")  # torch's own refusal, unlike CUDA's, leaves all in order.
        try:
            yield graph
        finally:
            torch.cuda.set_sync_debug_mode("default")
            graph.capture_end()
    torch.cuda.synchronize()


@contextmanager
def _generator_spared() -> Iterator[None]:
    """A recording that CUDA aborts leaves the random generator recording, and useless to the plain path."""
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    spare = generator.clone_state()
    try:
        yield
    except RuntimeError:
        generator.graphsafe_set_state(spare)
        raise


def _has_room() -> bool:
    return torch.cuda.max_memory_allocated() < ROOM * torch.cuda.get_device_properties().total_memory


def _shape(batch: Any) -> Any:
    """All that a recording takes for granted: the shapes of tensors, and the numbers beside them."""
    if is_dataclass(batch):
        return tuple(_shape(getattr(batch, field.name)) for field in fields(batch))
    return batch if isinstance(batch, int | float) else tuple(tensor.shape for tensor in tensors_in(batch))


@dataclass
class Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Loss
    used: list[int]
    """The parameters that get a gradient."""


class Graphs:
    """The forward and backward passes."""

    KIND = "cuda"  # of device

    def __init__(self, task: Task, parameters: list[Any], device: Device) -> None:
        self.task, self.parameters, self.device = task, parameters, device
        self.on = True
        self.recordings: dict[Any, Recording] = {}
        self.first_batches: dict[Any, Any] = {}
        self.weight = torch.zeros((), device=device.place)
        self.grads: list[Tensor] = []
        # One pool serves all recordings, because each one's results are read before the next runs.
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def round_up(self, batch: Any) -> Any:
        return self.task.round_up(batch) if self.on else batch

    def replay(
        self, batch: Any, weight: float, seed: Callable[[], None], undo: Callable[[], None]
    ) -> Loss | None:
        """Set the gradients of `weight` times the loss, or return None to leave this batch to the plain path.

        `seed` sets the batch's random numbers, and `undo` puts back the task's buffers.
        """
        if not self.on:
            return None
        self.weight.fill_(weight)
        shape = _shape(batch)
        if shape in self.first_batches and _has_room():
            self._learn(shape, batch, seed, undo)
        if (recording := self.recordings.get(shape)) is None:
            if len(self.first_batches) + len(self.recordings) < LIMIT and _has_room():
                self.first_batches[shape] = map_tensors(batch, Tensor.clone)
            elif not self.recordings:
                self.on, self.first_batches = False, {}
            return None
        seed()
        self._run(recording, batch)
        for index in recording.used:
            self.parameters[index].grad = self.grads[index]
        return recording.loss

    def _learn(self, shape: Any, batch: Any, seed: Callable[[], None], undo: Callable[[], None]) -> None:
        """Record a shape's first batch and try that on its second, which shows up whatever got baked in."""
        seed()
        expected = self._passes(batch)[1]
        undo()
        try:
            recording = self._record(self.first_batches.pop(shape))
            seed()
            self._run(recording, batch)
            if distance([self.grads[index] for index in recording.used], list(expected.values())) > TOLERANCE:
                raise RuntimeError("their gradients differ from the plain ones")
            self.recordings[shape] = recording
        except RuntimeError as error:
            self.on, self.recordings, self.first_batches = False, {}, {}
            log.warning(f"Going on without CUDA graphs: {reason(error)}.")
        undo()

    def _passes(self, batch: Any) -> tuple[Loss, dict[int, Tensor]]:
        with self.device.autocast():
            loss = self.task(batch)
        weight = self.weight.to(loss.total.dtype)
        grads = torch.autograd.grad(loss.total, self.parameters, weight, allow_unused=True)
        return map_tensors(loss, Tensor.detach), {i: grad for i, grad in enumerate(grads) if grad is not None}

    def _record(self, batch: Any) -> Recording:
        self.grads = self.grads or list(map(torch.empty_like, self.parameters))
        with _generator_spared(), _recording(self.stream, self.pool) as graph:
            loss, grads = self._passes(batch)
            torch._foreach_copy_(
                [self.grads[i] for i in grads], [grad.contiguous() for grad in grads.values()]
            )
        return Recording(graph, tensors_in(batch), loss, list(grads))

    def _run(self, recording: Recording, batch: Any) -> None:
        torch._foreach_copy_(recording.inputs, tensors_in(batch))
        recording.graph.replay()


class OptimizerGraph:
    """An optimizer's step, on the gradients that `Graphs` leaves, with its rates read from the device."""

    def __init__(self, optimizer: Optimizer, passes: Graphs) -> None:
        self.optimizer, self.passes = optimizer, passes
        self.on = bool(optimizer.defaults.get("fused") or getattr(optimizer, "capturable", False))
        self.rates = [torch.zeros_like(passes.weight) for _ in optimizer.param_groups]
        self.graph: torch.cuda.CUDAGraph | None = None
        self.settings = self._settings()

    def step(self) -> None:
        pairs = zip(self.passes.parameters, self.passes.grads, strict=False)
        replayed = self.passes.grads and all(parameter.grad is grad for parameter, grad in pairs)
        if not (self.on and replayed and self.optimizer.state and self._settings() == self.settings):
            self.optimizer.step()
        elif self.graph:
            self._replay(self.graph)
        else:
            self._learn()

    def _settings(self) -> list[dict[str, Any]]:
        """What a recording takes for granted. A schedule may move more than the rate."""
        groups = self.optimizer.param_groups
        return [{key: group[key] for key in self.optimizer.defaults if key != "lr"} for group in groups]

    def _replay(self, graph: torch.cuda.CUDAGraph) -> None:
        for rate, group in zip(self.rates, self.optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])
        graph.replay()

    @torch.no_grad()
    def _learn(self) -> None:
        """Try a recording, put everything back, and make the plain step that it must equal."""
        parameters = self.passes.parameters
        state = [*parameters, *tensors_in(list(self.optimizer.state.values()))]
        before = [tensor.clone() for tensor in state]

        def moves() -> list[Tensor]:
            return [after - start for after, start in zip(parameters, before, strict=False)]

        try:
            graph = self._record()
            self._replay(graph)
            found, problem = moves(), "it differs from the plain one"
        except RuntimeError as error:
            graph, found, problem = None, [], reason(error)
        torch._foreach_copy_(state, before)
        self.optimizer.step()
        self.graph, self.on = graph, distance(found, moves()) <= TOLERANCE
        if not self.on:
            log.warning(f"Going on without a CUDA graph of the optimizer's step: {problem}.")

    def _record(self) -> torch.cuda.CUDAGraph:
        groups = self.optimizer.param_groups
        try:
            self.optimizer.param_groups = [
                group | {"lr": rate, "capturable": True}
                for group, rate in zip(groups, self.rates, strict=True)
            ]
            with _recording(self.passes.stream) as graph:
                self.optimizer.step()
        finally:
            self.optimizer.param_groups = groups
        return graph

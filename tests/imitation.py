"""An imitation of a GPU. Values stay on the CPU, and a mark on their storage says that they are elsewhere.

Marked tensors claim to be on `cuda`, refuse to meet unmarked ones as CUDA does, and count each time that
the host would have to wait for them.
"""

import traceback
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from trainkit.engine.device import Device, tensors_in

GPU = torch.device("cuda", 0)
CLAIMS = {Tensor.device: GPU, Tensor.is_cuda: True, Tensor.is_cpu: False}

# Functions whose result, or whose result's size, the host must wait for.
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
READS |= {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
# Functions that take tensors from both sides.
BRIDGES = {"__set__", "_has_compatible_shallow_copy_type", "ctc_loss", "_pack_padded_sequence", "gru", "lstm"}


def on_gpu(tensor):
    return not torch.nn.parameter.is_lazy(tensor) and hasattr(tensor.untyped_storage(), "on_gpu")


def mark(value):
    for tensor in tensors_in(list(value) if isinstance(value, tuple) else value):
        tensor.untyped_storage().on_gpu = True
    return value


def is_gpu(device):
    return device is not None and torch.device(device).type == "cuda"


class ImitatedGpu(TorchFunctionMode):
    def __init__(self, monkeypatch):
        super().__init__()
        self.waits = []
        """Where the host has waited, as `file:line`."""
        stream = SimpleNamespace(synchronize=self.wait)
        monkeypatch.setattr(Device, "choose", lambda *_, **__: Device(GPU, "bf16"))
        monkeypatch.setattr(torch.cuda, "current_stream", lambda *_: stream)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda *_: "an imitated GPU")
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        monkeypatch.setattr(torch.nn.RNNBase, "flatten_parameters", lambda _: None)
        enabled, dtype = torch.is_autocast_enabled, torch.get_autocast_dtype
        monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: enabled("cpu"))
        monkeypatch.setattr(torch, "get_autocast_dtype", lambda *_: dtype("cpu"))
        start = torch.autocast.__init__
        monkeypatch.setattr(
            torch.autocast, "__init__", lambda self, device_type, *a, **k: start(self, "cpu", *a, **k)
        )

    def wait(self):
        frame = next(f for f in reversed(traceback.extract_stack()) if f.filename != __file__)
        self.waits.append(f"{Path(frame.filename).name}:{frame.lineno}")

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        tensors = tensors_in([list(args), kwargs])
        there = [tensor for tensor in tensors if on_gpu(tensor)]
        if there and name == "__get__" and func.__self__ in CLAIMS:
            return CLAIMS[func.__self__]
        if name == "pin_memory":
            return args[0]
        if name in ("to", "cpu", "cuda"):
            return self._move(args[0], *((name,) if name != "to" else args[1:]), **kwargs)
        if name == "copy_":
            if on_gpu(args[0]) != on_gpu(args[1]) and not kwargs.get("non_blocking"):
                self.wait()
            return func(*args, **kwargs)

        goes_there = bool(there)
        if kwargs.get("device") is not None:
            goes_there = is_gpu(kwargs["device"])
            kwargs["device"] = "cpu" if goes_there else kwargs["device"]
        if goes_there and name in ("tensor", "as_tensor", "new_tensor") and not isinstance(args[-1], Tensor):
            self.wait()
        if there:
            self._check(name, args, kwargs, [t for t in tensors if t.dim() and not on_gpu(t)])
        result = func(*args, **kwargs)
        if name in ("_pack_padded_sequence", "_pad_packed_sequence"):  # The sizes stay on the host.
            return mark(result[0]) if there else result[0], result[1]
        return mark(result) if goes_there else result

    def _move(self, tensor, *target, copy=False, **options):
        if target and isinstance(target[0], Tensor):
            target = GPU if on_gpu(target[0]) else "cpu", target[0].dtype
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*target, **options)
        goes_there = on_gpu(tensor) if device is None else is_gpu(device)
        crosses = goes_there != on_gpu(tensor)
        if crosses and not non_blocking:
            self.wait()
        layout = options.get("memory_format", torch.preserve_format)
        moved = tensor.to("cpu" if goes_there else device, dtype, copy=copy or crosses, memory_format=layout)
        return mark(moved) if goes_there else moved

    def _check(self, name, args, kwargs, on_host):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("__getitem__", "__setitem__") and on_gpu(args[0]):
            indices = args[1] if isinstance(args[1], tuple) else args[1:2]
            masks = any(isinstance(index, Tensor) and index.dtype == torch.bool for index in indices)
            fills = name == "__setitem__" and len(indices) == 1 and not isinstance(args[2], Tensor)
            if on_host or (masks and not fills) or any(isinstance(index, list) for index in indices):
                self.wait()
        elif on_host and name not in (*BRIDGES, "_pad_packed_sequence"):
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}, but found two")
        elif (
            name in READS
            or (name == "where" and len(args) == 1)
            or (name == "repeat_interleave" and isinstance(args[-1], Tensor) and "output_size" not in kwargs)
        ):
            self.wait()


class ImitatedGraph(TorchDispatchMode):
    """A CUDA graph: recording changes nothing, and a replay repeats the operations on the same memory."""

    def capture_begin(self, *_, **__):
        self.operations, self.overwritten = [], []
        self.__enter__()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing CUDA operation")
        for argument, value in zip(func._schema.arguments, args, strict=False):
            if argument.is_write:
                self.overwritten += [(tensor, tensor.clone()) for tensor in tensors_in(value)]
        result = func(*args, **kwargs)
        if func.namespace != "profiler" and not func.is_view:
            self.operations.append((func, args, kwargs, result))
        return result

    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.operations:
            for old, new in zip(tensors_in(result), tensors_in(func(*args, **kwargs)), strict=True):
                old.data.copy_(new)


def imitate_graphs(monkeypatch):
    """Have runs on the CPU record and replay their steps."""
    for name in ("Stream", "graph_pool_handle", "synchronize", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: None)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", ImitatedGraph)
    monkeypatch.setattr("trainkit.engine.graphs._generator_spared", nullcontext)
    monkeypatch.setattr("trainkit.engine.graphs._has_room", lambda: True)
    monkeypatch.setattr("trainkit.engine.graphs.Graphs.KIND", "cpu")

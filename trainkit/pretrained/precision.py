"""Frozen matrices in the 16 bits that they were published in, inside a network that computes in fp32."""

from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from trainkit.nn.linear import product

HALVES = torch.bfloat16, torch.float16


def stored_dtype(tensors: dict[str, Tensor]) -> torch.dtype:
    """The 16-bit type that holds all of these exactly, or else fp32."""
    dtypes = {tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()}
    return next((half for half in HALVES if dtypes == {half}), torch.float32)


def widen(network: Any, spared: list[nn.Module]) -> None:
    """Put all in fp32 but the matrices of these layers, which are widened whenever they are used."""
    narrow = {m for m in spared if type(m) in WIDENING and m.weight.dtype in HALVES}
    for module in network.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.dtype in HALVES and (module not in narrow or name != "weight"):
                parameter.data = parameter.data.float()
        for name, buffer in list(module.named_buffers(recurse=False)):
            if buffer.dtype in HALVES:
                buffer.data = buffer.float()
                if name in module._non_persistent_buffers_set:  # It was computed, and then rounded.
                    module._is_hf_initialized = False
    network.initialize_weights()
    for module in narrow:
        if module.weight.dtype in HALVES:  # It may be tied to a layer that is not spared.
            module.__class__ = WIDENING[type(module)]


class WideProducts(TorchFunctionMode):
    """For a network that is still all in 16 bits, whose products take most processors ten times as long."""

    @override
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear and not kwargs:
            wide: list[Any] = [x if x is None else x.float() for x in args]
            return func(*wide).to(args[0].dtype)
        return func(*args, **kwargs or {})


class HalfEmbedding(nn.Embedding):
    @override
    def forward(self, ids: Tensor) -> Tensor:
        return super().forward(ids).float()


class HalfLinear(nn.Linear):
    @override
    def forward(self, x: Tensor) -> Tensor:
        device = x.device.type
        if torch.is_autocast_enabled(device):
            return F.linear(x, self.weight, self.bias)
        out = _Product.apply(x.float(), self.weight)
        return out if self.bias is None else out + self.bias


WIDENING: dict[type, type[nn.Module]] = {nn.Embedding: HalfEmbedding, nn.Linear: HalfLinear}


class _Product(torch.autograd.Function):
    """Widens the weight again for the backward pass. Autograd would keep the wide copy of every layer."""

    @staticmethod
    @override
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return product(x, weight.float()).detach()  # Otherwise it is a view, and none may write to it.

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return product(grad.contiguous(), ctx.saved_tensors[0].float().T), None

"""Faster forward passes for some layers of transformers and peft. Their parameters stay as they are."""

from types import MethodType
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.nn.linear import product
from trainkit.pretrained.merged import IN_USE

RMS_NORMS = {f"{family}RMSNorm" for family in ("Llama", "Mistral", "Qwen2", "Qwen3", "SmolLM3", "Phi3")}
GATED = {f"{family}MLP" for family in ("Llama", "Mistral", "Qwen2", "Qwen3", "SmolLM3", "Olmo2")}


def use_own_layers(network: Any) -> None:
    for name, module in network.named_modules():
        kind = type(module).__name__
        if hasattr(module, "lora_A") and isinstance(module.base_layer, nn.Linear):
            module.forward = MethodType(_adapted, module)
        elif kind in GATED and module.config.hidden_act == "silu" and hasattr(module.down_proj, "lora_A"):
            module.forward = MethodType(_gated, module)
        elif kind == "TrainableTokensLayer":
            module.token_rows = nn.Buffer(torch.tensor(module.token_indices["default"]), persistent=False)
            module.get_merged_weights = MethodType(_with_trained_rows, module)
        elif kind in RMS_NORMS and name.endswith("layernorm"):  # Only matrix products read these.
            module.forward = MethodType(_normalised, module)


def product_dtype(x: Tensor) -> torch.dtype:
    """The type in which matrix products are computed just now."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def _gated(block: Any, x: Tensor) -> Tensor:
    return block.down_proj(block.up_proj(x), block.gate_proj(x))


def _adapted(layer: Any, x: Tensor, gate: Tensor | None = None) -> Tensor:
    """With a gate, the layer's input is `x * silu(gate)`."""
    if not torch.compiler.is_compiling() and (merged := IN_USE.get()):
        return merged.product(layer, x if gate is None else F.silu(gate).mul_(x))
    base, down, up = layer.base_layer, layer.lora_A["default"].weight, layer.lora_B["default"].weight
    rows = x.flatten(0, -2).to(product_dtype(x))
    gate = None if gate is None else gate.flatten(0, -2).to(rows.dtype)
    out = _Adapted.apply(rows, gate, base.weight, base.bias, down, up, layer.scaling["default"])
    return out.unflatten(0, x.shape[:-1])


class _Adapted(torch.autograd.Function):
    """A frozen product, with its adapter's added in place. peft makes three more tensors of that size.

    A gated input is computed again for the backward pass, which spares a third of a layer's memory.
    """

    @staticmethod
    @override
    def forward(
        ctx: Any,
        x: Tensor,
        gate: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        down: Tensor,
        up: Tensor,
        scale: float,
    ) -> Tensor:
        down, up = down.to(x.dtype), up.to(x.dtype)
        rows = x if gate is None else F.silu(gate).mul_(x)
        narrow = (rows @ down.T).mul_(scale)
        out = product(rows, weight.to(x.dtype)).addmm_(narrow, up.T)
        ctx.save_for_backward(x, gate, weight, down, up, narrow)
        ctx.scale = scale
        return (out if bias is None else out.add_(bias)).detach()

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, gate, weight, down, up, narrow = ctx.saved_tensors
        grad = grad.contiguous()
        grad_narrow, grad_x, grad_gate = (grad @ up).mul_(ctx.scale), None, None
        if any(ctx.needs_input_grad[:2]):
            grad_x = product(grad, weight.to(x.dtype).T).addmm_(grad_narrow, down)
        if gate is not None:
            opening = F.silu(gate)
            if grad_x is not None:
                grad_gate = torch.ops.aten.silu_backward(grad_x * x, gate)
                grad_x.mul_(opening)
            x = opening.mul_(x)
        return grad_x, grad_gate, None, None, grad_narrow.T @ x, (narrow.T @ grad).T, None


def _with_trained_rows(layer: Any, adapters: object) -> Tensor:
    """peft would send the rows' numbers to the device, and copy the whole table, for every token written."""
    table, rows = layer.base_layer.weight, layer.trainable_tokens_delta["default"]
    if torch.is_grad_enabled():
        return table.index_copy(0, layer.token_rows, rows)
    return table.index_copy_(0, layer.token_rows, rows)  # Nothing reads the rows that these replace.


def _normalised(layer: Any, x: Tensor) -> Tensor:
    return _RMSNorm.apply(x, layer.weight, layer.variance_epsilon, product_dtype(x))


class _RMSNorm(torch.autograd.Function):
    """Its output is rounded once for all the products that read it, and only its input is kept."""

    @staticmethod
    @override
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=weight.dtype)
        scale = (length.square() / x.shape[-1] + epsilon).rsqrt()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight).to(dtype)

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, scale = ctx.saved_tensors
        grad = grad.to(weight.dtype)
        both = grad * x
        along = (both @ weight)[..., None] * scale.square() / x.shape[-1]
        grad_weight = (both * scale).flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None
        return (grad * weight).addcmul_(x, along, value=-1).mul_(scale), grad_weight, None, None

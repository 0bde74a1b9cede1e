"""Frozen layers as fp32 copies with their adapters merged in, for as long as a CPU writes some texts.

A step of decoding has so few rows that widening a 16-bit weight, and laying it out for its product, take
longer than the product. Here both are done once for all steps.
"""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

MOST = 500_000_000  # parameters, whose copies take 2 GB
ROWS = 4  # oneDNN keeps a kernel for each shape, so it only gets multiples of this many.
PACKS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")

IN_USE: ContextVar[MergedLayers | None] = ContextVar("merged layers", default=None)


def suits(network: Any) -> bool:
    """In 16 bits a merge would lose small changes. Gradient checkpointing says that memory is short."""
    return (
        network.device.type == "cpu"
        and not (torch.is_autocast_enabled("cpu") or torch.is_grad_enabled())
        and not network.is_activation_checkpointing
        and network.num_parameters() <= MOST
    )


class MergedLayers:
    """Adapted layers use it within `with IN_USE.set(...)`."""

    def __init__(self) -> None:
        self._copies: dict[Any, Tensor] = {}

    def product(self, layer: Any, x: Tensor) -> Tensor:
        """The output of a linear layer, with or without an adapter."""
        if layer not in self._copies:
            self._copies[layer] = _merged(layer)
        weight, bias = self._copies[layer], getattr(layer, "base_layer", layer).bias
        if not PACKS:
            return F.linear(x, weight, bias)
        rows = x.shape[-2]
        if filler := -rows % ROWS:
            x = F.pad(x, (0, 0, 0, filler))
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")[..., :rows, :]


def _merged(layer: Any) -> Tensor:
    weight = getattr(layer, "base_layer", layer).weight.to(torch.float32, copy=True)
    if hasattr(layer, "lora_A"):
        weight.addmm_(
            layer.lora_B["default"].weight, layer.lora_A["default"].weight, alpha=layer.scaling["default"]
        )
    return torch.ops.mkldnn._reorder_linear_weight(weight) if PACKS else weight

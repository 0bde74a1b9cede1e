"""Matrix products through oneDNN, which uses AVX-512 on processors where torch's default does not."""

from collections.abc import Callable
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.processor import HAS_AVX512

ROWS = 128
"""oneDNN compiles and keeps a kernel for each shape, so it only gets multiples of this many rows."""

ONEDNN = torch.backends.mkldnn.is_available() and HAS_AVX512


def _suits(x: Tensor) -> bool:
    return (
        ONEDNN
        and x.is_cpu
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
        and x.shape[:-1].numel() > ROWS // 2  # With fewer rows, filler would cost more than oneDNN saves.
    )


def _in_blocks(function: Callable[..., Tensor], x: Tensor, *rest: Tensor | None) -> Tensor:
    """Apply a function of (rows, width) to any shape, with filler up to a multiple of `ROWS`."""
    if x.dim() != 2:
        return _in_blocks(function, x.flatten(0, -2), *rest).unflatten(0, x.shape[:-1])
    if filler := -len(x) % ROWS:
        return function(torch.cat([x, x.new_zeros(filler, x.shape[1])]), *rest)[: len(x)]
    return function(x, *rest)


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T`, without autograd."""
    return _in_blocks(_onednn, x, weight) if _suits(x) else x @ weight.T


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """`grad.T @ x`. oneDNN copies its first operand, which pays only if the other is much wider."""
    narrow, wide = sorted((grad.shape[1], x.shape[1]))
    if not _suits(x) or len(x) % ROWS or (wide < 3 * narrow and narrow < 512):
        return grad.T @ x
    return _onednn(grad.T, x.T) if grad.shape[1] == narrow else _onednn(x.T, grad.T).T


class _Linear(torch.autograd.Function):
    @staticmethod
    @override
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn(x, weight, bias)

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        return (
            product(grad, weight.T) if ctx.needs_input_grad[0] else None,
            weight_gradient(grad, x) if ctx.needs_input_grad[1] else None,
            grad.sum(0) if ctx.needs_input_grad[2] else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _in_blocks(_Linear.apply, x, weight, bias) if _suits(x) else F.linear(x, weight, bias)


class Linear(nn.Linear):
    @override
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)

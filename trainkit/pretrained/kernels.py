"""trainkit's faster CPU kernels inside a network that somebody else wrote.

Many models call dropout as a function, so there is no module to swap. A torch function mode
catches those calls instead, in this thread and for the length of a `with` block only.
"""

from collections.abc import Callable
from typing import Any, override

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from trainkit.nn.dropout import dropout
from trainkit.nn.linear import linear
from trainkit.nn.loss import IGNORE
from trainkit.task import Loss


def _dropout(x: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    return F.dropout(x, p, training, inplace) if inplace else dropout(x, p, training)


REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {F.linear: linear, F.dropout: _dropout}


class FastKernels(TorchFunctionMode):
    @override
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in REPLACEMENTS and args and args[0].is_cpu:
            func = REPLACEMENTS[func]
        return func(*args, **kwargs or {})


def cross_entropy(logits: Tensor, target: Tensor, smoothing: float, unknown: int | None = None) -> Loss:
    """From (rows, classes) logits, since a model may bias or cap them after its output layer.

    A tie is not right, and nor is the `unknown` token, which stands for text that it does not give back.
    """
    total, nll, right = _CrossEntropy.apply(logits, target[:, None], smoothing)
    count = (target != IGNORE).sum()
    if unknown is not None:
        right = right & (target != unknown)
    return Loss(total, count, {"nll": (nll, count), "accuracy": (right.sum(), count)})


class _CrossEntropy(torch.autograd.Function):
    """The probabilities become the gradient in place, where torch makes two more tensors of their size."""

    @staticmethod
    @override
    def forward(ctx: Any, logits: Tensor, target: Tensor, smoothing: float) -> tuple[Tensor, Tensor, Tensor]:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        real, target = target[:, 0] != IGNORE, target.clamp(min=0)
        probabilities, top, chosen = logits.softmax(1), logits.amax(1), logits.gather(1, target)[:, 0]
        own = probabilities.gather(1, target)
        rival = probabilities.scatter_(1, target, 0).amax(1)
        normaliser = top - torch.maximum(own[:, 0], rival).log()
        total = nll = ((normaliser - chosen) * real).sum()
        probabilities.scatter_(1, target, own + (smoothing - 1))
        if smoothing:
            total = (1 - smoothing) * nll + smoothing * ((normaliser - logits.mean(1)) * real).sum()
            probabilities -= smoothing / logits.shape[1]
        ctx.save_for_backward(probabilities, real)
        others = nll.clone(), (own[:, 0] > rival) & real
        ctx.mark_non_differentiable(*others)
        return total, *others

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        probabilities, real = ctx.saved_tensors
        return probabilities.mul_(grad * real[:, None]), None, None

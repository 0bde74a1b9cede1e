"""The output layer and its cross-entropy in one pass, a few rows at a time.

Logits over a large vocabulary fall out of the cache and dominate memory. Here each chunk's logits give
their loss and their gradients at once, and are then forgotten.
"""

from typing import Any, override

import torch
from torch import Tensor

from trainkit.nn.linear import ONEDNN, ROWS, product, weight_gradient
from trainkit.task import Loss

IGNORE = -100
"""A target that counts for nothing."""

CHUNK = {"cpu": 2**20 if ONEDNN else 2**22, "other": 2**27}
"""Logits at a time. torch's own product needs more rows than oneDNN's to reach its rate."""


def linear_cross_entropy(
    states: Tensor,
    weight: Tensor,
    targets: Tensor,
    smoothing: float = 0.0,
    excluded: Tensor | None = None,
    unknown: int | None = None,
) -> Loss:
    """The cross-entropy of `states @ weight.T`, with `nll` (unsmoothed) and `accuracy` beside it.

    Shapes: states (rows, width), weight (classes, width), targets (rows,).
    `excluded` (rows, n) lists classes to leave out of each row's softmax, and is not for use with
    smoothing. A row's own target is never left out, so it serves to pad the list. A tie is not right, and
    nor is a target of the class `unknown`, which stands for all that a vocabulary cannot write.
    """
    total, nll, right = _CrossEntropy.apply(
        states, weight, targets, excluded, smoothing, torch.is_grad_enabled()
    )
    count = (targets != IGNORE).sum()
    if unknown is not None:
        right = right & (targets != unknown)
    return Loss(total, count, {"nll": (nll, count), "accuracy": (right.sum(), count)})


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    @override
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        targets: Tensor,
        excluded: Tensor | None,
        smoothing: float,
        training: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        real = (targets != IGNORE)[:, None]
        states, targets = states * real, targets.clamp(min=0)[:, None]
        precise = torch.promote_types(states.dtype, torch.float32)
        grad_states = torch.empty_like(states)
        grad_weight = None
        chosen, rival, peak = states.new_empty(3, len(states), 1, dtype=precise)

        centre, summed = weight.mean(0), states.sum(0, dtype=precise)
        if torch.is_autocast_enabled(kind := states.device.type):  # once, and not for every product
            states, weight = (x.to(torch.get_autocast_dtype(kind)) for x in (states, weight))

        # Each chunk passes over the whole weight, so its logits should be no smaller than that.
        size = max(CHUNK["cpu" if states.is_cpu else "other"] // len(weight), weight.shape[1])
        if states.dtype == torch.float16:  # The weight's gradient, a sum over more rows, would overflow.
            size = min(size, 1024)
        size = max(1, size // ROWS) * ROWS
        for start in range(0, len(states), size):
            rows = slice(start, start + size)
            logits = product(states[rows], weight)
            chosen[rows] = own = logits.gather(1, targets[rows])
            if excluded is not None:
                logits.scatter_(1, excluded[rows], -torch.inf)
            rival[rows] = logits.scatter_(1, targets[rows], -torch.inf).amax(1, keepdim=True)
            probabilities = logits.scatter_(1, targets[rows], own).to(precise)
            torch.softmax(probabilities, 1, out=probabilities)  # in place, to stay in the cache
            peak[rows] = probabilities.amax(1, keepdim=True)
            if training:
                grad = probabilities.scatter_add_(
                    1, targets[rows], torch.full_like(peak[rows], smoothing - 1)
                )
                grad = grad.to(logits.dtype)
                grad_states[rows] = product(grad, weight.T)
                if ctx.needs_input_grad[1]:
                    part = weight_gradient(grad, states[rows]).to(precise)
                    grad_weight = part if grad_weight is None else grad_weight.add_(part)

        # The largest probability gives the normaliser, and the mean logit is linear in the states,
        # so neither takes another pass over the logits.
        normaliser = torch.maximum(chosen, rival) - peak.log()
        nll = ((normaliser - chosen) * real).sum()
        uniform = (normaliser * real).sum() - (summed * centre).sum()
        if training:
            if grad_weight is not None:
                grad_weight -= smoothing / len(weight) * summed
            ctx.save_for_backward((grad_states - smoothing * centre) * real, grad_weight)
        right = ((chosen > rival) & real)[:, 0]
        ctx.mark_non_differentiable(nll, right)
        return (1 - smoothing) * nll + smoothing * uniform, nll, right

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        grad_states, grad_weight = ctx.saved_tensors
        grad_weight = None if grad_weight is None else (grad * grad_weight).contiguous()
        return grad * grad_states, grad_weight, None, None, None, None

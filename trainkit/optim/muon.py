"""Muon (Jordan et al., 2024) for hidden matrices, with AdamW for every other parameter."""

from collections import defaultdict
from typing import Any, override

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.optimizer import ParamsT

from trainkit.optim.adamw import Plain
from trainkit.processor import HAS_BF16
from trainkit.settings import Probability


def orthogonalise(matrices: Tensor, iterations: int) -> Tensor:
    """Move the singular values of (count, rows, columns) toward 1, by a quintic Newton-Schulz iteration."""
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    if x.is_cuda or (x.is_cpu and HAS_BF16):
        x = x.bfloat16()
    tall = x.shape[1] > x.shape[2]
    for _ in range(iterations):
        gram = x.mT @ x if tall else x @ x.mT
        step = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, *((x, step) if tall else (step, x)), beta=3.4445)
    return x.to(matrices.dtype)


class Muon(Plain):
    """Updates are scaled to the size of AdamW's, so that one learning rate serves both kinds.

    Unlike `torch.optim.Muon`, it takes a whole model, and treats matrices of one shape together.
    """

    capturable = True
    """Its rate may be a tensor, so a CUDA graph can replay its step."""

    def __init__(
        self,
        params: ParamsT,
        lr: NonNegativeFloat = 3e-3,
        weight_decay: NonNegativeFloat = 0.0,
        momentum: Probability = 0.95,
        iterations: PositiveInt = 5,
        betas: tuple[Probability, Probability] = (0.9, 0.98),
        eps: NonNegativeFloat = 1e-8,
    ) -> None:
        settings = {"momentum": momentum, "iterations": iterations, "betas": betas, "eps": eps}
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "hidden": False, **settings})

    @torch.no_grad()
    @override
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if params := [p for p in group["params"] if p.grad is not None]:
                (self._muon if group["hidden"] else self._adamw)(params, group)

    def _muon(self, params: list[Any], group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for p in params:
            if not self.state[p]:
                self.state[p]["momentum"] = torch.zeros_like(p)
            by_shape[p.shape].append(p)
        for shape, members in by_shape.items():
            grads, velocities = [p.grad for p in members], [self.state[p]["momentum"] for p in members]
            torch._foreach_lerp_(velocities, grads, 1 - group["momentum"])
            nesterov = torch.stack(torch._foreach_lerp(grads, velocities, group["momentum"]))
            updates = orthogonalise(nesterov, group["iterations"]).mul_(
                group["lr"] * -0.2 * max(shape) ** 0.5
            )
            torch._foreach_mul_(members, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(members, updates.unbind())

    def _adamw(self, params: list[Any], group: dict[str, Any]) -> None:
        for p in params:
            if not self.state[p]:
                self.state[p].update(
                    mean=torch.zeros_like(p), square=torch.zeros_like(p), step=torch.zeros(())
                )
            self.state[p]["step"] = self.state[p]["step"].to(p.device)
        means, squares, steps = ([self.state[p][name] for p in params] for name in ("mean", "square", "step"))
        adamw(
            params,
            [p.grad for p in params],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            **{key: group[key] for key in ("lr", "weight_decay", "eps")},
        )

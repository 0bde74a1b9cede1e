"""Muon (Jordan et al., 2024) for hidden matrices, with AdamW for every other parameter."""

from collections import defaultdict
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.optimizer import ParamsT

from trainkit.settings import Probability


def orthogonalise(matrices: Tensor, iterations: int) -> Tensor:
    """Move the singular values of (count, rows, columns) toward 1, by a quintic Newton-Schulz iteration."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    if x.is_cuda:  # Most CPUs only emulate bf16.
        x = x.bfloat16()
    for _ in range(iterations):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if tall else x).to(matrices.dtype)


class Muon(torch.optim.Optimizer):
    """Updates are scaled to the size of AdamW's, so that one learning rate serves both kinds.

    Unlike `torch.optim.Muon`, it takes a whole model, and treats matrices of one shape together.
    """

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
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if params := [p for p in group["params"] if p.grad is not None]:
                (self._muon if group["hidden"] else self._adamw)(params, group)

    def _muon(self, params: list[Any], group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for p in params:
            if not self.state[p]:
                self.state[p]["momentum"] = torch.zeros_like(p)
            velocity = self.state[p]["momentum"].lerp_(p.grad, 1 - group["momentum"])
            by_shape[p.shape].append((p, p.grad.lerp(velocity, group["momentum"])))
        for shape, members in by_shape.items():
            updates = orthogonalise(torch.stack([nesterov for _, nesterov in members]), group["iterations"])
            for (p, _), update in zip(members, updates, strict=True):
                p.mul_(1 - group["lr"] * group["weight_decay"])
                p.add_(update, alpha=-group["lr"] * 0.2 * max(shape) ** 0.5)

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

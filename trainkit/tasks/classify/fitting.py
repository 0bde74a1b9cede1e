"""The losses, and the small fits that calibrate a model's scores and choose its thresholds."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F
lazy from scipy.optimize import minimize

from trainkit.tasks.classify.labels import Kind

THRESHOLDS = np.arange(1, 50) / 50
TRUST = 10  # With so many examples of a label, its own best threshold counts as much as that of all.


def summed_loss(kind: Kind, logits: Tensor, targets: Tensor) -> Tensor:
    """Both are (examples, outputs)."""
    if kind == "single":
        return -(logits.log_softmax(1) * targets).sum()
    if kind == "multi":
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
    return F.mse_loss(logits, targets, reduction="sum")


def probabilities(kind: Kind, logits: Tensor) -> Tensor:
    return logits.softmax(1) if kind == "single" else logits.sigmoid()


def minimised(loss: Callable[[Tensor], Tensor], start: Tensor, steps: int, tolerance: float) -> Tensor:
    @torch.enable_grad()
    def with_gradient(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        point = torch.tensor(values, dtype=start.dtype).view(start.shape).requires_grad_()
        value = loss(point)
        return value.item(), torch.autograd.grad(value, point)[0].flatten().double().numpy()

    options = {"maxiter": steps, "ftol": tolerance}
    found = minimize(with_gradient, start.flatten().numpy(), jac=True, method="L-BFGS-B", options=options)
    return torch.tensor(found.x, dtype=start.dtype).view(start.shape)


@dataclass
class Calibration:
    """New logits are `sharpness * logits + leaning * prior`."""

    sharpness: float
    leaning: float


def fit_calibration(kind: Kind, logits: Tensor, targets: Tensor, prior: Tensor) -> Calibration:
    """Temperature scaling, and how far the labels' frequencies, as logits in `prior`, should count."""
    logits, targets, prior = logits.double(), targets.double(), prior.double()
    # As in Platt scaling, one imagined mistake keeps a few right answers from proving certainty.
    doubt = 1 / (len(targets) + 2)
    targets = (1 - doubt) * targets + doubt * probabilities(kind, prior[None])

    def loss(point: Tensor) -> Tensor:
        fit = summed_loss(kind, point[0].clamp(-8, 8).exp() * logits + point[1] * prior, targets)
        return fit + point[0] ** 2 / 2 + 2 * point[1] ** 2

    found = minimised(loss, logits.new_zeros(2), 50, 1e-12).tolist()
    return Calibration(math.exp(found[0]), found[1])


def calibrated_loss(kind: Kind, logits: Tensor, targets: Tensor, prior: Tensor) -> float:
    """The mean loss after calibration. Unlike the plain loss, it does not rise with overconfidence."""
    if kind != "number":
        found = fit_calibration(kind, logits, targets, prior)
        logits = found.sharpness * logits + found.leaning * prior
    return summed_loss(kind, logits, targets).item() / len(logits)


def fit_thresholds(scores: NDArray[np.float32], truths: NDArray[np.bool_]) -> NDArray[np.float64]:
    """For each label, the threshold with the best F1, drawn toward the best for all if it is rare."""
    support = truths.sum(0)
    f1 = np.array(
        [2 * (truths & on).sum(0) / (support + on.sum(0)).clip(1) for on in (scores >= t for t in THRESHOLDS)]
    )
    # A broad peak is likelier to hold on new data than a narrow one.
    near = np.exp(-(((THRESHOLDS[:, None] - THRESHOLDS) / 0.06) ** 2))
    f1 = near @ f1 / near.sum(1, keepdims=True) - 1e-6 * abs(THRESHOLDS - 0.5)[:, None]
    own, common = THRESHOLDS[f1.argmax(0)], THRESHOLDS[f1.sum(1).argmax()]
    return (support * own + TRUST * common) / (support + TRUST)

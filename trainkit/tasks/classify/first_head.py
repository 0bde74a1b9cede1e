"""The linear head that a run starts from, fitted on the features of the frozen network."""

import logging
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from trainkit.data.base import LazyExamples
from trainkit.data.cache import tracked
from trainkit.data.plan import BatchPlan
from trainkit.errors import plural
from trainkit.pretrained.kernels import FastKernels
from trainkit.processor import HAS_BF16
from trainkit.tasks.classify.data import Labelled
from trainkit.tasks.classify.fitting import calibrated_loss, minimised, summed_loss
from trainkit.tasks.classify.labels import Kind

log = logging.getLogger(__name__)

PENALTIES = (4, 1, 1 / 4, 1 / 16, 1 / 64)  # on a head's squared weights, for features of length 1
USUAL_PENALTY = 1 / 16
PARTS = 5  # One of so many examples is set aside to choose the penalty.


@torch.no_grad()
def frozen_features(
    network: Callable[[dict[str, Tensor]], Tensor],
    data: Labelled[Any],
    examples: LazyExamples,
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    """The features and the targets of these examples, on the host."""
    log.info(f"Fitting the head on the frozen network's features of {plural(len(examples), 'example')}.")
    features, targets = [], []
    batches = BatchPlan.of(examples, data).in_order(data.joined_batches)
    for [indices] in tracked(batches, "Reading features", len(batches), 1):
        batch = data.collate([examples[index] for index in indices])
        inputs = {name: tensor.to(device) for name, tensor in batch.inputs.items()}
        with FastKernels(), torch.autocast("cpu", torch.bfloat16, enabled=HAS_BF16):
            features.append(network(inputs).float().cpu())
        targets.append(batch.targets)
    return torch.cat(features), torch.cat(targets)


def fit_head(kind: Kind, features: Tensor, targets: Tensor, prior: Tensor, lean: Tensor) -> Tensor:
    """Logistic or ridge regression, as (outputs, width + 1) weights with the biases last.

    `lean` is added to the logits while fitting, as it is in training.
    """
    centre = features.mean(0)
    length = (features - centre).square().sum(1).mean().sqrt().clamp(min=1e-6)
    inputs = F.pad((features - centre) / length, (0, 1), value=0.25)  # near the features' own scale
    level, unit = torch.zeros(targets.shape[1]), torch.ones(())
    if kind == "number":
        level, unit = targets.mean(0), targets.std(correction=0).clamp(min=1e-30)
        targets = (targets - level) / unit

    def fitted(rows: Tensor | slice, penalty: float, start: Tensor) -> Tensor:
        x, y = inputs[rows], targets[rows]

        def loss(weights: Tensor) -> Tensor:
            size = weights[:, :-1].square().sum() + 0.01 * weights[:, -1].square().sum()
            return summed_loss(kind, x @ weights.T + lean, y) + penalty / 2 * size

        return minimised(loss, start, 100, 1e-4)

    best, least, weights = USUAL_PENALTY, math.inf, torch.zeros(targets.shape[1], inputs.shape[1])
    aside = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(0)) % PARTS == 0
    for penalty in PENALTIES if len(inputs) >= 10 * PARTS else ():
        trial = fitted(~aside, penalty, weights)
        if (score := calibrated_loss(kind, inputs[aside] @ trial.T, targets[aside], prior)) >= least:
            break
        best, least, weights = penalty, score, trial
    weights = unit * fitted(slice(None), best, weights)
    slopes = weights[:, :-1] / length
    return torch.column_stack([slopes, level + 0.25 * weights[:, -1] - slopes @ centre])

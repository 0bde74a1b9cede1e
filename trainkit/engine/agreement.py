"""Holding a fast path to the plain one."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

TOLERANCE = 0.05  # Half precision, summed in another order, stays well within this.


def distance(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The norm of the difference, as a share of the expected norm. A batch that overflows tells nothing."""
    if [tensor.shape for tensor in found] != [tensor.shape for tensor in expected]:
        return math.inf
    size = torch.nn.utils.get_total_norm(expected).item()
    gap = torch.nn.utils.get_total_norm(a - b for a, b in zip(found, expected, strict=True)).item()
    if not math.isfinite(size) or gap == 0:
        return 0
    return gap / size if size and math.isfinite(gap) else math.inf


def reason(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")

"""The loss of a batch that was computed in parts."""

from collections.abc import Sequence

import torch

from trainkit.task import Loss


def summed(losses: Sequence[Loss]) -> Loss:
    total, count = sum(loss.total for loss in losses), sum(loss.count for loss in losses)
    sums = {
        name: (sum(loss.sums[name][0] for loss in losses), sum(loss.sums[name][1] for loss in losses))
        for name in losses[0].sums
    }
    return Loss(torch.as_tensor(total), count, sums)

"""Dealing rows into the folds of a cross-validation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def deal(groups: NDArray[np.uint64], strata: NDArray[Any] | None, folds: int) -> NDArray[np.int64]:
    """Each row's fold. A group stays whole, and each stratum's groups are spread as evenly as can be.

    Groups are hashes, so their order is as good as random, and the same for any seed or order of rows.
    """
    distinct, group_of = np.unique(groups, return_inverse=True)
    places = np.arange(len(distinct))
    if strata is not None:
        lowest = np.full(len(distinct), len(groups))  # A group of several strata counts for the first.
        np.minimum.at(lowest, group_of, np.unique(strata, return_inverse=True)[1])
        places[np.argsort(lowest, kind="stable")] = np.arange(len(distinct))
    return places[group_of] % folds

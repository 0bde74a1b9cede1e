"""Choosing rows evenly over their labels. Hashes decide, so neither seed nor order matters."""

import numpy as np
from numpy.typing import NDArray

from trainkit.data.splits import Mask

type Hashes = NDArray[np.uint64]
type Strata = NDArray[np.int64]

RARE = 5  # A label with fewer examples needs them all for training.


def _places(hashes: Hashes, strata: Strata) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each row's place in its stratum, and the size of that stratum."""
    order = np.lexsort((hashes, strata))
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    undo = np.argsort(order)
    return (np.arange(len(order)) - starts.repeat(sizes))[undo], sizes.repeat(sizes)[undo]


def held_out(hashes: Hashes, strata: Strata) -> Mask:
    """The same share of each stratum: a tenth of a small corpus, a twentieth of a larger, and 2,000 at most.

    Copies of an input stay together, and no stratum gives up its last one. Stratum -1 gives up none.
    """
    order = np.lexsort((-strata, hashes))
    distinct, first = np.unique(hashes[order], return_index=True)
    strata = strata[order][first]
    places, sizes = _places(distinct, strata)
    count = np.count_nonzero(strata >= 0)
    wanted = max(1, min(count // 10, max(500, count // 20), 2000))
    for least in (RARE, 2):
        if len(spare := np.flatnonzero((strata >= 0) & (sizes >= least) & (places < sizes // 2))):
            break
    shares = (places[spare] + 0.5) / sizes[spare]
    return np.isin(hashes, distinct[spare[np.argsort(shares, kind="stable")[:wanted]]])


def spread(hashes: Hashes, strata: Strata, most: int) -> NDArray[np.intp]:
    """At most so many rows. A stratum's share goes with the root of its size, so small ones stay whole."""
    places, sizes = _places(hashes, strata)
    return np.sort(np.argsort(places / np.sqrt(sizes), kind="stable")[:most])

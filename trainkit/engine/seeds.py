"""All randomness follows from the run's seed and a place in the run, so no generator state is saved."""

import hashlib
import random

import numpy as np
import torch


def derive(seed: int, *place: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr((seed, *place)).encode(), digest_size=8).digest()) >> 1


def reseed(seed: int, *place: int | str) -> None:
    """Seed every generator that a model or a data set is likely to use."""
    value = derive(seed, *place)
    random.seed(value)
    np.random.seed(value >> 31)
    # torch.manual_seed would take a hundred times longer, to queue calls for absent devices.
    torch.default_generator.manual_seed(value)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(value)
    elif _HAS_MPS:
        torch.mps.manual_seed(value)


_HAS_MPS = torch.backends.mps.is_available()

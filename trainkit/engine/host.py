"""Settings of the whole process. The commands own theirs; a program that calls trainkit gets its own back."""

import ctypes
import os
import platform
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

lazy import numpy as np
lazy import torch


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and then pays page faults for them in every step.

    This cannot be undone, so it is only for processes that trainkit started.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arenas = -1, -3, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 128 << 20)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(arenas, 1)  # so that the threads which save and plot can use what is kept


def share_cores() -> None:
    """Have idle threads sleep. One that spins keeps a core from the thread that it is waiting for, whenever
    another program is busy too. OpenMP reads this as torch is imported."""
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@contextmanager
def settings_kept() -> Iterator[None]:
    """Put back all that choosing a device and seeding a step change."""
    cuda = torch.backends.cuda
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        stack.callback(setattr, cuda.matmul, "fp32_precision", cuda.matmul.fp32_precision)
        if gpus:
            stack.callback(torch.cuda.set_device, torch.cuda.current_device())
        yield

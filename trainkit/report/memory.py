"""The memory that this process holds."""

import resource
import sys

import torch


def peak_host_memory() -> int:
    """In bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def memory_in_use() -> dict[str, float]:
    """In MB: the host's peak so far, and a GPU's since the last call."""
    sizes = {"speed/memory_mb": peak_host_memory()}
    if torch.cuda.is_initialized():
        sizes["speed/gpu_memory_mb"] = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
    elif torch.backends.mps.is_available():
        sizes["speed/gpu_memory_mb"] = torch.mps.driver_allocated_memory()
    return {name: round(size / 1e6, 1) for name, size in sizes.items()}

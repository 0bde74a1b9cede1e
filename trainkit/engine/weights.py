"""A model's tensors by name: copying them out, putting them back, and taking them from another run."""

import logging
from collections.abc import Collection

import torch
from torch import Tensor, nn

from trainkit.engine.storage import Weights
from trainkit.engine.world import placed_like, whole
from trainkit.errors import InputError, plural

log = logging.getLogger(__name__)


def live(module: nn.Module) -> Weights:
    """The parameters and buffers themselves. A tied one appears once, under its first name."""
    tensors: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        if not isinstance(tensor, Tensor):
            raise InputError(f"{name} is not a tensor. Keep a task's state in buffers, so it can be saved.")
        tensors.setdefault(id(tensor), (name, tensor))
    return dict(tensors.values())


def copied(tensor: Tensor) -> Tensor:
    return whole(tensor.detach()).to("cpu", copy=True, memory_format=torch.contiguous_format)


def snapshot(tensors: Weights) -> Weights:
    return {name: copied(tensor) for name, tensor in tensors.items()}


@torch.no_grad()
def restore(tensors: Weights, saved: Weights) -> None:
    for name in sorted(tensors.keys() | saved.keys()):
        shapes = [tuple(side[name].shape) if name in side else "absent" for side in (saved, tensors)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"The stored weights do not fit this model: {name} is {shapes[0]} there and {shapes[1]} here."
            )
    for name, tensor in tensors.items():
        tensor.copy_(placed_like(saved[name], tensor))


def transfer(module: nn.Module, source: Weights) -> None:
    """Load whatever fits by name and shape, and say what that was."""
    own = live(module)
    fitting = [name for name in own if name in source and source[name].shape == own[name].shape]
    if not fitting:
        raise InputError(f"init_from: nothing fits. It has {_brief(source)}; this model has {_brief(own)}.")
    restore({name: own[name] for name in fitting}, {name: source[name] for name in fitting})
    log.info(f"init_from loaded {_brief(fitting)}.")
    if fresh := [name for name in own if name not in fitting]:
        log.warning(f"init_from has no weights for {_brief(fresh)}.")
    if unused := [name for name in source if name not in fitting]:
        log.info(f"init_from did not use {_brief(unused)}.")


def _brief(names: Collection[str]) -> str:
    modules = list(dict.fromkeys(".".join(name.split(".")[:2]) for name in names))
    listed = ", ".join(modules[:12]) + (", ..." if modules[12:] else "")
    return f"{plural(len(names), 'tensor')} ({listed})"


def average(many: list[Weights]) -> Weights:
    """Counters and other integers come from the first."""
    return {
        name: torch.stack([weights[name] for weights in many]).mean(0) if first.is_floating_point() else first
        for name, first in many[0].items()
    }

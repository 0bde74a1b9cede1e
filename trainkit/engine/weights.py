"""A model's state as named tensors: copying it out, putting it back, and taking it from another run."""

import json
import logging
from collections.abc import Collection, Iterator

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedBuffer, UninitializedParameter

from trainkit.engine.storage import Weights, pack, unpack
from trainkit.engine.world import placed_like, whole
from trainkit.errors import InputError, plural

log = logging.getLogger(__name__)

EXTRA = "_extra_state"  # torch's name for what `get_extra_state` returns


def live(module: nn.Module) -> Weights:
    """The parameters and buffers themselves. A tied one appears once, under its first name."""
    tensors: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        if name.endswith(EXTRA):
            continue
        if not isinstance(tensor, Tensor):
            raise InputError(f"{name} is not a tensor. Keep a task's state in buffers, so it can be saved.")
        tensors.setdefault(id(tensor), (name, tensor))
    return dict(tensors.values())


def copied(tensor: Tensor) -> Tensor:
    return whole(tensor.detach()).to("cpu", copy=True, memory_format=torch.contiguous_format)


def snapshot(tensors: Weights) -> Weights:
    return {name: copied(tensor) for name, tensor in tensors.items()}


def extra_state(module: nn.Module) -> Weights:
    """A tensor stands under its own name. Any other value is JSON in bytes, with its tensors beside it."""
    tensors: Weights = {}
    for name, owner in _with_extra_state(module):
        try:
            packed = pack(owner.get_extra_state(), tensors, name)
        except TypeError as error:
            raise InputError(str(error)) from None
        if name not in tensors:
            tensors[f"{name}.json"] = torch.tensor(list(json.dumps(packed).encode()), dtype=torch.uint8)
    return tensors


def load(module: nn.Module, saved: Weights) -> None:
    """Put back a snapshot of `live` and `extra_state`."""
    for name, owner in _with_extra_state(module):
        if name in saved:
            owner.set_extra_state(saved[name].clone())
        elif f"{name}.json" in saved:
            owner.set_extra_state(unpack(json.loads(saved[f"{name}.json"].numpy().tobytes()), saved))
    _take_shapes(module, saved)
    restore(live(module), {name: tensor for name, tensor in saved.items() if EXTRA not in name})


def _with_extra_state(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for name, owner in module.named_modules():
        if type(owner).get_extra_state is not nn.Module.get_extra_state:
            yield f"{name}.{EXTRA}".lstrip("."), owner


def _take_shapes(module: nn.Module, saved: Weights) -> None:
    """A lazy module has no shapes until its first batch, and training may grow a buffer or first set it."""
    place = next(module.parameters(), torch.empty(0)).device
    for prefix, owner in module.named_modules():
        for name, tensor in (owner._parameters | owner._buffers).items():
            if (stored := saved.get(f"{prefix}.{name}".lstrip("."))) is None:
                continue
            if isinstance(tensor, UninitializedParameter | UninitializedBuffer):
                tensor.materialize(stored.shape)
            elif name in owner._buffers and (tensor is None or tensor.shape != stored.shape):
                setattr(owner, name, torch.empty_like(stored, device=place))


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
    """Counters, extra state and whatever has changed its shape come from the first."""
    mean = dict(many[0])
    for name, first in many[0].items():
        alike = all(name in weights and weights[name].shape == first.shape for weights in many)
        if alike and first.is_floating_point() and EXTRA not in name:
            mean[name] = torch.stack([weights[name] for weights in many]).mean(0)
    return mean

"""Ordinary torch modules that need care before one fixed loop can train them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy


def has_lazy_modules(task: nn.Module) -> bool:
    return any(map(is_lazy, [*task.parameters(), *task.buffers()]))


@contextmanager
def evaluation_mode(task: nn.Module) -> Iterator[None]:
    """Afterwards each module is in the mode that it was in, which `train()` would not honour."""
    modes = {module: module.training for module in task.modules()}
    task.eval()
    try:
        yield
    finally:
        task.train(modes[task])  # which a task may override
        for module, training in modes.items():
            module.training = training


def begin_training(task: nn.Module) -> None:
    resting = list(_resting(task))
    task.train()
    for module in resting:
        module.eval()
    for module in task.modules():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag):
            module.sparse = False  # Clipping, DDP and nearly all optimizers need dense gradients.
        if isinstance(module, _BatchNorm):
            _bear_single_values(module)


def _resting(parent: nn.Module) -> Iterator[nn.Module]:
    """Modules that were frozen and put in `eval()`, but not parts of a network that merely came so."""
    for module in parent.children():
        frozen = not any(parameter.requires_grad for parameter in module.parameters())
        if frozen and not module.training and (parent.training or isinstance(module, _BatchNorm)):
            yield module
        else:
            yield from _resting(module)


def _bear_single_values(norm: _BatchNorm) -> None:
    """One value has no variance, so an epoch's last batch may have to use the running statistics."""
    was_training = True

    def before(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        nonlocal was_training
        was_training = norm.training
        if inputs and inputs[0].numel() == inputs[0].shape[1]:
            norm.training = False

    def after(*_: Any) -> None:
        norm.training = was_training

    norm.register_forward_pre_hook(before)
    norm.register_forward_hook(after, always_call=True)


class Buffers:
    """Undoes what a failed batch did to a task's saved buffers, such as running statistics."""

    def __init__(self, task: nn.Module) -> None:
        saved = {id(tensor) for tensor in task.state_dict(keep_vars=True).values()}
        # By owner and name, since a task may put a new tensor in a buffer's place.
        self.places = [
            (owner, name)
            for owner in task.modules()
            for name, buffer in owner._buffers.items()
            if id(buffer) in saved
        ]

    def remember(self) -> None:
        buffers = [getattr(owner, name) for owner, name in self.places]
        self.before = [(buffer, buffer.clone()) for buffer in buffers]

    def roll_back(self) -> None:
        for (owner, name), (buffer, values) in zip(self.places, self.before, strict=True):
            setattr(owner, name, buffer.copy_(values))

"""`trainer.compile`: torch.compile for the training step, once for all shapes of batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
lazy from torch.fx.experimental import _config

from trainkit.engine.world import blocks


def compile_for_training(task: nn.Module) -> None:
    """Layer by layer, since those of one kind share their code, and in place, so that saved names stay."""
    _config.use_duck_shape = False  # Sizes that are equal in the first batch need not be so in the next.
    for module in list(blocks(task)) or [task]:
        module.forward = _compiled(module, module.forward)


def _compiled(module: nn.Module, plain: Callable[..., Any]) -> Callable[..., Any]:
    """Evaluation is too brief to repay compiling it too."""
    fast = torch.compile(plain, dynamic=True)
    return lambda *arguments, **options: (fast if module.training else plain)(*arguments, **options)

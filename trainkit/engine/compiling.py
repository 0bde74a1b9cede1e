"""`trainer.compile`: torch.compile for the training step, once for all shapes of batch."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
lazy from torch.fx.experimental import _config

from trainkit.engine.agreement import TOLERANCE, distance, reason
from trainkit.engine.world import World, blocks

log = logging.getLogger(__name__)


class Compiled:
    """Layer by layer, since those of one kind share their code, and in place, so that saved names stay."""

    def __init__(self, task: nn.Module) -> None:
        self.on = self.verified = False
        for module in list(blocks(task)) or [task]:
            module.forward = self._switch(module, module.forward)

    def _switch(self, module: nn.Module, plain: Callable[..., Any]) -> Callable[..., Any]:
        fast = torch.compile(plain, dynamic=True)

        def forward(*arguments: Any, **options: Any) -> Any:
            if not (self.on and module.training):  # Evaluation is too brief to repay compiling it too.
                return plain(*arguments, **options)
            # Sizes that are equal in this batch need not be so in the next.
            with _config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
                return fast(*arguments, **options)

        return forward

    def verify(self, gradients: Callable[[str], list[Tensor]], world: World) -> None:
        """Compiled dropout draws otherwise, so it may stray about as far as another plain draw does."""
        self.verified = True
        plain = gradients("first")
        allowed = TOLERANCE + 2 * distance(gradients("second"), plain)
        self.on, problem = True, None
        try:
            if distance(gradients("first"), plain) > allowed:
                problem = "their gradients differ from the plain ones"
        except Exception as error:  # A compiler has many ways to fail.
            problem = reason(error)
        if problem := next(filter(None, world.gather(problem)), None):
            self.on = False
            log.warning(f"Going on without compiled layers: {problem}.")

"""One of two processes that stay together, and run each command that they are sent without dropout."""

import json
import os
import sys
from contextlib import nullcontext, redirect_stdout

from trainkit.cli import main
from trainkit.engine import gradients
from trainkit.engine.world import World


def without_dropout(set_attribute):
    """Whatever a recipe calls its kinds of dropout, evaluation mode switches them off."""
    compute = gradients.Gradients.compute

    def in_evaluation_mode(self, *given):
        self.task.eval()
        return compute(self, *given)

    set_attribute(gradients.Gradients, "compute", in_evaluation_mode)


if __name__ == "__main__":
    without_dropout(setattr)
    with World.join() as world:
        World.join = lambda: nullcontext(world)
        for line in sys.stdin:
            folder, *arguments = json.loads(line)
            os.chdir(folder)
            with redirect_stdout(sys.stderr):
                status = main(arguments)
            print(status, flush=True)

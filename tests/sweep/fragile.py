"""A small task that can meet a mishap in mid-run, once."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil

from helpers import ROOT
from toy import Tagger

FRAGILE = [
    *("model._target_=sweep.fragile.Fragile", "data._target_=toy.Points", "model.dropout=0.2"),
    *("trainer.max_steps=12", "trainer.validate_every=4", "trainer.log_every=2", "trainer.device=cpu"),
]
ENVIRONMENT = {"PYTHONPATH": str(ROOT / "tests")}


class Fragile(Tagger):
    def __init__(self, fate: str = "none", armed: Path | None = None, **settings):
        super().__init__(**settings)
        self.fate, self.armed = fate, armed

    def after_update(self):
        """The mishap comes at step 6, for as long as the file `armed` exists."""
        super().after_update()
        if self.clock.step != 6 or not (self.armed and self.armed.exists()):
            return
        if self.fate == "raise":
            raise ValueError("[/bold] \x1b[31m broke")
        if self.fate == "exit":
            sys.exit(0)
        if self.fate == "vanish":
            os._exit(0)
        if self.fate == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fate == "warn":  # as Slurm does before a time limit
            self.armed.unlink()
            os.kill(os.getpid(), signal.SIGUSR2)
            time.sleep(1)
        if self.fate == "warn_all" and os.environ["RANK"] == "0":
            self.armed.unlink()
            job = psutil.Process().parent()
            for process in (job, *job.children()):
                process.send_signal(signal.SIGUSR2)
            time.sleep(1)
        if self.fate == "wait":
            self.armed.with_name(f"waiting-{os.getpid()}").touch()
            while self.armed.exists():
                time.sleep(0.01)

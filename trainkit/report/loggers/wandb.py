"""Weights & Biases."""

import os
from pathlib import Path
from typing import override

lazy import wandb

from trainkit.errors import InputError, require
from trainkit.report.base import Row
from trainkit.report.exhibits import Prepared
from trainkit.report.loggers.base import LoggedRun, Logger
from trainkit.report.text import tagged
from trainkit.runs.result import Result

UPLOAD = 15  # seconds that the end of a run allows. `wandb sync` sends whatever is left.


class WeightsAndBiases(Logger):
    @classmethod
    @override
    def check(cls) -> None:
        require("wandb", "wandb")
        online = wandb.setup(wandb.Settings(silent=True)).settings.mode in ("online", "shared")
        if online and not wandb.run and not wandb.login(prompt=False, verify=False):
            raise InputError("trainer.loggers: run `wandb login` first, or set WANDB_MODE=offline.")

    @override
    def start(self, run: LoggedRun) -> None:
        # W&B's folder has links that lead out of it, and a run that held one would be refused.
        folder = run.directory.parent if Path.cwd().is_relative_to(run.directory) else Path.cwd()
        self.run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", run.recipe.replace("/", "-")),
            dir=os.environ.get("WANDB_DIR", folder),
            id=run.id,
            name=os.environ.get("WANDB_NAME", run.directory.name),
            group=run.group,
            resume="allow",
            reinit="create_new",  # beside any run of the calling program's own
            settings=wandb.Settings(console="off", silent=True, finish_timeout=UPLOAD),
        )
        self.run.config.update(run.settings, allow_val_change=True)
        # W&B's own step counts calls. Using it for ours would hold each row back until the next.
        self.run.define_metric("*", step_metric="step")

    @override
    def record(self, row: Row) -> None:
        self.run.log({"step": row["step"], **tagged(row)})

    @override
    def samples(self, step: int, samples: list[Row]) -> None:
        self.exhibits(step, "valid", {"samples": samples})

    @override
    def exhibits(self, step: int, split: str, items: dict[str, Prepared]) -> None:
        for name, item in items.items():
            if not isinstance(item, list):
                self.run.log({"step": step, f"{split}/{name}": wandb.Image(item)})
            elif item:
                rows = [list(row.values()) for row in item]
                table = wandb.Table(list(item[0]), rows, allow_mixed_types=True)
                self.run.log({"step": step, f"{split}/{name}": table})

    @override
    def close(self, result: Result) -> None:
        self.run.summary.update({"status": result.status, **tagged({"split": "best", **result.valid})})
        self.run.finish(exit_code=1 if result.status == "failed" else 0)

"""From the names in `trainer.loggers` to reporters."""

from pathlib import Path

from trainkit.config.targets import locate
from trainkit.errors import InputError, suggest
from trainkit.report.base import Reporter
from trainkit.report.loggers.base import Logger
from trainkit.report.loggers.ledger import Ledger
from trainkit.report.loggers.mlflow import MLflow
from trainkit.report.loggers.relay import Relay
from trainkit.report.loggers.wandb import WeightsAndBiases
from trainkit.runs.directory import RunDirectory
from trainkit.runs.sweep import sweep_of

BUILT_IN: dict[str, type[Logger]] = {"mlflow": MLflow, "wandb": WeightsAndBiases}


def checked_loggers(names: list[str] | None, run: Path) -> dict[str, type[Logger]]:
    """Nothing is sent yet, and nothing inside the folder `run` is imported."""
    loggers: dict[str, type[Logger]] = {}
    for name in names or []:
        if name == "tensorboard":  # which every run has
            continue
        if name not in BUILT_IN and "." not in name:
            raise InputError(
                f"trainer.loggers: there is no logger {name!r}. {suggest(name, BUILT_IN)} "
                "Name your own as module.Class."
            )
        loggers[name] = BUILT_IN.get(name) or locate(name, Logger, "trainer.loggers", run)
        loggers[name].check()
    return loggers


def relays(loggers: dict[str, type[Logger]], run: RunDirectory) -> list[Reporter]:
    if not loggers:
        return []
    ledger, sweep = Ledger(lambda: run.path), sweep_of(run.path)
    return [Relay(name, cls, ledger, sweep) for name, cls in loggers.items()]

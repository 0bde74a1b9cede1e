"""MLflow, through its client, which leaves a program's own active run alone."""

import os
import re
import time
from contextlib import nullcontext
from typing import override

from filelock import FileLock
lazy from mlflow import MlflowClient
lazy from mlflow.entities import Metric, Param, RunTag

from trainkit.errors import require
from trainkit.report.base import Row
from trainkit.report.exhibits import Prepared, file_stem
from trainkit.report.loggers.base import LoggedRun, Logger
from trainkit.report.text import tagged
from trainkit.runs.result import Result

ID, GROUP = "trainkit.id", "trainkit.group"
STATUS = {"finished": "FINISHED", "pruned": "FINISHED", "interrupted": "KILLED"}
LONGEST_VALUE = 6000


class MLflow(Logger):
    @classmethod
    @override
    def check(cls) -> None:
        if require("mlflow", "mlflow").get_tracking_uri().startswith("sqlite"):
            require("alembic", "mlflow")

    @override
    def start(self, run: LoggedRun) -> None:
        # A sweep's jobs would otherwise each create the database, the experiment and their parent.
        with FileLock(run.sweep / ".mlflow.lock") if run.sweep else nullcontext():
            self.client = MlflowClient()
            self.experiment = self._experiment(run.recipe)
            parent = self._parent(run.group) if run.group else {}
        tags = {ID: run.id, "trainkit.directory": str(run.directory), **parent}
        self.id = self._find(run.id) or self._create(run.directory.name, tags)
        self.client.update_run(self.id, "RUNNING")
        stored = self.client.get_run(self.id).data
        self._log_settings(run, stored.params)
        # The store itself knows best what it has: a kill may have come mid-send, or it may be another store.
        histories = {key: self.client.get_metric_history(self.id, key) for key in stored.metrics}
        self.latest = {key: max(point.step for point in history) for key, history in histories.items()}
        self._log_rows(run.history)

    @override
    def record(self, row: Row) -> None:
        self._log_rows([row])

    @override
    def samples(self, step: int, samples: list[Row]) -> None:
        self.exhibits(step, "valid", {"samples": samples})

    @override
    def exhibits(self, step: int, split: str, items: dict[str, Prepared]) -> None:
        for name, item in items.items():
            file = f"{file_stem(split, name)}/step-{step:06d}"
            if not isinstance(item, list):
                self.client.log_image(self.id, item, f"{file}.png")
            elif item:
                table = {"columns": list(item[0]), "data": [list(row.values()) for row in item]}
                self.client.log_dict(self.id, table, f"{file}.json")

    @override
    def close(self, result: Result) -> None:
        if result.status == "finished":
            self.record({"step": result.step, "split": "best", **result.valid})
        self.client.set_tag(self.id, "trainkit.status", result.status)
        self.client.set_terminated(self.id, STATUS.get(result.status, "FAILED"))

    def _experiment(self, recipe: str) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return chosen
        found = self.client.get_experiment_by_name(name or recipe)
        return found.experiment_id if found else self.client.create_experiment(name or recipe)

    def _parent(self, group: str) -> dict[str, str]:
        """The tags that put a job under its sweep."""
        if (parent := self._find(group)) is None:
            parent = self._create(group, {ID: group})
            self.client.update_run(parent, "FINISHED")
        return {"mlflow.parentRunId": parent, GROUP: group}

    def _find(self, identity: str) -> str | None:
        found = self.client.search_runs([self.experiment], f"tags.`{ID}` = '{identity}'", max_results=1)
        return found[0].info.run_id if found else None

    def _create(self, name: str, tags: dict[str, str]) -> str:
        return self.client.create_run(self.experiment, tags=tags, run_name=name).info.run_id

    def _log_settings(self, run: LoggedRun, stored: dict[str, str]) -> None:
        """A parameter cannot change, so what a resume altered becomes a tag."""
        values = {_legal(key): str(value)[:LONGEST_VALUE] for key, value in run.settings.items()}
        new = [Param(key, value) for key, value in values.items() if key not in stored]
        changed = [
            RunTag(f"changed.{key}", values[key])
            for key in stored
            if values.get(key, stored[key]) != stored[key]
        ]
        self.client.log_batch(self.id, params=new, tags=changed, synchronous=True)

    def _log_rows(self, rows: list[Row]) -> None:
        points, now = [], int(1000 * time.time())
        for row in rows:
            for tag, value in tagged(row).items():
                key = _legal(tag)
                if row["step"] > self.latest.get(key, -1):
                    points.append(Metric(key, float(value), now, row["step"]))
                    self.latest[key] = row["step"]
        if points:
            self.client.log_batch(self.id, points, synchronous=True)


def _legal(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))

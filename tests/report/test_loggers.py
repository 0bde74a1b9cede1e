"""Loggers, against the real libraries: MLflow on a local store, and W&B offline."""

import json
import os
import shutil
import signal
import struct
import sys
from pathlib import Path

import pytest

from trainkit.report.loggers import relay

from helpers import assert_same_run, cli, metrics, refused, result
from toy import TOY

CODE = """
import json, sys, threading, torch
from pathlib import Path
from trainkit import Logger
from toy import Tagger

class Drawing(Tagger):
    def score(self, records):
        return {"hits@5": 0.5, "nothing": float("nan")}

    def illustrate(self, records):
        return {"picture": torch.full((4, 6, 3), 0.2), "table": [{"text": "a", "n": 1}, {"text": 2}]}

class Diary(Logger):
    def start(self, run):
        self.run = run

    def record(self, row):
        if Path("broken").exists() and row["step"] == 3:
            raise ConnectionError("the server is down")
        with open("diary.jsonl", "a") as file:
            print(json.dumps({"id": self.run.id, "group": self.run.group, "row": row}), file=file)

class Leaving(Logger):
    def start(self, run):
        sys.exit(1)

class Hanging(Logger):
    release = threading.Event()

    def record(self, row):
        self.release.wait()
"""
SETTINGS = "max_steps=8", "log_every=1", "save_every=4", "validate_every=4"
RUN = "train", "model._target_=logged.Drawing", *TOY[1:], *(f"trainer.{setting}" for setting in SETTINGS)
STEPS = list(range(1, 9))


@pytest.fixture(autouse=True)
def offline(tmp_path, in_empty_folder, monkeypatch):
    """No library may reach a server, or the user's own settings."""
    Path("logged.py").write_text(CODE)
    monkeypatch.delitem(sys.modules, "logged", raising=False)
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    environment = {
        "DO_NOT_TRACK": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "NETRC": "netrc",
    }
    environment |= {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)


def diary():
    return [json.loads(line) for line in Path("diary.jsonl").read_text().splitlines()]


def repeat_steps(monkeypatch, *arguments):
    """Stop a run after step 6, and leave it only the checkpoint of step 4, as a kill would."""
    monkeypatch.setenv("TOY_SIGNAL", f"{signal.SIGTERM} 5 train 0")
    cli(*RUN, *arguments, "hydra.run.dir=run", status=143)
    shutil.rmtree("run/checkpoints/step-000006")


def test_a_resume_continues_one_record_without_doubled_steps(monkeypatch):
    repeat_steps(monkeypatch, "trainer.loggers=[logged.Diary]")
    Path("run").rename("moved")
    cli("resume", "moved")
    rows = [{k: v for k, v in entry["row"].items() if "speed/" not in k} for entry in diary()]
    assert rows == metrics("moved")
    assert [(entry["id"], entry["group"]) for entry in diary()] == [(diary()[0]["id"], None)] * len(rows)


def test_a_resume_sends_what_a_failed_logger_missed(monkeypatch):
    Path("broken").touch()
    repeat_steps(monkeypatch, "trainer.loggers=[logged.Diary]")
    assert "logged.Diary failed and is switched off: ConnectionError" in Path("run/train.log").read_text()
    Path("broken").unlink()
    cli("resume", "run")
    assert [entry["row"]["step"] for entry in diary() if entry["row"]["split"] == "train"] == STEPS


def test_loggers_that_exit_or_hang_cost_the_run_nothing(monkeypatch):
    monkeypatch.setattr(relay, "PATIENCE", 0.1)
    cli(*RUN, "data.noise=0.1", "hydra.run.dir=plain")
    out = cli(
        *RUN, "data.noise=0.1", "trainer.loggers=[logged.Leaving,logged.Hanging]", "hydra.run.dir=run"
    ).out
    sys.modules["logged"].Hanging.release.set()
    assert "logged.Leaving failed" in out and "logged.Hanging has not finished" in out
    assert_same_run("run", "plain")


@pytest.mark.parametrize("command", ["train", "check"])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mlflw", "Did you mean mlflow?"),
        ("logged.Drawing", "not a subclass"),
        ("wandb", "install '.[wandb]'"),
    ],
)
def test_a_wrong_logger_is_refused_before_the_run(monkeypatch, command, name, message):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert message in refused(command, *RUN[1:], f"trainer.loggers=[{name}]", "hydra.run.dir=run")
    assert not Path("run").exists()


def test_a_stored_run_cannot_bring_its_own_logger(monkeypatch):
    cli("train", *TOY, "trainer.max_steps=1", "hydra.run.dir=run")
    Path("run/brought.py").write_text("open('imported', 'w')")
    refused("resume", "run", "trainer.loggers=[run.brought.Logger]")
    monkeypatch.chdir("run")
    refused("resume", ".", "trainer.loggers=[brought.Logger]")
    assert not list(Path("..").rglob("imported"))


def test_mlflow(monkeypatch):
    from mlflow import MlflowClient

    repeat_steps(monkeypatch, "trainer.loggers=[mlflow]")
    ledger = json.loads(Path("run/loggers.json").read_text())
    Path("run/loggers.json").write_text(json.dumps({"id": ledger["id"]}))  # as if killed before noting any
    assert "logger" not in cli("resume", "run", "trainer.clip=2").out
    client = MlflowClient()
    [run] = client.search_runs([client.get_experiment_by_name("run").experiment_id])
    points = sorted((p.step, p.value) for p in client.get_metric_history(run.info.run_id, "train/loss"))
    assert [step for step, _ in points] == STEPS and points[-1][1] == metrics("run", "train")[-1]["loss"]
    assert run.info.status == "FINISHED" and run.data.metrics["test/hits_at_5"] == 0.5
    assert run.data.metrics["best/loss"] == result("run")["valid"]["loss"]
    assert (run.data.params["trainer.clip"], run.data.tags["changed.trainer.clip"]) == ("1.0", "2.0")
    files = {path.relative_to(path.parents[1]).as_posix() for path in Path("mlruns").rglob("step-*")}
    assert {"valid-samples/step-000004.json", "test-picture/step-000008.png"} <= files


def wandb_records():
    """The records in the offline logs, which are in LevelDB's format."""
    from wandb.proto.wandb_internal_pb2 import Record

    for file in sorted(Path().glob("wandb/offline-run-*/*.wandb")):
        content, place, parts = file.read_bytes(), 7, b""
        while place + 7 <= len(content):
            _, length, kind = struct.unpack_from("<IHB", content, place)
            parts += content[place + 7 : place + 7 + length]
            place += 7 + length
            if -place % 32768 < 7:
                place += -place % 32768
            if kind in (1, 4):  # whole, or the last part
                yield Record.FromString(parts)
                parts = b""


def test_wandb(monkeypatch):
    import wandb

    try:
        repeat_steps(monkeypatch, "trainer.loggers=[wandb]")
        assert "logger" not in cli("resume", "run").out
    finally:
        wandb.teardown()
    records = list(wandb_records())
    assert len({record.run.run_id for record in records if record.HasField("run")}) == 1
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
    ]
    losses = [(row["step"], row["train/loss"]) for row in rows if "train/loss" in row]
    assert losses == [(row["step"], row["loss"]) for row in metrics("run", "train")]
    assert all(any(key in row for row in rows) for key in ("valid/samples", "test/picture", "test/table"))
    assert ("optimizer.lr", "0.02") in [(i.key, i.value_json) for r in records for i in r.config.update]


def test_a_sweep_is_a_group():
    from mlflow import MlflowClient

    loggers = "trainer.loggers=[mlflow,wandb]"
    cli(*RUN, "-m", "seed=1,2", loggers, "hydra.launcher.n_jobs=2", "hydra.sweep.dir=sweep")
    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("run").experiment_id])
    [parent] = [run for run in runs if not run.data.params]
    jobs = {run.data.params["seed"]: run.data.tags["mlflow.parentRunId"] for run in runs if run.data.params}
    assert jobs == {"1": parent.info.run_id, "2": parent.info.run_id}
    records = list(wandb_records())
    named = {(record.run.run_id, record.run.run_group) for record in records if record.HasField("run")}
    assert [group for _, group in named] == [parent.info.run_name] * 2

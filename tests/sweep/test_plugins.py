"""Hydra's launchers and sweepers."""

import json
import re
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from sweep.fragile import ENVIRONMENT, FRAGILE

from trainkit.engine.signals import handled
from trainkit.sweep import remote

from helpers import assert_same_run, cli, refused, result

pytest.importorskip("hydra_plugins.hydra_submitit_launcher")

SWEEP = ["train", *FRAGILE, "-m", "hydra.sweep.dir=sweep"]


def test_submitit_requeues_a_job_that_is_warned_and_serves_a_resume(armed, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])
    launcher = ["hydra/launcher=submitit_local", "hydra.launcher.timeout_min=50"]
    cli(*SWEEP, *launcher, "model.fate=warn", f"model.armed={armed}")
    assert re.search("resuming after step [67]", Path("sweep/0/train.log").read_text())
    cli("train", *FRAGILE, "hydra.run.dir=single")
    assert_same_run("single", "sweep/0")

    Path("sweep").rename("moved")
    assert "through LocalLauncher" in cli("resume", "moved", "trainer.max_steps=14").out
    assert result("moved/0")["step"] == 14
    assert len(list(Path("moved/.submitit").glob("[0-9]*"))) == 2
    assert json.loads(Path("moved/sweep.json").read_text())["launcher"]["timeout_min"] == 50


def test_submitits_warning_saves_a_job_of_several_processes(armed):
    launcher = ["hydra/launcher=submitit_local", "hydra.launcher.timeout_min=50"]
    cli(*SWEEP, *launcher, "trainer.processes=2", "model.fate=warn_all", f"model.armed={armed}")
    assert re.search("resuming after step [67]", Path("sweep/0/train.log").read_text())
    assert result("sweep/0")["status"] == "finished"


RUNNING = "JobState=RUNNING Reason=None Restarts=0 PreemptTime=None"
CANCELLED = RUNNING.replace("RUNNING", "COMPLETING")


@pytest.mark.parametrize(
    ("number", "shown", "expected"),
    [
        (signal.SIGUSR2, RUNNING, "requeued"),
        (signal.SIGUSR2, CANCELLED, "ended"),
        (signal.SIGTERM, CANCELLED, "ended"),
        (signal.SIGTERM, RUNNING, "ended"),  # scancel --signal=TERM
        (signal.SIGTERM, "", "ended"),
        (signal.SIGINT, RUNNING, "ended"),
        (signal.SIGTERM, RUNNING.replace("Time=None", "Time=2027-01-06T06:40:00"), "requeued"),
        (signal.SIGTERM, CANCELLED.replace("Reason=None", "Reason=TimeLimit"), "requeued"),
        (signal.SIGTERM, CANCELLED.replace("Restarts=0", "Restarts=1"), "left to Slurm"),
    ],
)
def test_a_preempted_job_is_requeued_and_a_cancelled_one_is_not(number, shown, expected, monkeypatch):
    Path("scontrol").write_text(f"#!/bin/sh\necho JobId=7 {shown}\n")
    Path("scontrol").chmod(0o755)
    for name, value in {"PATH": Path.cwd(), "SUBMITIT_EXECUTOR": "slurm", "SLURM_JOB_ID": 7}.items():
        monkeypatch.setenv(name, str(value))
    Path(remote.TICKET).write_text("ticket")

    def stopped(*_):
        with handled(lambda _: None):
            signal.raise_signal(number)
        return 143

    monkeypatch.setattr(remote, "run_job", stopped)
    with handled(lambda _: sys.exit("requeued")):  # as submitit's handler does
        try:
            outcome = {143: "ended"}[remote.run_remote_job(Path(), "ticket", 0)]
        except SystemExit as leaving:
            outcome = "left to Slurm" if leaving.code == 143 else leaving.code
    assert outcome == expected


def test_a_cluster_gets_no_job_with_a_mistake():
    slurm = ["train", "+recipe=translation", "-m", "hydra/launcher=submitit_slurm"]
    Path("a.csv").touch()
    assert "b.csv" in refused(*slurm, "data.train=a.csv,b.csv")
    assert "Did you mean partition?" in refused(*slurm, "hydra.launcher.partitoin=gpu")
    assert "trainer.processes" in refused(*slurm, "hydra.launcher.tasks_per_node=2")


class Doubling(Sweeper):
    """Tries two rates, and then twice the better one."""

    __module__ = "hydra_plugins.doubling"

    def setup(self, **context):
        self.launcher = Plugins.instance().instantiate_launcher(**context)

    def sweep(self, arguments):
        key, rates = arguments[0].split("=")
        returns = self.launcher.launch([[f"{key}={rate}"] for rate in rates.split(",")], 0)
        _, best = min(zip((each.return_value for each in returns), rates.split(","), strict=True))
        self.launcher.launch([[f"{key}={2 * float(best)}"]], 2)


def test_another_sweeper_chooses_jobs_by_their_scores(monkeypatch):
    monkeypatch.setitem(sys.modules, Doubling.__module__, SimpleNamespace(Doubling=Doubling))
    Plugins.instance().register(Doubling)
    Path("conf/hydra/sweeper").mkdir(parents=True)
    Path("conf/hydra/sweeper/doubling.yaml").write_text("_target_: hydra_plugins.doubling.Doubling\n")
    out = cli(*SWEEP, "hydra/sweeper=doubling", "optimizer.lr=1e-6,0.02").out
    assert "job 2 finished  optimizer.lr=0.04" in out

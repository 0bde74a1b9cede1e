"""Real processes over gloo, on loopback."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from helpers import (
    TINY,
    assert_close_run,
    assert_same_run,
    cli,
    result,
    start_process,
    wait_until,
)
from toy import TOY

# 37 examples in batches of 9 leave a batch of one.
RUN = [*TOY, "data.count=37", "trainer.max_steps=12", "trainer.log_every=2", "trainer.validate_every=4"]


@pytest.mark.parametrize(("count", "strategy"), [(2, "ddp"), (3, "fsdp")])
def test_any_number_of_processes_gives_one_curve(count, strategy):
    settings = *RUN, "trainer.ema=0.5", "trainer.keep_best=2"
    cli("train", *settings, "hydra.run.dir=one")
    many = f"trainer.processes={count}", f"trainer.strategy={strategy}", "trainer.micro_batches=2"
    cli("train", *settings, *many, "hydra.run.dir=many")
    assert_close_run("many", "one")


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_a_run_moves_between_one_process_and_two(strategy):
    settings = (
        *TINY,
        "model.dropout=0",
        "scheduler=constant",
        "trainer.log_every=2",
        "trainer.validate_every=2",
    )
    cli("train", *settings, "trainer.max_steps=6", "hydra.run.dir=one")
    cli("train", *settings, "trainer.max_steps=2", "hydra.run.dir=run")
    cli("resume", "run", "trainer.max_steps=4", "trainer.processes=2", f"trainer.strategy={strategy}")
    cli("resume", "run", "trainer.max_steps=6", "trainer.processes=1")
    assert_close_run("run", "one")


def test_a_killed_or_signalled_rank_stops_the_others_and_resume_is_exact(monkeypatch):
    settings = *RUN, "trainer.processes=3", "model.dropout=0.2", "trainer.save_every=3"
    cli("train", *settings, "hydra.run.dir=alone")
    monkeypatch.setenv("TOY_SIGNAL", "9 5 train 1")
    assert "trainkit resume run" in cli("train", *settings, "hydra.run.dir=run", status=1).err
    Path("signalled").unlink()
    monkeypatch.setenv("TOY_SIGNAL", "15 8 valid 2")
    cli("resume", "run", status=143)
    cli("resume", "run")
    assert_same_run("run", "alone")


def test_processes_die_with_their_parent():
    process = start_process(
        "train", *RUN, "trainer.max_steps=1000000", "trainer.processes=2", "hydra.run.dir=run"
    )
    wait_until(Path("run/result.json").exists)
    children = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGKILL), process.wait()
    assert len(children) == 2
    wait_until(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children), 20)


def test_torchrun_restarts_into_the_same_run():
    cli("train", *RUN, "hydra.run.dir=one")
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1", "--standalone"
    command = [sys.executable, *torchrun, "--local-addr=127.0.0.1", "-m", "trainkit", "train", *RUN]
    environment = os.environ | {"TOY_SIGNAL": "9 9 train 1", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    [run] = Path("outputs/run").iterdir()
    assert "resuming after step" in done.stdout and done.stdout.count("Finished at") == 1
    assert result(run)["status"] == "finished"
    assert_close_run(run, "one")

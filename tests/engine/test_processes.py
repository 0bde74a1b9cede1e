"""Real processes over gloo, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from trainkit.engine.agreement import distance

from helpers import (
    RECIPES,
    TINY,
    assert_close_run,
    assert_same_run,
    cli,
    metrics,
    quick,
    result,
    start_process,
    wait_until,
    weights,
)
from pair import without_dropout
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


def test_two_agents_restart_after_a_worker_dies():
    """Their counts of restarts differ, since only one of them saw a failure."""
    cli("train", *RUN, "hydra.run.dir=one")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        meeting = (
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint=127.0.0.1:{probe.getsockname()[1]}",
            "--rdzv-id=job",
        )
    torchrun = "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=2", "--local-addr=127.0.0.1"
    command = [sys.executable, *torchrun, *meeting, "-m", "trainkit", "train", *RUN]
    environment = os.environ | {"TOY_SIGNAL": "9 9 train 1", "GLOO_SOCKET_IFNAME": "lo"}
    agents = [subprocess.Popen(command, env=environment) for _ in range(2)]
    try:
        assert [agent.wait(200) for agent in agents] == [0, 0]
    finally:
        for agent in agents:
            agent.terminate()
    [run] = Path("outputs/run").iterdir()
    assert Path("signalled").exists()
    assert_close_run(run, "one")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two processes that run commands together. Starting two for each command would take minutes."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    shared = os.environ | place | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = []

    def run(*arguments):
        if not workers:
            for rank in "01":
                workers.append(
                    subprocess.Popen([sys.executable, "-m", "pair"], env=shared | {"RANK": rank}, **pipes)
                )
        for worker in workers:
            print(json.dumps([str(Path.cwd()), *arguments]), file=worker.stdin, flush=True)
        if (statuses := [worker.stdout.readline() for worker in workers]) != ["0\n", "0\n"]:
            close()
            pytest.fail(f"The processes ended with {statuses}.")

    def close():
        while workers:
            workers[-1].kill()
            workers.pop().communicate()

    yield run
    close()


# Their losses or distortions mix the examples of a batch, and a process sees only its slice.
MIXING = ("recommend_pretrain", "speech_pretrain", "speech_ctc")


@pytest.mark.parametrize("recipe", RECIPES)
def test_in_every_recipe_each_parameter_moves_and_two_processes_follow_one(pair, monkeypatch, recipe):
    settings = *quick(recipe), "optimizer=sgd", "optimizer.lr=0.05", "scheduler=constant", "trainer.ema=null"
    settings += (
        "trainer.max_steps=3",
        "trainer.keep_every=1",
        "trainer.validate_every=100%",
        "trainer.log_every=1",
    )
    settings += "trainer.precision=fp32", "trainer.validate_examples=4"
    without_dropout(monkeypatch.setattr)
    cli("train", *settings, "hydra.run.dir=one")
    for strategy in ("ddp", "fsdp"):
        pair("train", *settings, f"trainer.strategy={strategy}", f"hydra.run.dir={strategy}")
        ours, theirs = moves(strategy), moves("one")
        assert ours.keys() == theirs.keys() and ours
        if recipe not in MIXING:
            assert distance(list(ours.values()), list(theirs.values())) < 0.01
            assert metrics(strategy, "valid")[-1]["loss"] == pytest.approx(
                metrics("one", "valid")[-1]["loss"], 1e-3
            )


def moves(run):
    """How far each tensor that changed went in the second and third step."""
    first, last = (load_file(f"{run}/checkpoints/step-{step:06d}/model.safetensors") for step in (1, 3))
    return {
        name: (last[name] - first[name]).float() for name in first if not torch.equal(first[name], last[name])
    }


def test_fsdp_trains_a_gru_and_gathers_layers_in_half_precision(pair):
    settings = *quick("keyphrase"), "model.encoder=gru", "trainer.max_steps=3", "trainer.keep_every=1"
    cli("train", *settings, "hydra.run.dir=one")
    pair("train", *settings, "trainer.strategy=fsdp", "trainer.precision=bf16", "hydra.run.dir=run")
    assert moves("run").keys() == moves("one").keys() and any("weight_hh" in name for name in moves("run"))
    assert {tensor.dtype for tensor in weights("run").values() if tensor.is_floating_point()} == {
        torch.float32
    }

"""Run with `pytest -m cuda`. Only the test of moving batches runs without a GPU."""

import signal
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from trainkit.engine.agreement import distance
from trainkit.engine.device import Device, map_tensors
from trainkit.engine.loop import Loop
from trainkit.engine.parallel import Parallel
from trainkit.nn import varlen
from trainkit.nn.packing import Packing
from trainkit.nn.transformer import Stack

from helpers import RECIPES, TINY, assert_close_run, cli, count_calls, metrics, quick, result
from toy import TOY, Tagger

RUN = "trainer.max_steps=12", "trainer.log_every=3", "trainer.validate_every=6"


def test_every_tensor_of_a_batch_is_moved():
    batch = {"packed": [Packing.of([2, 3])], "pair": (torch.ones(1), "text")}
    moved = map_tensors(batch, lambda x: x.to("meta"))
    assert moved["packed"][0].mask.is_meta and moved["pair"][0].is_meta and moved["pair"][1] == "text"
    assert batch["packed"][0].mask.is_cpu


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_each_precision_follows_the_cpu(precision):
    cli("train", *TINY, *RUN, "model.dropout=0", "hydra.run.dir=cpu")
    cli(
        "train",
        *TINY,
        *RUN,
        "model.dropout=0",
        "trainer.device=cuda",
        f"trainer.precision={precision}",
        "hydra.run.dir=gpu",
    )
    for ours, theirs in zip(metrics("gpu", "train"), metrics("cpu", "train"), strict=True):
        assert [ours["loss"], ours["grad_norm"]] == pytest.approx([theirs["loss"], theirs["grad_norm"]], 0.1)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_resume(monkeypatch, precision):
    settings = *TOY, *RUN, "model.dropout=0.2", "trainer.device=cuda", f"trainer.precision={precision}"
    cli("train", *settings, "hydra.run.dir=alone")
    monkeypatch.setenv("TOY_SIGNAL", f"{signal.SIGTERM:d} 4 train 0")
    cli("train", *settings, "hydra.run.dir=run", status=143)
    cli("resume", "run")
    assert_close_run("run", "alone")


@pytest.mark.cuda
def test_really_running_out_of_memory(monkeypatch):
    settings = *TOY, *RUN, "trainer.device=cuda", "trainer.precision=fp32"
    cli("train", *settings, "hydra.run.dir=whole")
    logits, share = Tagger.logits, 2**30 // 6

    def greedy(self, batch):
        torch.empty(share * len(batch[2]), dtype=torch.uint8, device="cuda")
        return logits(self, batch)

    monkeypatch.setattr(Tagger, "logits", greedy)
    torch.cuda.empty_cache()  # A cap leaves the rest of the card to other tests.
    torch.cuda.set_per_process_memory_fraction(
        (torch.cuda.memory_reserved() + 2**30) / torch.cuda.mem_get_info()[1]
    )
    try:
        assert "Out of memory" in cli("train", *settings, "hydra.run.dir=sliced").out
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_close_run("sliced", "whole")


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_trains_resumes_and_evaluates(recipe):
    cli("train", *quick(recipe, "cuda"), *RUN, "hydra.run.dir=run")
    cli("resume", "run", "trainer.max_steps=16", "trainer.patience=null")
    cli("evaluate", "run")
    assert result("run")["step"] == 16 and metrics("run", "train")[-1]["loss"] > 0


@pytest.mark.cuda
@pytest.mark.parametrize("causal", [False, True])
def test_attention_on_packed_rows_equals_attention_on_padded_ones(monkeypatch, causal):
    stack = Stack(1, 64, 2, 64, 0.0, causal=causal, cross=True).cuda()
    device = Device(torch.device("cuda"), "bf16")
    own, other = (device.move(Packing.of(lengths).rounded(300)) for lengths in ([300, 7, 90], [5, 200, 290]))
    x, source = (torch.randn(len(packing.cells), 64, device="cuda") for packing in (own, other))
    calls, found = count_calls(monkeypatch, varlen, "attend"), []
    for shortest in (0, 10**6):
        monkeypatch.setattr(varlen, "SHORTEST", shortest)
        with device.autocast():
            out = stack(x, own, (source, other))[own.real]
        found.append([out, *torch.autograd.grad((out * x[own.real]).sum(), list(stack.parameters()))])
    assert len(calls) >= 2
    assert max(distance([ours], [theirs]) for ours, theirs in zip(*found, strict=True)) < 0.05


@pytest.mark.cuda
def test_more_processes_than_gpus_are_refused_with_the_reason(capfd):
    count = torch.cuda.device_count() + 1
    cli("train", *TOY, "trainer.device=cuda:0", f"trainer.processes={count}", status=2)
    assert f"{count} processes need a GPU each" in capfd.readouterr().err


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_step_waits_for_the_gpu_once(monkeypatch, recipe):
    waits, update = [], Loop.update

    def watched(*given):
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            votes = update(*given)
            torch.cuda.set_sync_debug_mode("default")
        found = [warning for warning in caught if "called a synchronizing" in str(warning.message)]
        waits.append([f"{Path(w.filename).name}:{w.lineno}" for w in found if "streams.py" not in w.filename])
        return votes

    monkeypatch.setattr(Loop, "update", watched)
    cli("train", *quick(recipe, "cuda"), *RUN, "trainer.cuda_graphs=false")
    assert len(waits) == 12 and not {*step for step in waits[1:]}


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", RECIPES)
def test_sharded_layers_train_and_validate_in_half_precision(monkeypatch, recipe):
    """In a group of one process, which one GPU can show."""
    settings = *quick(recipe, "cuda"), *RUN, "trainer.cuda_graphs=false", "optimizer=adamw"
    cli("train", *settings, "hydra.run.dir=whole")
    init = Parallel.__init__

    def sharded(self, task, strategy, device, world):
        init(self, task, strategy, device, world)
        world.shard(self.module, device.place, device.dtype)
        self.sharded = True

    monkeypatch.setattr(Parallel, "__init__", sharded)
    dist.init_process_group("cpu:gloo,cuda:nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        cli("train", *settings, "hydra.run.dir=sharded")
    finally:
        dist.destroy_process_group()
    assert metrics("sharded", "valid")[-1]["loss"] == pytest.approx(
        metrics("whole", "valid")[-1]["loss"], 0.05
    )

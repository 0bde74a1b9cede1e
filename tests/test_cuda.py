"""Run with `pytest -m cuda`. Only the test of moving batches runs without a GPU."""

import signal

import pytest
import torch

from trainkit.engine.device import move
from trainkit.nn.packing import Packing

from helpers import TINY, assert_close_run, cli, metrics
from toy import TOY, Tagger

RUN = "trainer.max_steps=12", "trainer.log_every=3", "trainer.validate_every=6"


def test_every_tensor_of_a_batch_is_moved():
    batch = {"packed": [Packing.of([2, 3])], "pair": (torch.ones(1), "text")}
    moved = move(batch, torch.device("meta"))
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
    logits, share = Tagger.logits, torch.cuda.mem_get_info()[0] // 6

    def greedy(self, batch):
        torch.empty(share * len(batch[2]), dtype=torch.uint8, device="cuda")
        return logits(self, batch)

    monkeypatch.setattr(Tagger, "logits", greedy)
    assert "Out of memory" in cli("train", *settings, "hydra.run.dir=sliced").out
    assert_close_run("sliced", "whole")

"""Run with `pytest -m cuda`. Only the test of moving batches runs without a GPU."""

import signal
import warnings
from pathlib import Path

import pytest
import torch

from trainkit.engine.device import map_tensors
from trainkit.engine.graphs import Graphs
from trainkit.engine.loop import Loop
from trainkit.nn.packing import Packing

from helpers import RECIPES, TINY, assert_close_run, cli, metrics, quick, result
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
    logits, share = Tagger.logits, torch.cuda.mem_get_info()[0] // 6

    def greedy(self, batch):
        torch.empty(share * len(batch[2]), dtype=torch.uint8, device="cuda")
        return logits(self, batch)

    monkeypatch.setattr(Tagger, "logits", greedy)
    assert "Out of memory" in cli("train", *settings, "hydra.run.dir=sliced").out
    assert_close_run("sliced", "whole")


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_trains_resumes_and_evaluates(recipe):
    cli("train", *quick(recipe, "cuda"), *RUN, "hydra.run.dir=run")
    cli("resume", "run", "trainer.max_steps=16", "trainer.patience=null")
    cli("evaluate", "run")
    assert result("run")["step"] == 16 and metrics("run", "train")[-1]["loss"] > 0


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", ["translation", "hf_seq2seq", "recommend"])
def test_replayed_steps_equal_plain_ones(monkeypatch, recipe):
    recorded, record = [], Graphs._record
    monkeypatch.setattr(Graphs, "_record", lambda *given: recorded.append(1) or record(*given))
    settings = *quick(recipe, "cuda"), "trainer.max_epochs=4", "trainer.precision=fp32", "optimizer=sgd"
    settings += "trainer.validate_every=100%", "trainer.log_every=10%", "optimizer.lr=0.01"
    cli("train", *settings, "hydra.run.dir=plain")
    assert not recorded
    cli("train", *settings, "trainer.cuda_graphs=true", "hydra.run.dir=replayed")
    assert 0 < len(recorded) < result("replayed")["step"] / 2
    for ours, theirs in zip(metrics("replayed", "train"), metrics("plain", "train"), strict=True):
        assert [ours["loss"], ours["grad_norm"]] == pytest.approx([theirs["loss"], theirs["grad_norm"]], 1e-3)


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", ["translation", "recommend"])
def test_a_step_waits_for_the_gpu_once(monkeypatch, recipe):
    waits, update = [], Loop.update

    def watched(self):
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            rate = update(self)
            torch.cuda.set_sync_debug_mode("default")
        waits.append([Path(w.filename).name for w in caught if "called a synchronizing" in str(w.message)])
        return rate

    monkeypatch.setattr(Loop, "update", watched)
    cli("train", *quick(recipe, "cuda"), *RUN)
    assert waits[1:] == [["streams.py"]] * 11

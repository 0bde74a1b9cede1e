"""Recorded steps, on an imitation of CUDA graphs and on a GPU."""

import pytest

from trainkit import Loss
from trainkit.engine.graphs import Graphs, OptimizerGraph
from trainkit.tasks.seq2seq.model import Transformer

from helpers import TINY, cli, count_calls, metrics, quick
from imitation import imitate_graphs


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    if request.param == "cpu":
        imitate_graphs(monkeypatch)
    return request.param


def assert_same_curve(first, second, tolerance):
    for ours, theirs in zip(metrics(first, "train"), metrics(second, "train"), strict=True):
        assert [ours["loss"], ours["grad_norm"]] == pytest.approx(
            [theirs["loss"], theirs["grad_norm"]], tolerance
        )


@pytest.mark.parametrize(
    ("recipe", "optimizer"), [("translation", "muon"), ("hf_seq2seq", "adamw"), ("recommend", "adamw")]
)
def test_replayed_steps_equal_plain_ones(monkeypatch, device, recipe, optimizer):
    if (recipe, device) == ("hf_seq2seq", "cpu"):
        pytest.skip("On a CPU it picks out the real targets, which no recording can.")
    passes, updates = (
        count_calls(monkeypatch, Graphs, "_run"),
        count_calls(monkeypatch, OptimizerGraph, "_replay"),
    )
    settings = *quick(recipe, device), f"optimizer={optimizer}", "optimizer.lr=1e-3", "model.dropout=0"
    settings += "trainer.max_steps=40", "trainer.validate_every=100%"
    settings += (
        "trainer.log_every=20",
        *(["model.item_dropout=0", "model.width=8", "model.feedforward=8"] if recipe == "recommend" else []),
    )
    cli("train", *settings, "trainer.cuda_graphs=false", "hydra.run.dir=plain")
    assert not passes
    assert "Going on without" not in cli("train", *settings, "hydra.run.dir=replayed").out
    assert min(len(passes), len(updates)) > 8
    assert_same_curve("replayed", "plain", 0.03)


@pytest.mark.parametrize("fault", ["reads", "remembers"])
def test_a_recording_that_fails_or_differs_steps_aside(monkeypatch, device, fault):
    settings = (
        *TINY,
        "trainer.log_every=10",
        "trainer.validate_every=100%",
        "trainer.max_steps=40",
        f"trainer.device={device}",
        "model.dropout=0",
    )
    forward = Transformer.forward

    def faulty(self, batch):
        loss = forward(self, batch)
        factor = int(loss.count) if fault == "reads" else len("".join(batch.texts[:1])) ** 4
        return Loss(loss.total * factor, loss.count * factor)

    monkeypatch.setattr(Transformer, "forward", faulty)
    monkeypatch.setattr("trainkit.commands.assemble.check_sums", lambda *_: None)
    cli("train", *settings, "trainer.cuda_graphs=false", "hydra.run.dir=plain")
    assert cli("train", *settings, "hydra.run.dir=run").out.count("Going on without CUDA graphs") == 1
    if fault == "reads":
        assert_same_curve("run", "plain", 0.03)

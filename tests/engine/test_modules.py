"""Ordinary torch in a user's model."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pytest
import torch
from torch import nn

from trainkit import InputError
from trainkit.config.signatures import convert, members, parameters
from trainkit.engine.modules import begin_training, evaluation_mode
from trainkit.engine.weights import extra_state, load
from trainkit.settings import Trainer, direction

from helpers import assert_same_run, cli, metrics, refused, result, weights
from toy import TOY, Points, Tagger

if TYPE_CHECKING:
    from decimal import Decimal

RUN = *TOY, "trainer.max_steps=8", "trainer.log_every=1", "trainer.validate_every=2"


def train(run, *overrides, status=0):
    return cli("train", *RUN, *overrides, f"hydra.run.dir={run}", status=status)


def adding(monkeypatch, change):
    """Have `change(task)` end the toy's constructor."""
    init = Tagger.__init__

    def changed(self, batch_norm=False):
        init(self, batch_norm=batch_norm)
        change(self)

    monkeypatch.setattr(Tagger, "__init__", changed)


class Memory(nn.Module):
    """Its output depends on extra state, on a buffer that grows and on one that starts as None."""

    def __init__(self):
        super().__init__()
        self.seen = {"batches": 0, "last": torch.zeros(1)}
        self.register_buffer("bank", torch.zeros(0))
        self.register_buffer("first", None)

    def forward(self, x):
        if self.training:
            self.seen = {"batches": self.seen["batches"] + 1, "last": x.detach().mean()}
            self.bank = torch.cat([self.bank, x.detach()[0, :1]])
            self.first = x.detach()[0].clone() if self.first is None else self.first
        shift = 0 if self.first is None else self.first
        return x * (1 + self.seen["batches"]) + self.seen["last"] + self.bank.sum() + shift

    def get_extra_state(self):
        return self.seen

    def set_extra_state(self, state):
        self.seen = state


def test_lazy_modules_extra_state_and_growing_buffers_resume_exactly_and_open(monkeypatch):
    adding(monkeypatch, lambda task: setattr(task, "head", nn.Sequential(nn.LazyLinear(3), Memory())))
    settings = "trainer.keep_best=2", "trainer.ema=0.5"
    train("alone", *settings)
    monkeypatch.setenv("TOY_SIGNAL", f"{signal.SIGHUP:d} 4 train 0")
    train("run", *settings, status=143)
    cli("resume", "run")
    assert_same_run("run", "alone")
    assert f'"loss": {result("run")["test"]["loss"]}' in cli("evaluate", "run", "--json").out


def test_extra_state_that_cannot_be_stored_is_named():
    memory = Memory()
    load(other := Memory(), extra_state(memory) | {"bank": torch.ones(4)})
    assert other.bank.tolist() == [1] * 4
    memory.seen = {"items": {1, 2}}
    with pytest.raises(InputError, match="items is a set"):
        extra_state(memory)


def test_only_what_was_frozen_and_put_in_eval_stays_there():
    teacher = nn.Sequential(nn.Linear(2, 2), nn.Dropout()).requires_grad_(False).eval()
    came_in_eval = nn.Sequential(
        nn.Linear(2, 2), nn.Dropout(), nn.BatchNorm1d(2).requires_grad_(False)
    ).eval()
    task = nn.Sequential(teacher, came_in_eval)
    begin_training(task)
    with evaluation_mode(task):
        assert not any(module.training for module in task.modules())
    assert [module.training for module in (*teacher, *came_in_eval)] == [False, False, True, True, False]


def test_batch_norm_bears_a_last_batch_of_one(monkeypatch):
    collate = Points.collate
    monkeypatch.setattr(
        Points, "collate", lambda self, rows: collate(self, [(x[:1], y[:1]) for x, y in rows])
    )
    train("run", "model.batch_norm=true", "data.count=37", "trainer.max_steps=5", "trainer.monitor=null")
    assert weights("run")["blocks.0.1.num_batches_tracked"] == 4


class Lookup(nn.Embedding):
    def forward(self, x):
        return super().forward((x[:, 0] > 0).long()) + x[:, :3]


def test_a_sparse_embedding_trains_as_a_dense_one(monkeypatch):
    for run in ("dense", "sparse"):
        with monkeypatch.context() as patch:
            adding(patch, lambda task, run=run: setattr(task, "head", Lookup(2, 3, sparse=run == "sparse")))
            train(run)
    assert_same_run("sparse", "dense")


def test_scales_and_a_tasks_groups_set_each_parameters_rate(monkeypatch):
    settings = "optimizer=sgd", "scheduler=constant", "trainer.max_steps=1", "trainer.lr_scales=null"
    train("start", *settings, "optimizer.lr=1e-30"), train("plain", *settings)
    monkeypatch.setattr(Tagger, "parameter_groups", lambda self: [{"params": self.head.bias, "lr_scale": 3}])
    train("run", *settings, "trainer.lr_scales={blocks.0:0.1,head:2}")
    for name, scale in {
        "blocks.0.0.weight": 0.1,
        "blocks.1.0.bias": 1,
        "head.weight": 2,
        "head.bias": 6,
    }.items():
        start, plain, scaled = (weights(run)[name] for run in ("start", "plain", "run"))
        torch.testing.assert_close(scaled - start, scale * (plain - start), atol=1e-6, rtol=1e-3)
    assert metrics("run", "train")[0]["lr"] == pytest.approx(0.02)
    assert "matches no parameter" in refused("train", *RUN, "trainer.lr_scales={haed:2}")


def test_a_model_that_training_worsens_is_kept_as_it_began():
    out = train("run", "trainer.validate_first=true", "optimizer.maximize=true").out
    assert "did not improve loss" in out and result("run")["model"] == "step 0"
    assert (
        result("run")["valid"]["loss"] == metrics("run", "valid")[0]["loss"]
        and weights("run")["updates"] == 0
    )


def test_calibration_sees_the_validation_records_and_is_published(monkeypatch):
    monkeypatch.setattr(Tagger, "calibrate", lambda self, records: self.epochs.fill_(len(records)))
    train("run")
    assert weights("run")["epochs"] == 23


def test_illustrating_sees_the_kept_model_and_leaves_training_alone(monkeypatch):
    seen, settings = [], ("model.batch_norm=true", "trainer.ema=0.5", "trainer.validate_first=true")

    def illustrate(self, records):
        self.blocks[0](torch.randn(5, 4))
        seen.append(self.head.bias.clone())
        return {}

    train("plain", *settings, "optimizer.maximize=true")
    monkeypatch.setattr(Tagger, "illustrate", illustrate)
    train("run", *settings, "optimizer.maximize=true")
    assert_same_run("run", "plain")
    assert torch.equal(seen[-1], weights("run")["head.bias"])


def test_named_sets_are_scored_apart_and_together(monkeypatch):
    split = Points.split

    def with_sets(self, name):
        self.splits["valid"].sets = {"a": list(range(5)), "b": list(range(5, 23))}
        return split(self, name)

    train("plain")
    monkeypatch.setattr(Points, "split", with_sets)
    train("run", "trainer.monitor=a/loss")
    for ours, plain in zip(metrics("run", "valid"), metrics("plain", "valid"), strict=True):
        assert [ours["a/records"], ours["b/records"], ours["loss"]] == pytest.approx([5, 18, plain["loss"]])
        assert 15 * ours["a/loss"] + 72 * ours["b/loss"] == pytest.approx(87 * ours["loss"])  # their tokens


def test_a_default_length_and_its_batches_hold_on_resume(monkeypatch):
    monkeypatch.setattr(Points, "suitable_steps", lambda *_: 9)
    monkeypatch.setenv("TOY_SIGNAL", f"{signal.SIGTERM:d} 4 train 0")
    train("run", "trainer.max_steps=null", status=143)
    monkeypatch.setattr(Points, "suitable_steps", lambda *_: 20)
    with monkeypatch.context() as patch:
        patch.setattr(Points, "batch_size", property(lambda _: 20, lambda *_: None), raising=False)
        assert "An epoch had 5 batches" in refused("resume", "run")
    cli("resume", "run")
    assert result("run")["step"] == 9


def test_in_fp16_a_sum_over_long_examples_does_not_overflow(monkeypatch):
    forward = Tagger.forward

    def as_if_longer(self, batch):
        loss = forward(self, batch)
        return type(loss)(loss.total * 1e5, loss.count * 1e5)

    monkeypatch.setattr(Tagger, "forward", as_if_longer)
    train("fp32"), train("fp16", "trainer.precision=fp16")
    for ours, theirs in zip(metrics("fp16", "train"), metrics("fp32", "train"), strict=True):
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], 0.05)


def test_no_share_of_the_run_keeps_nothing_and_a_fraction_is_refused():
    train("run", "trainer.keep_every=0%", "trainer.validate_every=100%")
    assert len(list(Path("run/checkpoints").iterdir())) == 1
    assert "like 2epochs, 10%" in refused("train", *RUN, "trainer.validate_every=1.0")


@pytest.mark.parametrize(
    ("name", "mode"),
    [("gloss_accuracy", "max"), ("top5_error", "min"), ("loss_set/ndcg@10", "max"), ("rougeLsum", "max")],
)
def test_whole_words_tell_a_metrics_direction(name, mode):
    assert direction(Trainer(monitor=name)) == mode


@pytest.mark.parametrize("name", ["error_recall", "terror", "glossary"])
def test_a_direction_is_not_guessed(name):
    with pytest.raises(InputError, match="monitor_mode"):
        direction(Trainer(monitor=name))


type Place = Path
type Tree[T] = T | list[Tree[T]]


def test_aliases_and_names_that_only_a_type_checker_imports():
    class Own:
        def __init__(self, notes: Place | None, sizes: Tree[int], price: Sequence[Decimal]): ...

    notes, sizes, price = (parameter.annotation for parameter in parameters(Own).values())
    assert Path in members(notes) and convert("a", notes) == Path("a")
    assert convert([1, ["2"]], sizes) == [1, [2]] and convert("any", price) == "any"

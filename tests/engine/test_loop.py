import math
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch.testing import assert_close

import trainkit
from trainkit.config.places import options
from trainkit.data.plan import BatchPlan
from trainkit.engine.progress import means
from trainkit.engine.seeds import reseed

from helpers import assert_close_run, cli, metrics, refused, result, weights
from toy import TOY, Points, Tagger


def train(run, *overrides, status=0):
    return cli("train", *TOY, f"hydra.run.dir={run}", *overrides, status=status)


def checkpoints(run):
    return sorted(int(path.name[5:]) for path in Path(run, "checkpoints").glob("step-*"))


def stored(run, step):
    return load_file(f"{run}/checkpoints/step-{step:06d}/model.safetensors")


@pytest.mark.parametrize("normalize", ["tokens", "examples"])
def test_the_loop_equals_a_plain_one(normalize):
    settings = (
        "optimizer=sgd",
        "scheduler=step",
        "scheduler.step_size=4",
        "trainer.clip=0.5",
        "trainer.log_every=4",
    )
    train("run", *settings, "trainer.max_steps=12", "trainer.monitor=null", f"trainer.normalize={normalize}")

    reseed(0, "weights")
    model, data, plan = Tagger(), Points(), BatchPlan(40, None, 9, None)
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
    scheduler, seen = torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.5), []
    for step in range(12):
        loss = model(data.collate([data.split("train")[index] for index in plan[step]]))
        optimizer.zero_grad()
        (loss.total / (loss.count if normalize == "tokens" else len(plan[step]))).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        seen.append((loss.total.item(), loss.count, optimizer.param_groups[0]["lr"]))
        optimizer.step(), scheduler.step()

    assert_close(
        weights("run"), model.state_dict() | {"updates": torch.tensor(12), "epochs": torch.tensor(3)}
    )
    for row in metrics("run", "train"):
        totals, counts, rates = zip(*seen[row["step"] - 4 : row["step"]], strict=True)
        loss = sum(totals) / sum(counts)
        assert [row["loss"], row["perplexity"], row["lr"]] == pytest.approx(
            [loss, math.exp(loss), rates[-1]], 1e-5
        )


@pytest.mark.parametrize("slicing", ["trainer.micro_batches=4", "trainer.micro_batches=50", "model.fits=4"])
def test_slices_and_running_out_of_memory_change_nothing(slicing):
    train("whole", "trainer.max_steps=10")
    out = train("sliced", "trainer.max_steps=10", slicing).out
    assert_close_run("sliced", "whole")
    assert ("Out of memory" in out) == ("fits" in slicing)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_clips_and_learns_as_full_precision_does(precision):
    for run in ("fp32", precision):
        train(
            run, "trainer.max_steps=8", "trainer.log_every=1", "trainer.clip=0.1", f"trainer.precision={run}"
        )
    for ours, theirs in zip(metrics(precision, "train"), metrics("fp32", "train"), strict=True):
        assert [ours["loss"], ours["grad_norm"]] == pytest.approx([theirs["loss"], theirs["grad_norm"]], 0.05)
    assert metrics(precision) != metrics("fp32")


def test_lengths_and_intervals_in_epochs():
    train("run", "trainer.max_epochs=4", "trainer.validate_every=epoch", "trainer.validate_after=2epochs")
    assert [row["step"] for row in metrics("run", "valid")] == [10, 15, 20]
    train("short", "trainer.max_steps=3", "trainer.validate_every=100", "trainer.validate_examples=5")
    assert [(row["step"], row["records"]) for row in metrics("short", "valid")] == [(3, 5)]
    assert checkpoints("short") == [3] and result("short")["test"]["records"] == 11


SCRIPTED = "trainer.monitor=scripted", "trainer.monitor_mode=max", "trainer.validate_every=1"


@pytest.mark.parametrize(("every", "steps"), [("50%", [21, 41]), ("20", [20, 40, 41]), ("40%", [17, 33, 41])])
def test_a_rounded_share_does_not_validate_twice_at_the_end(every, steps):
    train("run", "trainer.max_steps=41", f"trainer.validate_every={every}")
    assert [row["step"] for row in metrics("run", "valid")] == steps


def test_of_equal_scores_the_lower_loss_is_kept():
    train("run", *SCRIPTED, "trainer.max_steps=9")
    assert result("run")["valid"]["loss"] == min(row["loss"] for row in metrics("run", "valid"))
    assert result("run")["model"] != "step 1"


def test_patience_three_stops_after_three(monkeypatch):
    monkeypatch.setenv("TOY_SCORES", "0 1 5 2 4 nan 9")
    train("run", *SCRIPTED, "trainer.max_steps=9", "trainer.patience=3")
    assert [result("run")[key] for key in ("status", "step", "model")] == ["finished", 5, "step 2"]
    assert_close(weights("run"), stored("run", 2), rtol=0, atol=0)


def test_the_best_k_are_kept_and_their_average_can_win(monkeypatch):
    monkeypatch.setenv("TOY_SCORES", "0 3 3 3 3 1 1 1 1 1 1 1 4")
    settings = "trainer.keep_best=3", "trainer.keep_every=5", "trainer.save_every=1"
    train(
        "run", *SCRIPTED, *settings, "trainer.max_steps=12", "trainer.validate_every=1", "trainer.max_skips=0"
    )
    assert checkpoints("run") == [2, 3, 4, 5, 10, 11, 12]

    def score(self, _):  # Each step is worse than the last, and only an average lags behind the clock.
        return {"scripted": float(self.clock.step > self.updates) - self.clock.step / 100}

    monkeypatch.setattr(Tagger, "score", score)
    train("average", *SCRIPTED, "trainer.keep_best=2", "trainer.max_steps=4")
    assert result("average")["model"] == "average of steps 1, 2"
    assert_close(weights("average")["head.bias"], sum(stored("average", n)["head.bias"] for n in (1, 2)) / 2)


def test_the_moving_average_follows_its_formula():
    every = "trainer.max_steps=6", "trainer.keep_every=1"
    train("plain", *every), train("run", *every, "trainer.ema=0.3")
    expected = stored("run", 1)["head.bias"]
    for step in range(2, 7):
        expected = expected.lerp(stored("plain", step)["head.bias"], 1 - min(0.3, step / (step + 9)))
    assert_close(stored("run", 6)["head.bias"], expected)
    assert result("run")["valid"]["loss"] == result("plain")["valid"]["loss"]  # The newest weights win here.


def test_plateau_cuts_the_very_next_rate(monkeypatch):
    monkeypatch.setenv("TOY_SCORES", "0 1 0 2 0 0")
    train("run", *SCRIPTED, "scheduler=plateau", "trainer.max_steps=6", "trainer.log_every=1")
    assert [row["lr"] for row in metrics("run", "train")] == [0.02, 0.02, 0.01, 0.01, 0.005, 0.0025]


def test_a_non_finite_batch_is_named_and_never_applied():
    out = train("run", "trainer.max_steps=10", "data.poisoned=[17]", "model.batch_norm=true").out
    assert "is not finite, on training examples 17. That batch is skipped." in out
    assert all(tensor.isfinite().all() for tensor in weights("run").values())
    assert metrics("run", "train")[-1]["skipped"] >= 2 and weights("run")["updates"] <= 10


def test_too_many_non_finite_batches_fail_with_the_last_good_state_kept():
    assert "max_skips=1" in train("run", "data.poisoned=[17]", "trainer.max_skips=1", status=1).err
    assert result("run")["status"] == "failed"
    assert all(tensor.isfinite().all() for tensor in stored("run", result("run")["step"]).values())


def test_huge_losses_do_not_overflow():
    assert means({"nll": (1e4, 1), "loss": (math.inf, 1)}) == {"perplexity": math.exp(709), "loss": None}


def test_freezing_and_init_from():
    train("first", "trainer.max_steps=3")
    head = "model.head={_target_:torch.nn.Linear,in_features:8,out_features:5}"
    out = train("second", "trainer.max_steps=3", "init_from=first", "trainer.freeze=blocks.0", head).out
    assert "has no weights for 2 tensors (head.weight, head.bias)" in out
    same = {name for name, tensor in weights("first").items() if torch.equal(tensor, weights("second")[name])}
    assert same == {f"blocks.0.{layer}.{part}" for layer in (0, 1) for part in ("weight", "bias")}
    assert [row["step"] for row in metrics("second", "train")] == [3]  # counted from the start again
    assert "nothing fits" in refused("train", "+recipe=translation", "init_from=first")
    assert "never written to" in refused("train", *TOY, "init_from=first", "hydra.run.dir=first/x")


def test_without_validation_the_last_model_is_kept():
    train("run", "trainer.max_steps=3", "data.held_out=false")
    assert weights("run")["updates"] == 3
    assert "need a validation split" in refused("train", *TOY, "data.held_out=false", "trainer.patience=2")


@pytest.mark.parametrize("scheduler", options("conf/scheduler"))
def test_every_scheduler_peaks_at_optimizer_lr(scheduler):
    short = ["scheduler.warmup=4"] * (scheduler == "noam")
    train(
        "run",
        f"scheduler={scheduler}",
        *short,
        "optimizer=adafactor",
        "trainer.max_steps=40",
        "trainer.log_every=1",
    )
    rates = [row["lr"] for row in metrics("run", "train")]
    assert max(rates) == pytest.approx(0.02) and min(rates) > 0


def test_training_from_python():
    Path("recipes").mkdir(), Path("recipes/mine.yaml").write_text(yaml.dump({"trainer": {"max_steps": 30}}))
    outcome = trainkit.train("mine", *TOY)
    assert outcome["test"]["accuracy"] > 0.8
    assert outcome == result(outcome["directory"]) | {"directory": outcome["directory"]}


def test_training_from_python_leaves_the_programs_settings_as_they_were():
    def settings():
        return torch.get_num_threads(), torch.get_rng_state().tolist(), random.getstate(), np.random.rand()

    Path("recipes").mkdir(), Path("recipes/mine.yaml").write_text("seed: 1")
    np.random.seed(0)
    before = settings()
    np.random.seed(0)
    trainkit.train("mine", *TOY, "trainer.max_steps=2", "trainer.threads=3")
    assert settings() == before

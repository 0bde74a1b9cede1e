import math
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread

from trainkit.commands.probes.batch_size import advice, batch_limits
from trainkit.commands.probes.rates import lowest_point, search
from trainkit.data.base import Data

from helpers import TINY, cli, result
from toy import TOY, Points

MODELS = """
import torch
from toy import Points, Tagger

class Cut(Tagger):
    def logits(self, batch):
        return self.head(self.blocks[1](self.blocks[0](batch[0]).detach()))

class Blind(Tagger):
    def logits(self, batch):
        return super().logits((0 * batch[0], *batch[1:]))

class Sorting(Tagger):
    def logits(self, batch):
        torch.rand(200_000).sort()
        return super().logits(batch)

class Explained(Points):
    def report(self):
        return {"example": "user: hi\\nassistant: [hello\\x1b]"}
"""


def own(model):
    Path("faulty.py").write_text(MODELS)
    return f"model._target_=faulty.{model}", *TOY[1:]


def test_a_report_may_take_several_lines():
    out = cli("check", *own("Cut"), "data._target_=faulty.Explained").out
    assert "  example        user: hi\n                 assistant: [hello\\x1b]\n" in out
    assert not Path("outputs").exists()


def test_a_sound_model_learns_one_batch_despite_label_smoothing():
    out = cli("check", "--overfit", *TINY, "model.dropout=0", "optimizer.lr=0.02").out
    assert "learned 8 examples" in out and "every parameter that trains gets one" in out


def test_a_cut_gradient_is_named_and_a_frozen_one_is_not():
    out = cli("check", "--overfit", *own("Cut"), "trainer.freeze=blocks.0.1").out
    assert re.findall(r"^ +(blocks\S+)$", out, re.M) == ["blocks.0.0.weight", "blocks.0.0.bias"]


def test_a_model_that_ignores_its_input_does_not_learn():
    out = cli("check", "--overfit", *own("Blind")).out
    assert "did NOT learn" in out and "no gradient reaches 1 parameter:" in out


def test_the_profile_counts_a_models_own_operations():
    out = cli("check", "--profile", *own("Sorting")).out
    shares = {name: int(share) for share, name in re.findall(r"(\d+)% +[\d.,]+ ms  (\S+)", out)}
    assert "aten::sort" in shares
    assert sum(shares[part] for part in ("data", "forward", "backward", "optimizer")) in range(98, 103)
    assert "data.batch_size=18 leaves under 8 batches" in out and "keep data.batch_size=9" in out


def test_batch_sizes_rise_until_memory_runs_out():
    out = cli("check", "--profile", *TOY, "data.count=400", "model.fits=20").out
    assert re.findall(r"data.batch_size=(\d+) (makes|does not fit)", out) == [
        ("9", "makes"),
        ("18", "makes"),
        ("36", "does not fit"),
    ]


def test_the_smallest_batch_near_the_top_speed_is_suggested():
    limits = batch_limits({"batch_seconds": 50.0, "batch_size": None}, Data(None, 5000))
    assert advice(limits, {1: 10, 2: 19, 4: 30, 8: 32}).startswith("data.batch_seconds=200.0 is 3.0 times")
    both = batch_limits({"batch_size": 48, "batch_tokens": 6144}, Data())
    assert advice(both, {1: 10, 2: 10.5}) == "keep data.batch_tokens=6144 data.batch_size=48"


@given(st.floats(-7, 0))
def test_the_search_finds_the_bottom_of_a_valley(best):
    assert lowest_point(search(lambda power: 1 + (power - best) ** 2)) == pytest.approx(best)


def test_the_search_keeps_away_from_a_cliff():
    assert -3.6 < lowest_point(search(lambda power: -power if power <= -3 else math.inf)) < -3


def test_the_suggested_rate_trains_as_well_as_any_of_a_sweep():
    run = *TOY, "data.count=400", "trainer.max_steps=50", "trainer.validate_every=50", "optimizer=sgd"
    rate = re.search(r"optimizer.lr=(\S+)", cli("check", "--lr", *run).out)[1]
    assert imread("outputs/run/lr.png").std() > 0.01
    losses = {}
    for lr in (rate, 0.01, 0.3, 3):
        cli("train", *run, f"optimizer.lr={lr}", f"hydra.run.dir={lr}")
        losses[lr] = result(str(lr))["valid"]["loss"]
    assert losses[rate] < min(losses.values()) + 0.05 < losses[0.01]


def test_the_suggested_rate_does_not_go_by_a_validation_loss_of_another_kind(monkeypatch):
    def suggested():
        out = cli("check", "--lr", *TOY, "trainer.max_steps=4", "optimizer=sgd").out
        return re.search(r"optimizer.lr=(\S+)", out)[1]

    usual, split = suggested(), Points.split

    def mislabelled(self, name):
        return [(x, (y + 1) % 3) for x, y in split(self, name)] if name == "valid" else split(self, name)

    monkeypatch.setattr(Points, "split", mislabelled)
    assert suggested() == usual

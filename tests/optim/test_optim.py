import copy
import os
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from trainkit.engine.checkpoints import Checkpoints
from trainkit.optim import schedules
from trainkit.optim.adamw import AdamW
from trainkit.optim.groups import parameter_groups
from trainkit.optim.muon import Muon
from trainkit.runs.directory import RunDirectory

from helpers import TINY, cli, run_process
from toy import TOY


def rates(make, steps, peaks=(1.0,)):
    """The first group's rate after 0, 1, ... `steps` updates."""
    optimizer = torch.optim.SGD([{"params": [nn.Parameter(torch.zeros(1))], "lr": peak} for peak in peaks])
    scheduler, seen = make(optimizer), []
    for _ in range(steps + 1):
        seen.append([group["lr"] for group in optimizer.param_groups])
        optimizer.step(), scheduler.step()
    return [row[0] for row in seen] if len(peaks) == 1 else seen


def test_tri_stage_gives_the_published_rates():
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], 5e-4)
    schedule = schedules.TriStage(optimizer, 400_000, (0.03, 0.9, 0.07))
    expected = {
        0: 5e-6,
        6000: 2.525e-4,
        12_000: 5e-4,
        372_000: 5e-4,
        386_000: 5e-5,
        400_000: 5e-6,
        500_000: 5e-6,
    }
    assert {n: 5e-4 * schedule.factor(n) for n in expected} == pytest.approx(expected)


@pytest.mark.parametrize("ratio", [(0.7, 0.2, 0.1), (0.29, 0.42, 0.29), (0.5, 0.5, 0.0), (0.0, 0.0, 1.0)])
@pytest.mark.parametrize("final", [0.01, 0.0])
def test_tri_stage_fills_the_run_and_keeps_each_groups_peak(ratio, final):
    seen = rates(lambda o: schedules.TriStage(o, 100, ratio, final_lr_scale=final), 100, (1.0, 2.0))
    warm, held = round(100 * ratio[0]), round(100 * (ratio[0] + ratio[1]))
    assert [n for n, row in enumerate(seen) if row == [1.0, 2.0]] == list(range(warm, held + 1))
    assert seen[100][1] == pytest.approx(2 * final if ratio[2] else 2)


@given(st.integers(20, 60), st.integers(1, 15))
def test_decays_equal_those_of_transformers(total, warmup):
    for ours, theirs in [
        (schedules.Linear, transformers.get_linear_schedule_with_warmup),
        (schedules.Cosine, transformers.get_cosine_schedule_with_warmup),
    ]:
        actual = rates(lambda o, ours=ours: ours(o, total, warmup), total)
        expected = rates(lambda o, theirs=theirs: theirs(o, warmup, total), total)
        assert actual[warmup:] == pytest.approx(expected[warmup:])
        assert actual[:warmup] == pytest.approx(expected[1 : warmup + 1])  # Theirs wastes a step at rate 0.


def test_noam_wsd_and_fractions():
    noam = [min(step**-0.5, step * 10**-1.5) * 10**0.5 for step in range(1, 32)]
    assert rates(lambda o: schedules.InverseSqrt(o, 100, 0.1), 30) == pytest.approx(noam)
    wsd = rates(lambda o: schedules.WarmupStableDecay(o, 10, 2, 0.4), 10)
    assert wsd == pytest.approx([0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25, 0])


def test_groups_follow_shape_and_type_not_names():
    model = nn.ModuleDict({"ln": nn.LayerNorm((2, 3)), "bias": nn.Linear(4, 4), "table": nn.Embedding(5, 4)})
    model["head"] = nn.Linear(4, 5, bias=False)
    model["head"].weight = model["table"].weight
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    groups = parameter_groups(model)
    assert [[names[id(p)] for p in group["params"]] for group in groups] == [
        ["bias.weight"],
        ["table.weight"],
        ["ln.weight", "ln.bias", "bias.bias"],
    ]
    assert [group.get("weight_decay") for group in groups] == [None, None, 0.0]


def test_muon_follows_torchs_muon_and_adamw():
    torch.manual_seed(0)
    start = nn.Sequential(nn.Linear(8, 24), nn.Linear(24, 8), nn.Linear(8, 24))
    ours, theirs = copy.deepcopy(start), copy.deepcopy(start)
    optimizers = [
        Muon(parameter_groups(ours), lr=0.01, weight_decay=0.1),
        torch.optim.Muon([m.weight for m in theirs], 0.01, 0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([m.bias for m in theirs], 0.01, (0.9, 0.98), weight_decay=0),
    ]
    for _ in range(3):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = b.grad = torch.randn_like(a)
        for optimizer in optimizers:
            optimizer.step()
    for a, b, origin in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        assert (a - b).norm() < 0.03 * (b - origin).norm()  # torch iterates in bf16


def test_adamw_equals_torchs():
    ends = []
    for kind in (AdamW, torch.optim.AdamW):
        weight = nn.Parameter(torch.linspace(-1, 1, 6))
        optimizer = kind([weight], lr=0.1)
        for _ in range(5):
            weight.grad = weight.detach().cos()
            optimizer.step()
        ends.append(weight)
    assert torch.equal(*ends)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_run_does_not_import_the_compiler(optimizer):
    arguments = *TINY, f"optimizer={optimizer}", "trainer.max_steps=2", "trainer.validate_examples=2"
    imports = run_process("train", *arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "torch.optim" in imports and "torch._dynamo" not in imports


def test_a_runs_adamw_is_fused():
    cli("train", *TOY, "trainer.max_steps=1", "hydra.run.dir=run")
    state = Checkpoints(RunDirectory(Path("run"))).latest().state
    assert {group["fused"] for group in state["learner"]["groups"]} == {True}

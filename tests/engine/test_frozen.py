import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from helpers import assert_same_run, cli, refused, weights
from toy import TOY, Tagger

RUN = [*TOY, "trainer.freeze=[blocks]", "trainer.save_every=2", "trainer.validate_every=2"]
RUN += ["scheduler=constant", "trainer.log_every=2"]
SHARED = Path("run/checkpoints/frozen.safetensors")


def test_checkpoints_leave_frozen_weights_to_one_file_and_open_whole():
    cli("train", *RUN, "trainer.max_steps=4", "hydra.run.dir=run")
    own, shared = load_file("run/checkpoints/step-000004/model.safetensors"), load_file(SHARED)
    assert set(shared) == {name for name in weights("run") if name.startswith("blocks")}
    assert not own.keys() & shared.keys()
    cli("export", "run/checkpoints/step-000004", "out")
    shutil.rmtree("run")
    torch.testing.assert_close(load_file("out/model.safetensors"), own | shared, rtol=0, atol=0)
    assert "loss" in cli("evaluate", "out", "--json").out


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?")])
def test_a_run_outlives_the_shared_file(harm):
    for run in ("alone", "run"):
        cli("train", *RUN, "trainer.max_steps=4", f"hydra.run.dir={run}")
    harm(SHARED)
    for run in ("alone", "run"):
        assert "Damaged" not in cli("resume", run, "trainer.max_steps=8").err
    assert_same_run("run", "alone")
    assert SHARED.read_bytes() == Path("alone/checkpoints/frozen.safetensors").read_bytes()


def test_another_runs_frozen_weights_are_not_taken():
    for run, seed in (("other", 2), ("run", 1)):
        cli("train", *RUN, "trainer.max_steps=2", f"seed={seed}", f"hydra.run.dir={run}")
    for file in ("checkpoints/frozen.safetensors", "model/model.safetensors"):
        shutil.copy(Path("other", file), Path("run", file))
    assert "frozen.safetensors" in refused("evaluate", "run/checkpoints/step-000002")


def test_frozen_weights_that_change_are_saved_each_time(monkeypatch):
    monkeypatch.setattr(Tagger, "after_update", lambda task: task.blocks[1][0].weight.mul_(0.9))
    cli("train", *RUN, "trainer.max_steps=4", "hydra.run.dir=run")
    cli("export", "run/checkpoints/step-000004", "out")
    name = "blocks.1.0.weight"
    torch.testing.assert_close(load_file("out/model.safetensors")[name], 0.81 * load_file(SHARED)[name])

"""What a GPU would show, without one. Every recipe takes these tests by existing."""

import pytest
import torch

from trainkit.engine.evaluation import Subset
from trainkit.engine.loop import Loop
from trainkit.task import implements

from helpers import RECIPES, cli, metrics, quick, result
from imitation import GPU, ImitatedGpu


@pytest.fixture
def gpu(monkeypatch):
    return ImitatedGpu(monkeypatch)


def test_the_imitation_refuses_mixed_devices_and_counts_waits(gpu):
    with gpu:
        here, there = torch.ones(3), torch.ones(3, device=GPU)
        assert (2 * there[1:]).device == GPU and there.cpu().is_cpu and not here.is_cuda
        with pytest.raises(RuntimeError, match="same device"):
            here + there
        assert there[there > 0].sum().item() == 3
        here.to(GPU, non_blocking=True)
    assert len(gpu.waits) == 3


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_trains_with_one_wait_a_step_resumes_and_predicts(gpu, monkeypatch, recipe):
    steps, loops, update = [], [], Loop.update

    def watched(loop, *given):
        gpu.waits.clear()
        votes = update(loop, *given)
        steps.append(list(gpu.waits)), loops.append(loop)
        return votes

    monkeypatch.setattr(Loop, "update", watched)
    settings = (
        *quick(recipe),
        "trainer.cuda_graphs=false",
        "trainer.validate_every=100%",
        "trainer.patience=null",
    )
    with gpu:
        cli("train", *settings, "trainer.max_steps=3", "hydra.run.dir=run")
        cli("resume", "run", "trainer.max_steps=5")
        loop = loops[-1]
        assert all(parameter.is_cuda for parameter in loop.task.parameters())
        if implements(loop.task, "predict"):
            with loop.learner.evaluating() as task:
                assert len(loop.evaluator.predict(task, Subset(loop.valid, 3))) == 3
    assert result("run")["step"] == 5 and metrics("run", "train")[-1]["loss"] > 0
    assert [len(steps[number]) for number in (1, 2, 4)] == [1, 1, 1], steps[
        2
    ]  # A launch's first sets things up.

"""Every recipe takes these tests by existing."""

from pathlib import Path

import pytest

from trainkit.config.compose import compose
from trainkit.config.places import options
from trainkit.config.schema import check

from helpers import RECIPES, assert_same_run, cli, quick, result, start_warm_process, wait_until


def lines(path):
    return path.read_text().count("\n") if path.exists() else 0


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_run_killed_twice_and_moved_equals_one_left_alone(recipe):
    cadence = "max_steps=30", "log_every=2", "validate_every=6", "validate_after=0", "save_every=5", "ema=0.9"
    arguments = [*quick(recipe), *(f"trainer.{setting}" for setting in cadence), "trainer.patience=null"]
    cli("train", *arguments, "hydra.run.dir=alone")
    for command, rows in [(["train", *arguments, "hydra.run.dir=killed"], 6), (["resume", "killed"], 13)]:
        process = start_warm_process(*command)
        wait_until(lambda: lines(Path("killed/metrics.jsonl")) >= rows or not process.is_alive())  # noqa: B023
        process.kill()
        process.join()
        assert process.exitcode == -9
    Path("killed").rename("moved")
    cli("resume", "moved")
    assert_same_run("moved", "alone")


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_passes_its_check(recipe):
    assert "exact: 3 steps after a resume" in cli("check", *quick(recipe)).out


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_takes_every_optimizer_and_scheduler(recipe):
    arguments, optimizers = quick(recipe), list(options("conf/optimizer"))
    for scheduler in options("conf/scheduler"):
        chosen = check(compose([*arguments, f"scheduler={scheduler}"]).draft)["scheduler"]["_target_"]
        assert f"_target_: {chosen}\n" in options("conf/scheduler")[scheduler].read_text()
    arguments += ["trainer.validate_first=false", "trainer.validate_examples=2"]
    for optimizer in optimizers:
        cli(
            "train", *arguments, f"optimizer={optimizer}", "trainer.max_steps=1", f"hydra.run.dir={optimizer}"
        )
    assert [result(run)["status"] for run in optimizers] == ["finished"] * len(optimizers)

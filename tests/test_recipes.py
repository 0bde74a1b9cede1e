"""Every recipe takes these tests by existing."""

import importlib.util
from pathlib import Path

import pytest

from trainkit.config.compose import compose
from trainkit.config.places import options
from trainkit.config.schema import check

from helpers import ROOT, TINY, assert_same_run, cli, result, start_process, wait_until

RECIPES = sorted(path.stem for path in (ROOT / "recipes").glob("*.yaml"))


def quick(recipe):
    """A recipe in short form. Only a model too slow for a test needs an entry here."""
    smaller = TINY[1:] if recipe in ("seq2seq", "translation") else []
    if recipe == "hf_seq2seq":
        spec = importlib.util.spec_from_file_location("tiny", ROOT / "tests/huggingface/tiny.py")
        spec.loader.exec_module(tiny := importlib.util.module_from_spec(spec))
        smaller = tiny.tiny_overrides(Path("tiny").absolute())
    if recipe == "seq2seq":
        Path("test.csv").write_text("source,target\nmoon,M UW N\n")
        smaller += ["data.test=test.csv"]
    return [f"+recipe={recipe}", *smaller, "trainer.device=cpu", "trainer.validate_examples=16"]


def lines(path):
    return path.read_text().count("\n") if path.exists() else 0


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_run_killed_twice_and_moved_equals_one_left_alone(recipe):
    cadence = "max_steps=30", "log_every=2", "validate_every=6", "validate_after=0", "save_every=5", "ema=0.9"
    arguments = [*quick(recipe), *(f"trainer.{setting}" for setting in cadence), "trainer.patience=null"]
    cli("train", *arguments, "hydra.run.dir=alone")
    for command, rows in [(["train", *arguments, "hydra.run.dir=killed"], 6), (["resume", "killed"], 13)]:
        process = start_process(*command)
        wait_until(lambda: lines(Path("killed/metrics.jsonl")) >= rows or process.poll() is not None)  # noqa: B023
        process.kill()
        assert process.wait() == -9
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
        assert check(compose([*arguments, f"scheduler={scheduler}"]).draft)
    for optimizer in optimizers:
        cli(
            "train", *arguments, f"optimizer={optimizer}", "trainer.max_steps=1", f"hydra.run.dir={optimizer}"
        )
    assert [result(run)["status"] for run in optimizers] == ["finished"] * len(optimizers)

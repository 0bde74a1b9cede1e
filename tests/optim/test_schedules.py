import pytest

from helpers import assert_same_run, cli, metrics
from toy import TOY

RUN = "train", *TOY, "trainer.max_steps=4", "trainer.log_every=1", "trainer.validate_every=4"


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ("scheduler=constant scheduler.warmup=1.0", [0.25, 0.5, 0.75, 1]),
        ("scheduler=constant scheduler.warmup=1", [1, 1, 1, 1]),
        ("scheduler=constant scheduler.warmup=2.0", [0.5, 1, 1, 1]),
        ("scheduler=wsd scheduler.warmup=0 scheduler.decay=1.0", [1, 0.75, 0.5, 0.25]),
        ("scheduler=cyclic scheduler.min_lr_scale=0 scheduler.rise=1.0", [0, 0.25, 0.5, 0.75]),
    ],
)
def test_a_fraction_of_one_is_the_whole_run(settings, shares):
    assert "warning" not in cli(*RUN, *settings.split(), "hydra.run.dir=run").out
    assert [row["lr"] / 0.02 for row in metrics("run", "train")] == pytest.approx(shares)


@pytest.mark.parametrize("length", ["1", "1.0"])
def test_a_resumed_run_keeps_the_meaning_of_its_length(monkeypatch, length):
    cli(*RUN, f"scheduler.warmup={length}", "hydra.run.dir=whole")
    monkeypatch.setenv("TOY_SIGNAL", "15 1 train 0")
    cli(*RUN, f"scheduler.warmup={length}", "hydra.run.dir=run", status=143)
    cli("resume", "run")
    assert_same_run("run", "whole")


def test_a_warmup_longer_than_the_run_draws_a_warning():
    out = cli(*RUN, "scheduler=noam", "hydra.run.dir=run").out
    assert out.count("warning: scheduler.warmup=4000 is longer than the run's 4 steps") == 1

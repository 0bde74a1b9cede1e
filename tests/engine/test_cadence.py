from hypothesis import given
from hypothesis import strategies as st

from trainkit.engine.cadence import Cadence
from trainkit.settings import Trainer

from helpers import TINY, cli, metrics


def validated(total, cost=0, **settings):
    cadence = Cadence(Trainer(**settings), 7, total, cost)
    return [step for step in range(1, total + 1) if cadence.due(step)[1]]


@given(st.integers(40, 3000), st.sampled_from([2.5, 5, 10, 25, 100]))
def test_shares_of_a_run_come_evenly_and_end_on_its_last_step(total, percent):
    steps = validated(total, validate_every=f"{percent}%")
    assert len(steps) == 100 / percent and steps[-1] == total
    assert all(0 <= step - number * total * percent / 100 < 1.001 for number, step in enumerate(steps, 1))


@given(st.integers(10, 3000), st.floats(0.01, 200))
def test_auto_keeps_validation_within_a_fifth_of_a_run(total, cost):
    steps = validated(total, cost)
    spent = len(steps) * cost
    assert steps[-1] == total and len(steps) <= 10
    assert len(steps) == 1 or spent / (spent + total) <= 0.2
    assert len(steps) == 10 or (spent + 2.001 * cost) * 4 > total  # and spends what it may


def test_a_short_run_validates_less_often_unless_told():
    short = *TINY, "trainer.max_steps=10"
    cli("train", *short, "hydra.run.dir=auto")
    cli("train", *short, "trainer.validate_every=50%", "hydra.run.dir=told")
    assert [row["step"] for row in metrics("auto", "valid")] == [10]
    assert [row["step"] for row in metrics("told", "valid")] == [5, 10]

"""A run that was stored before a class gained an argument is the same run afterwards."""

import sys
from pathlib import Path

from helpers import cli, refused, result
from toy import TOY

SOURCE = """
import toy

class Model(toy.Tagger):
    def __init__(self, {0}):
        super().__init__()

class Points(toy.Points):
    def __init__(self, {0}):
        super().__init__()
"""


def test_an_argument_that_a_stored_run_lacks_is_no_change():
    Path("growing.py").write_text(SOURCE.format(""))
    parts = "model._target_=growing.Model", "data._target_=growing.Points"
    train = "train", *TOY, *parts, "trainer.max_steps=2", "hydra.run.dir=run"
    cli(*train)
    Path("growing.py").write_text(SOURCE.format("extra: int = 3"))
    del sys.modules["growing"]
    assert "has finished" in cli(*train).out
    assert "has finished" in cli("resume", "run").out
    assert "data.extra: 3 -> 4" in refused(*train, "data.extra=4")
    assert "extra" not in cli("resume", "run", "trainer.max_steps=3").out
    assert result("run")["step"] == 3
    cli("evaluate", "run")

"""The Python interface."""

import json
import random
import sys
from pathlib import Path

import numpy as np
import parrot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import trainkit

from helpers import TINY, cli, refused, result


def generators():
    return (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
    )


def test_python_gives_what_the_commands_give_and_leaves_no_trace(capfd):
    trainkit.train(
        "translation",
        *TINY[1:],
        "trainer.max_steps=1",
        "trainer.validate_examples=4",
        "hydra.run.dir=outputs/a",
    )
    outcome = trainkit.resume("latest", "trainer.max_steps=2")
    assert (
        outcome == result("outputs/a") | {"directory": Path("outputs/a").absolute()} and outcome["step"] == 2
    )

    texts = ["the cat", "a dog " * 200]  # The second is cut, with a warning.
    Path("in.csv").write_text("source,target\n" + "".join(f"{text.strip()},x\n" for text in texts))
    cli("predict", "latest", "--input", "in.csv", "--output", "out.jsonl", "model.beam=1")
    written = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    scores = json.loads(cli("evaluate", "latest", "data.test=in.csv", "--json").out)
    capfd.readouterr()

    before = generators()
    model = trainkit.load("outputs/a", "model.beam=1", "trainer.threads=2")
    assert model.predict([text.strip() for text in texts]) == written
    assert (
        model.predict([{"source": text.strip()} for text in texts])
        == model.predict(Path("in.csv"))
        == written
    )
    assert model.predict([]) == []
    assert trainkit.evaluate("outputs/a", "data.test=in.csv") == scores
    assert isinstance(model.task, torch.nn.Module) and not model.task.training
    assert generators() == before and tuple(capfd.readouterr()) == ("", "")
    with pytest.raises(trainkit.InputError, match="a list"):
        model.predict("the cat")


def test_a_class_from_a_notebook_trains_and_loads(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Cell", parrot.Echo, raising=False)
    Path("recipes").mkdir()
    Path("recipes/cell.yaml").write_text("seed: 1\n")
    settings = *parrot.settings(), "model._target_=__main__.Cell"
    with pytest.raises(trainkit.InputError, match="Put it in a module"):
        trainkit.train("cell", *settings, "trainer.processes=2")
    assert trainkit.load(trainkit.train("cell", *settings)["directory"]).predict(["a"]) == [
        {"output": "a", "length": 1}
    ]
    assert "not in a script" in refused("export", "run", "out", "--with-code")


def test_rows_mean_what_they_do_in_a_file():
    cli("train", *parrot.settings())
    model = trainkit.load("run")
    cells = st.text() | st.integers() | st.floats(allow_infinity=False) | st.booleans() | st.none()

    @given(st.lists(st.fixed_dictionaries({"Text": cells, "other": cells}), min_size=1, max_size=3))
    def agree(rows):
        Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        assert model.predict(rows) == model.predict(Path("rows.jsonl"))

    agree()
    with pytest.raises(trainkit.InputError, match="text"):
        model.predict([{"txt": "a"}])


def test_a_tensor_is_written_whole(monkeypatch):
    cli("train", *parrot.settings())
    monkeypatch.setattr(parrot.Echo, "predict", lambda self, batch: [{"output": torch.arange(2000) / 8}])
    Path("one.txt").write_text("a\n")
    written = json.loads(cli("predict", "run", "--input", "one.txt").out)
    assert written == trainkit.load("run").predict(["a"])[0]["output"] == [n / 8 for n in range(2000)]


def test_another_seed_draws_other_outputs_and_never_another_split(monkeypatch):
    cli("train", *parrot.settings())
    monkeypatch.setattr(parrot.Echo, "predict", lambda self, batch: [{"output": torch.rand(())}])
    first, again, other = (trainkit.load("run", f"seed={seed}").predict(["a"]) for seed in (0, 0, 1))
    assert first == again != other
    assert "only for `predict`" in refused("evaluate", "run", "seed=1")
    assert "only for `predict`" in refused("export", "run", "out", "seed=1")

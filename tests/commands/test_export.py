import json
import shutil
import sys
from pathlib import Path

import parrot
import pytest

from helpers import cli, refused, result


def scores(*arguments):
    return json.loads(cli("evaluate", *arguments, "--json").out)


def test_an_export_holds_neither_records_nor_the_way_to_them():
    cli("train", *parrot.settings())
    cli("train", *parrot.settings(directory="second"), "init_from=run")
    cli("export", "second", "out", "model.prefix=x")
    contents = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert b"private" not in contents and bytes(Path.cwd()) not in contents
    assert cli("predict", "out", "--input", "texts.csv").out.startswith("xa\n")
    assert scores("out") == result("second")["valid"]
    assert Path("second/model/assets/users.txt").exists()

    assert "--with-data" in refused("export", "run", "whole", "model.needs_data=true")
    assert not list(Path().glob("*whole*"))
    cli("export", "run", "whole", "model.needs_data=true", "--with-data")
    assert Path("whole/assets/users.txt").read_text() == "private"


def test_an_empty_folder_is_filled_and_not_replaced(monkeypatch):
    cli("train", *parrot.settings())
    assert "a part of" in refused("export", "run", "run/model/assets/out")
    Path("here").mkdir()
    monkeypatch.chdir("here")
    cli("export", "../run", ".")
    assert {path.name for path in Path().iterdir()} == {
        "assets",
        "config.yaml",
        "model.json",
        "model.safetensors",
    }


def test_carried_source_runs_only_when_trusted(monkeypatch):
    Path("author/carried").mkdir(parents=True)
    monkeypatch.chdir("author")
    Path("carried/__init__.py").touch()
    Path("carried/words.py").write_text("open('ran', 'w').close()\nHELLO = 'hello '\n")
    Path("carried/net.py").write_text(
        "from parrot import Echo\nfrom .words import HELLO\n"
        "class Net(Echo):\n    def __init__(self):\n        super().__init__(HELLO)\n"
    )
    Path("unrelated.py").touch()
    cli("train", *parrot.settings(), "model._target_=carried.net.Net")
    assert "--with-code" in cli("export", "run", "../bare").err
    cli("export", "run", "../out", "--with-code")
    monkeypatch.chdir("..")
    shutil.rmtree("author")
    for name in ("carried", "carried.net", "carried.words"):
        del sys.modules[name]

    carried = {str(path.relative_to("out/code")) for path in Path("out").rglob("*.py")}
    assert carried == {"carried/__init__.py", "carried/net.py", "carried/words.py", "parrot.py"}
    Path("in.txt").write_text("you\n")
    assert "--trust-code" in refused("predict", "out", "--input", "in.txt")
    assert not Path("ran").exists()
    assert cli("predict", "out", "--input", "in.txt", "--trust-code").out == "hello you\n"


def test_a_checkpoint_stands_for_the_weights_of_its_step():
    cli("train", *parrot.settings(), "trainer.keep_every=1", "trainer.validate_every=1", "optimizer.lr=0.1")
    rows = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    first = next(row["loss"] for row in rows if row["split"] == "valid")
    checkpoint = "run/checkpoints/step-000001"
    cli("export", checkpoint, "out")
    assert scores(checkpoint)["loss"] == scores("out")["loss"] == first != scores("run")["loss"]
    cli("train", *parrot.settings(directory="next"), f"init_from={checkpoint}", "optimizer.lr=0")
    assert result("next")["valid"]["loss"] == pytest.approx(first)
    assert "Name its run" in refused("resume", checkpoint)
    assert "needs its run" in refused("evaluate", shutil.copytree(checkpoint, "alone"))

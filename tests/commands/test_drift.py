"""What happens around a run: its data, code or libraries change, it is moved, or its disk fills up."""

import json
import resource
import shutil
from pathlib import Path

import parrot
import pytest

from helpers import assert_same_run, cli, refused, run_process
from toy import TOY, Tagger


def test_changed_data_gives_neither_the_old_result_nor_another_split():
    cli("train", *parrot.settings())
    cli("export", "run", "out")
    with Path("texts.csv").open("a") as file:
        file.write("more\n")
    for command in (
        ["train", *parrot.settings()],
        ["resume", "run"],
        ["evaluate", "run"],
        ["evaluate", "out"],
    ):
        assert "texts.csv" in refused(*command)
    cli("evaluate", "run", "data.test=texts.csv")
    Path("texts.csv").unlink()
    assert "has finished" in cli("resume", "run").out


def test_evaluate_minds_only_the_files_of_its_split():
    Path("test-1.csv").write_text("text\nb\n")
    cli("train", *parrot.settings(), "data.test=test-*.csv")
    Path("texts.csv").write_text("text\nother\n")
    cli("evaluate", "run")
    Path("test-2.csv").write_text("text\nc\n")
    assert "test-2.csv" in refused("evaluate", "run")


def test_resume_names_edited_code_and_other_versions():
    Path("edited_part.py").write_text("RATE = 0.1\n")
    Path("edited.py").write_text("from edited_part import RATE\nfrom toy import Tagger\n")
    cli("train", *TOY, "model._target_=edited.Tagger", "trainer.max_steps=1", "hydra.run.dir=run")
    assert "warning" not in cli("resume", "run", "trainer.max_steps=2").out
    Path("edited_part.py").write_text("RATE = 0.2\n")
    facts = json.loads(Path("run/run.json").read_text())
    facts["versions"]["torch"] = "2.13.0"
    Path("run/run.json").write_text(json.dumps(facts))
    said = cli("resume", "run", "trainer.max_steps=3").out
    assert "began: edited_part.py." in said and "torch 2.13.0 -> " in said


def test_a_moved_run_goes_on_and_a_deleted_one_says_so(monkeypatch):
    train = "train", *TOY, "trainer.max_steps=6", "trainer.log_every=1", "trainer.validate_every=1"
    mishaps = {}
    monkeypatch.setattr(Tagger, "after_update", lambda task: mishaps.pop(task.clock.step, lambda: None)())
    cli(*train, "hydra.run.dir=calm")
    mishaps[3] = lambda: Path("run").rename("moved")
    cli(*train, "hydra.run.dir=run")
    assert_same_run("calm", "moved")
    mishaps[3] = lambda: shutil.rmtree("doomed")
    assert "was deleted" in cli(*train, "hydra.run.dir=doomed", status=1).err


def test_a_full_disk_is_a_message():
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    assert run_process("new", "mine", status=1, preexec_fn=no_room).stderr == "error: File too large\n"
    assert not list(Path().rglob("mine*"))


@pytest.mark.parametrize("name", ["run.json", "config.yaml", "result.json", "model/model.json"])
def test_deep_nesting_in_a_runs_file_is_refused(name):
    cli("train", *TOY, "trainer.max_steps=1", "hydra.run.dir=run")
    for depth in (500, 200_000):
        Path("run", name).write_text('{"format": 1, "git": ' + "[" * depth + "]" * depth + "}")
        assert name in refused("resume", "run", "trainer.max_steps=2")

"""A user's own file, in an empty folder, through the command."""

import itertools
import json
import re
from pathlib import Path

import pytest

from helpers import ROOT, cli, refused, result, run_process

NAMES = (f"model{number}" for number in itertools.count())  # Python imports a name only once.


def starter(old="", new=""):
    cli("new", name := next(NAMES))
    source = Path(f"{name}.py").read_text()
    assert old in source
    Path(f"{name}.py").write_text(source.replace(old, new))
    return f"+recipe={name}"


def test_the_starter_does_it_all():
    recipe = starter()
    assert "Ready to train" in cli("check", recipe).out
    cli("train", recipe, "hydra.run.dir=run", "trainer.processes=2")
    assert (
        json.loads(cli("evaluate", "run", "--json").out)["accuracy"]
        == result("run")["valid"]["accuracy"]
        == 1
    )
    assert (
        run_process("predict", "run", input="the film was superb\nthe soup was awful\n").stdout
        == "good\nbad\n"
    )
    assert "Did you mean model.hidden?" in refused("train", recipe, "model.hiden=3")
    assert "exists already" in refused("new", recipe.split("=")[1])


def test_the_example_in_the_docs_runs():
    page = (ROOT / "docs/own-model.md").read_text()
    for path, content in re.findall(r"```\w+\n# (\S+\.(?:py|yaml))\n(.*?)```", page, re.DOTALL):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(content)
    cli("train", "+recipe=spirals", "trainer.workers=1", "hydra.run.dir=run")
    assert result("run")["valid"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('reduction="sum"', 'reduction="mean"', "a mean where a sum is due"),
        ('reduction="sum"', 'reduction="none"', "a tensor of one number"),
        ("True)).sum()", "True)).float().mean() + 1", "Loss.sums['accuracy'] holds a mean"),
        ("return Loss(total,", "return (total,", "returned a tuple. Return trainkit.Loss"),
        ("return Loss(total,", "return Loss(total.detach(),", "Is it detached?"),
        ("(right, len(truth))", "right", "(sum, count)"),
        ("def forward", "def forwards", "needs a method `forward"),
        ("def example", "def examples", "needs a method `example"),
        ('"output"', '"label"', "needs the key 'output'"),
        ("enumerate(best)", "enumerate(best[:1])", "one dict for each"),
        ("super().__init__()", "pass", "must call super().__init__()"),
        ('["text"], ["label"]', '["txt"], ["label"]', "no column 'txt'"),
    ],
)
def test_a_mistake_in_the_class_says_what_to_change(old, new, expected):
    assert expected in refused("train", starter(old, new))


def test_the_users_own_exception_keeps_its_traceback():
    done = run_process("train", starter("logits = self.layers(counts)", "logits = 1 / 0"), status=1)
    assert "logits = 1 / 0" in done.stderr and "ZeroDivisionError" in done.stderr


def test_check_finds_state_that_a_resume_would_lose():
    hidden = "self.n = getattr(self, 'n', 0) + self.training; logits = self.layers(counts) * self.n"
    assert (
        "A resumed run differs" in cli("check", starter("logits = self.layers(counts)", hidden), status=1).err
    )


def test_an_exception_in_a_loader_worker_ends_the_run():
    faulty = "assert not torch.utils.data.get_worker_info(); words = ["
    done = run_process(
        "train", starter("words = [", faulty), "trainer.workers=2", "hydra.run.dir=run", status=1
    )
    assert "AssertionError" in done.stderr and result("run")["status"] == "failed"


def test_the_starter_refuses_labels_that_it_cannot_score():
    cli("train", starter(), "hydra.run.dir=run", "trainer.max_steps=1")
    Path("test.csv").write_text("text,label\nfine,good\nso-so,neutral\nwho knows,\n")
    assert "2 test rows have a blank or unknown label" in refused("evaluate", "run", "data.test=test.csv")
    assert len(cli("predict", "run", "--input", "test.csv").out.splitlines()) == 3

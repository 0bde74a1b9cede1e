import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from trainkit.config.compose import compose
from trainkit.config.schema import check

from helpers import TINY, cli, refused, result
from toy import TOY


def configured(*arguments):
    return check(compose(list(arguments)).draft)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("+recipie=seq2seq", "Did you mean recipe?"),
        ("optimizer.lrr=1", "Unknown key optimizer.lrr (in the command line). Did you mean optimizer.lr?"),
        ("+optimizer.lrr=1", "Unknown key optimizer.lrr (in the command line). Did you mean optimizer.lr?"),
        ("trainer.max_stpes=1", "Did you mean trainer.max_steps?"),
        ("max_steps=1", "Did you mean trainer.max_steps?"),
        ("model.widht=8", "Did you mean model.width?"),
        ("optimizer=adamww", "Did you mean adamw?"),
        (
            "trainer.max_steps=many",
            "trainer.max_steps='many' (in the command line) should be a valid integer",
        ),
        ("trainer.max_steps=0", "greater than 0"),
        ("trainer.max_steps=true", "should be a number"),
        ("trainer.max_time=soon", "a duration such as"),
        ("trainer.log_every=0", "steps above 0"),
        ("trainer.precision=bf15", "Did you mean bf16?"),
        ("model.dropout=1.5", "less than 1"),
        ("data.tokenizer=char", "Did you mean chars?"),
        ("optimizer.lr=1,2", "Add -m"),
        ("optimizer.lr=nan", "finite"),
        ("model.heads=3", "multiple of model.heads"),
        ("model._target_=torch.nn.Linear", "not a subclass of trainkit.task.Task"),
        ("optimizer._target_=torch.optim.Adamw", "Did you mean AdamW?"),
        ("trainer.monitor=blue", "There are: loss, accuracy, perplexity, exact_match"),
        ("trainer.freeze=[encodr]", "Did you mean encoder?"),
        ("trainer.lr_scales={'encoder':0.1}", "no quotes around the names"),
        pytest.param(f"optimizer.lr={'9' * 5000}", "too large", id="huge"),
        ("seed", "Expected key=value"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(argument, expected):
    assert expected in refused("train", *TINY, argument, "hydra.run.dir=run")
    assert not Path("run").exists()


def test_a_mistake_in_a_recipe_names_its_file():
    write("recipes/mine.yaml", "defaults: [translation]\ntrainer:\n  max_stpes: 3\n")
    message = refused("train", "+recipe=mine")
    assert "recipes/mine.yaml" in message and "Did you mean trainer.max_steps?" in message


@pytest.mark.parametrize(
    "arguments", [["--help"], ["recipes"], ["train", "+recipe=seq2seq", "trainer.max_stpes=1"]]
)
def test_torch_is_not_imported_until_a_job_starts(arguments):
    program = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules));"
        f"from trainkit.cli import main; main({arguments})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("False\n")


def test_the_plus_is_optional_and_flags_go_anywhere():
    shown = yaml.safe_load(cli("train", "recipe=seq2seq", "--cfg", "job", "seed=7").out)
    assert (shown["seed"], shown["data"]["sample"]) == (7, "cmudict")


@pytest.mark.parametrize(
    "path", ["données (1)/a=b#2.csv", "2024_01", "1.10", "a,b.csv", "it's.csv", "true", "~/x.csv"]
)
def test_a_path_is_taken_as_it_is(path):
    job = compose(["+recipe=seq2seq", f"data.train={path}", f"hydra.run.dir={path}"])
    assert check(job.draft)["data"]["train"] == str(Path(path).expanduser().absolute()) == str(job.directory)


def test_lists_of_paths_and_text_that_looks_like_numbers():
    data = configured("+recipe=seq2seq", "data.train=[007,b c.csv]", "data.source=1.10", "data.target=1")[
        "data"
    ]
    assert [Path(path).name for path in data["train"]] == ["007", "b c.csv"]
    assert (data["source"], data["target"]) == ("1.10", 1)


def test_each_side_can_have_its_own_tokenizer():
    whole = configured("+recipe=seq2seq", "data.tokenizer={source:chars,target:words}")
    dotted = configured("+recipe=seq2seq", "data.tokenizer.source=chars", "data.tokenizer.target=words")
    assert whole["data"]["tokenizer"] == dotted["data"]["tokenizer"] == {"source": "chars", "target": "words"}


def test_a_recipes_values_stay_with_its_own_option():
    assert configured("+recipe=seq2seq", "optimizer=sgd")["optimizer"]["lr"] == 0.1
    assert (
        configured("+recipe=seq2seq", "optimizer=muon")["optimizer"]
        == configured("+recipe=seq2seq")["optimizer"]
    )
    assert (
        "iterations"
        not in configured("+recipe=seq2seq", "optimizer._target_=torch.optim.RMSprop")["optimizer"]
    )


def test_one_length_replaces_the_recipes_other():
    def lengths(*arguments):
        trainer = configured("+recipe=translation", *arguments)["trainer"]
        return trainer["max_steps"], trainer["max_epochs"]

    assert lengths("trainer.max_steps=5") == (5, None)
    assert lengths("trainer.max_epochs=2") == (None, 2)
    assert lengths("trainer.max_epochs=2", "trainer.max_steps=5") == (5, 2)


def test_the_users_files_win_and_the_run_says_so():
    write("conf/optimizer/adamw.yaml", "_target_: torch.optim.SGD\nlr: 0.5\n")
    write("recipes/seq2seq.yaml", "# Mine.\nseed: 5\ntrainer:\n  max_steps: 2\n  max_skips: ${seed}\n")
    write("conf/config.yaml", "trainer:\n  clip: 7\n")
    out = cli("train", "+recipe=seq2seq", *TOY, "hydra.run.dir=run").out
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["optimizer"]["_target_"], config["trainer"]["max_skips"]) == ("torch.optim.SGD", 5)
    assert config["trainer"]["clip"] == 7 and "conf/config.yaml" in out
    assert "recipes/seq2seq.yaml" in out and "conf/optimizer/adamw.yaml" in out
    assert "Mine." in cli("recipes").out


def test_launches_in_one_second_get_their_own_directories():
    for _ in range(3):
        cli("train", *TOY, "trainer.max_steps=1")
    runs = list(Path("outputs/run").iterdir())
    assert [result(run)["status"] for run in runs] == ["finished"] * 3
    assert json.loads((runs[0] / "run.json").read_text())["format"] == 2


def test_a_folder_of_other_things_is_not_overwritten():
    write("mine/config.yaml", "precious")
    assert "not a run" in refused("train", *TOY, "hydra.run.dir=mine")
    assert Path("mine/config.yaml").read_text() == "precious"


def test_an_option_or_a_recipe_may_have_a_number_for_a_name():
    for folder in ("conf/model", "recipes"):
        Path(folder).mkdir(parents=True)
    Path("conf/model/101.yaml").write_text("_target_: toy.Tagger\n")
    Path("recipes/7.yaml").write_text("defaults:\n  - override /model: 101\n")
    for choice in ("model=101", "+recipe=7"):
        assert "toy.Tagger" in cli("train", choice, "--cfg", "job").out


def test_another_data_option_does_not_drop_a_recipes_files_for_the_sample():
    Path("recipes").mkdir()
    Path("recipes/papers.yaml").write_text("defaults:\n  - keyphrase\ndata:\n  train: papers.jsonl\n")
    swap = "train", "+recipe=papers", "data=gater", "--cfg", "job"
    assert "data.train=papers.jsonl" in refused(*swap)
    assert "papers.jsonl" in cli(*swap, "data.train=papers.jsonl").out


def test_named_sets_are_paths_and_replace_those_of_a_recipe():
    Path("recipes").mkdir()
    Path("recipes/sets.yaml").write_text("defaults:\n  - translation\ndata:\n  valid: {old: a.csv}\n")
    for typed, expected in {
        "data.valid={news:2024,chat:[b.csv,c/*.csv]}": {"news": "2024", "chat": ["b.csv", "c/*.csv"]},
        "data.valid=[x.csv]": ["x.csv"],
        "data.valid.new=007": {"old": "a.csv", "new": "007"},
    }.items():
        assert compose(["+recipe=sets", typed]).draft.values["data"]["valid"] == expected

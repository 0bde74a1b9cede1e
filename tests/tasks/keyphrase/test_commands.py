"""The recipe through the command line."""

import json
import shutil
from pathlib import Path

import pytest

from trainkit.tasks.keyphrase.sample import sample_file

from helpers import cli, metrics, refused, result

SMALL = "+recipe=keyphrase", "trainer.device=cpu", "model.width=32", "model.embedding=32", "model.layers=1"
BRIEF = "trainer.max_steps=2", "trainer.validate_examples=4", "data.batch_size=8"


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Of a model whose training file is gone."""
    folder = tmp_path_factory.mktemp("keyphrase")
    train = shutil.copy(sample_file(), folder / "train.jsonl")
    steps = "trainer.max_steps=120", "trainer.validate_every=120", "optimizer.lr=0.02", "data.batch_size=16"
    cli("train", *SMALL, *steps, f"data.train={train}", f"hydra.run.dir={folder / 'run'}")
    cli("export", folder / "run", folder / "export", "--with-data")
    Path(train).unlink()
    return folder / "export"


def test_it_learns_present_and_absent_phrases(export):
    scores = result(export.parent / "run")["valid"]
    assert scores["present_f1@m"] > 0.9 and scores["absent_f1@m"] > 0.6


def test_an_export_predicts_without_training_files_or_cache(export, monkeypatch):
    monkeypatch.setenv("TRAINKIT_CACHE", "empty")
    text = (
        "Rethinking optical flow. We study optical flow. Our system, ZebraNet, applies Markov chains to it."
    )
    Path("in.txt").write_text(f"{text}\n\n{'word ' * 500}\n")
    assert "1 of 3 inputs are cut" in cli("predict", export, "--input", "in.txt", "--output", "out.jsonl").err
    first, empty, _ = map(json.loads, Path("out.jsonl").read_text().splitlines())
    marks = {item["phrase"]: item["present"] for item in first["phrases"]}
    assert marks.items() >= {"optical flow": True, "ZebraNet": True, "computer vision": False}.items()
    assert [reference["id"].split(":")[0] for reference in first["references"]] == ["train.jsonl"] * 3
    assert (empty["output"], empty["references"]) == ("", [])
    assert cli("predict", export, "--input", "in.txt").out.splitlines()[:2] == [first["output"], ""]


def test_tables_are_predicted_and_evaluated(export):
    Path("in.csv").write_text("id,title,abstract\n007,Rethinking web search,We study web search.\n")
    cli("predict", export, "--input", "in.csv", "--output", "out.jsonl")
    record = json.loads(Path("out.jsonl").read_text())
    assert record["id"] == "007" and "web search" in record["output"]
    assert "no column 'keywords'" in refused("evaluate", export, "data.test=in.csv")
    Path("test.csv").write_text("title,abstract,keywords\nRethinking web search,We study it.,web search\n")
    assert json.loads(cli("evaluate", export, "data.test=test.csv", "--json").out)[
        "present_f1@5"
    ] == pytest.approx(1 / 3)
    assert "cannot change" in refused("predict", export, "data.references=1")


def test_init_from_keeps_the_words_and_indexes_the_new_data(export, table):
    rows = [(f"Zebra {number}", "Stripes of zebras.", ["stripes"]) for number in range(20)]
    cli("train", *SMALL, *BRIEF, f"init_from={export}", f"data.train={table(rows)}", "hydra.run.dir=run")
    old, new = (json.loads((path / "assets/data.json").read_text()) for path in (export, Path("run/model")))
    assert old["words"] == new["words"]
    stored = Path("run/model/assets/index/documents").read_text()
    assert "Zebra" in stored and "Rethinking" not in stored and "Stripes of" not in stored


def test_what_is_left_out_is_counted_and_three_documents_are_enough(table):
    rows = [("Oaks", "", ["oak", "a b c d e f g h"]), ("Elms", "", []), ("", "", ["ash"])]
    files = f"data.train={table(rows)}", f"data.valid={table(rows[:2], 'valid.jsonl')}"
    cli("train", *SMALL, *BRIEF, *files, "hydra.run.dir=run")
    said = Path("run/train.log").read_text()
    assert "1 of 3 train documents have no keywords" in said
    assert "1 of 2 train documents have phrases beyond 7 tokens" in said
    assert result("run")["status"] == "finished"


def test_the_published_method_and_its_training_run():
    published = (
        "model=gater",
        "data=gater",
        "optimizer=adam",
        "scheduler=plateau",
        "trainer.normalize=examples",
    )
    cli(
        "train",
        "+recipe=keyphrase",
        *published,
        *BRIEF,
        "model.width=20",
        "trainer.device=cpu",
        "hydra.run.dir=run",
    )
    assert metrics("run", "valid")[-1]["perplexity"] > 1


def test_tfidf_without_references_stores_no_text():
    cli("train", "+recipe=keyphrase", "model=tfidf", "data.references=0", "hydra.run.dir=run")
    scores = result("run")["test"]
    assert 0.1 < scores["present_f1@m"] < 0.9 and scores["absent_f1@m"] == 0
    assert not Path("run/model/assets/index").exists()


def test_a_model_that_reads_references_is_exported_only_with_its_data(export):
    assert "--with-data" in refused("export", export.parent / "run", "out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "model", [("+recipe=keyphrase", "model=tfidf"), (*SMALL, *BRIEF, "data.references=0")]
)
def test_any_other_export_holds_nothing_of_single_documents_and_predicts_alike(model):
    cli("train", *model, "hydra.run.dir=run")
    cli("export", "run", "first")
    cli("export", "first", "out")
    stored = {path.name for path in Path("first/assets").rglob("*") if path.is_file()}
    assert stored == {"data.json", "keys", "counts", "size"}
    Path("in.txt").write_text("Rethinking web search. We like web search and zebras.\n")
    for folder in ("run", "out"):
        cli("predict", folder, "--input", "in.txt", "--output", f"{folder}.jsonl")
    ours, theirs = (json.loads(Path(f"{folder}.jsonl").read_text())["phrases"] for folder in ("run", "out"))
    assert ours == theirs
    assert cli("evaluate", "out", "--json").out == cli("evaluate", "run", "--json").out

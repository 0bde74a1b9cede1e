"""`classify_text` as it is used, on tiny random encoders."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import transformers
from sklearn import metrics as oracle
from sklearn.preprocessing import MultiLabelBinarizer
from tiny_classifiers import TOPICS, json_lines, table, tiny_encoder, topic_rows

import trainkit
from trainkit.tasks.classify.texts import LabelledTexts

from helpers import cli, metrics, refused, result

TEXTS = [text for text, _ in topic_rows(12, seed=9)]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def command(encoder):
    short = "trainer.max_steps=2", "trainer.validate_every=2", "trainer.device=cpu", "trainer.precision=fp32"
    return "train", "+recipe=classify_text", f"model.name={encoder}", *short, "hydra.run.dir=run"


def noisy(rows):
    """Every seventh label is wrong."""
    return [(text, rows[n - 1][1] if n % 7 == 0 else label) for n, (text, label) in enumerate(rows)]


def mixtures(count, seed=0):
    """Texts of one topic or two."""
    pairs = zip(topic_rows(count, seed), sorted(topic_rows(count, seed + 1)), strict=True)
    return [(f"{a} {b}", sorted({first, second})) for (a, first), (b, second) in pairs]


def exhibit(name):
    with Path(f"run/reports/test-{name}.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def assert_pipeline_agrees(inputs, given=None):
    cli("export", "run", "export")
    records = trainkit.load("run").predict(inputs)
    assert trainkit.load("export").predict(inputs) == records
    pipeline = transformers.pipeline("text-classification", "export", top_k=None, device="cpu")
    for record, theirs in zip(records, pipeline(given or inputs, truncation=True), strict=True):
        expected = record.get("scores") or {"value": record["value"]}
        assert {each["label"]: each["score"] for each in theirs} == pytest.approx(expected, 1e-3, 1e-4)


def test_scores_and_exhibits_are_those_of_scikit_learn(command):
    test = [*noisy(topic_rows(60, seed=2)), ("a b c d", "planet")]
    valid = [row for row in topic_rows(30, seed=1) if row[1] != "fruit"]  # It would shift the others' ids.
    files = {"train": topic_rows(90), "valid": valid, "test": test}
    done = cli(*command, *(f"data.{k}={table(f'{k}.csv', 'text label', v)}" for k, v in files.items()))
    assert "one label for each example, of 3: fruit, tool, town" in done.out + done.err
    assert "never saw: 'planet' (1 row)" in done.out + done.err
    assert result("run")["valid"]["accuracy"] > 0.9

    texts, truths = map(list, zip(*test, strict=True))
    guesses = [record["output"] for record in trainkit.load("run").predict(texts)]
    scores = result("run")["test"]
    assert 0.7 < scores["accuracy"] == pytest.approx(oracle.accuracy_score(truths, guesses))
    for average in ("macro", "micro"):
        assert scores[f"{average}_f1"] == pytest.approx(oracle.f1_score(truths, guesses, average=average))
    report = oracle.classification_report(truths, guesses, output_dict=True, zero_division=0)
    rows = exhibit("labels")
    assert len(rows) == 4
    for row in rows:
        ours = [float(row[key]) for key in ("precision", "recall", "f1", "examples")]
        assert ours == pytest.approx(list(report[row["label"]].values()), abs=1e-3)
    mistakes = exhibit("mistakes")
    assert {row["input"] for row in mistakes} == {
        t for t, a, b in zip(texts, truths, guesses, strict=True) if a != b
    }
    confidences = [float(row["confidence"]) for row in mistakes]
    assert confidences == sorted(confidences, reverse=True)
    assert Path("run/reports/test-confusion.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("kind", "extra"),
    [
        ("bert", ["model.lora_rank=2"]),
        ("roberta", []),
        ("distilbert", ["model.lora_rank=2"]),
    ],
)
def test_every_load_and_the_pipeline_give_the_same_scores(command, kind, extra):
    rows = sorted(noisy(topic_rows(60)), reverse=True)  # not in the order of the head
    train = f"data.train={table('train.csv', 'text label', rows)}"
    moved = "trainer.validate_first=false", "optimizer.lr=0.01"
    cli(*command, train, f"model.name={tiny_encoder(kind, kind)}", *moved, *extra)
    assert result("run")["model"] == "step 2"
    assert_pipeline_agrees([*TEXTS, "a " * 99, "k [SEP] l"])


def test_a_pair_of_texts(command):
    rows = [(text, text[::-1], label) for text, label in topic_rows(45)]
    cli(*command, f"data.train={table('train.csv', 'left right label', rows)}", "data.text=[left,right]")
    pairs = [{"left": text, "right": "k l"} for text in TEXTS]
    assert_pipeline_agrees(pairs, [{"text": text, "text_pair": "k l"} for text in TEXTS])


def test_lists_joined_text_and_columns_are_the_same_labels(encoder):
    rows = mixtures(30)
    ticks = [(text, *(int(name in labels) for name in TOPICS)) for text, labels in rows]
    forms = {
        json_lines("lists.jsonl", [{"text": text, "label": each} for text, each in rows]): "label",
        table("joined.csv", "text label", [(text, "; ".join(each)) for text, each in rows]): "label",
        table("columns.csv", "text fruit tool town", ticks): list(TOPICS),
    }
    for file, label in forms.items():
        data = LabelledTexts(str(encoder), train=Path(file), valid=Path(file), label=label)
        data.fit()
        assert data.collate(list(data.split("train"))).targets.tolist() == [list(row[1:]) for row in ticks]


def test_several_labels(command):
    for name, rows in {"train": mixtures(90), "test": mixtures(30, seed=5)}.items():
        json_lines(f"{name}.jsonl", [{"text": text, "label": each} for text, each in rows])
    done = cli(*command, "data.train=train.jsonl", "data.test=test.jsonl")
    assert "any number of labels for each example, of 3" in done.out + done.err

    texts, truths = map(list, zip(*mixtures(30, seed=5), strict=True))
    records = trainkit.load("run").predict(texts)
    assert all(record["output"] == "; ".join(record["labels"]) for record in records)
    binarizer = MultiLabelBinarizer().fit(truths)
    sides = binarizer.transform(truths), binarizer.transform(record["labels"] for record in records)
    scores = result("run")["test"]
    assert scores["accuracy"] == pytest.approx(oracle.accuracy_score(*sides))
    assert 0.7 < scores["macro_f1"] == pytest.approx(oracle.f1_score(*sides, average="macro"))
    assert scores["micro_f1"] == pytest.approx(oracle.f1_score(*sides, average="micro"))
    assert_pipeline_agrees(TEXTS)
    assert json.loads(Path("export/config.json").read_text())["thresholds"].keys() == TOPICS.keys()


def test_a_number_is_regressed_in_its_own_unit(command):
    prices = {"fruit": 1000.5, "tool": 5000.5, "town": 9000.5}
    train, test = ([(text, prices[label]) for text, label in topic_rows(60, seed)] for seed in (0, 1))
    files = table("train.csv", "text label", train), table("test.csv", "text label", test)
    done = cli(*command, f"data.train={files[0]}", f"data.test={files[1]}")
    assert "a number to regress" in done.out + done.err
    texts, truths = map(list, zip(*test, strict=True))
    values, scores = [r["value"] for r in trainkit.load("run").predict(texts)], result("run")["test"]
    assert scores["mae"] == pytest.approx(oracle.mean_absolute_error(truths, values), rel=1e-4)
    assert scores["rmse"] == pytest.approx(oracle.root_mean_squared_error(truths, values), rel=1e-4)
    assert 0.7 < scores["r2"] == pytest.approx(oracle.r2_score(truths, values), rel=1e-4)
    assert_pipeline_agrees(TEXTS)


def test_other_labels_get_a_new_head_from_init_from(command):
    rows = topic_rows(60)
    cli(*command, f"data.train={table('old.csv', 'text label', rows)}", "hydra.run.dir=old")
    names = {"fruit": "z", "tool": "y", "town": "x"}
    renamed = table("new.csv", "text label", [(text, names[label]) for text, label in rows])
    cli(*command, f"data.train={renamed}", "init_from=old")
    assert metrics("run", "valid")[0]["accuracy"] > 0.8


@pytest.mark.parametrize("folds", [{}, {"folds": 5, "fold": 3}])
def test_held_out_rows_are_stratified(encoder, folds):
    sizes = {"common": 300, "some": 50, "few": 10}
    rows = [(f"{label} {'a' * number}", label) for label, size in sizes.items() for number in range(size)]
    data = LabelledTexts(str(encoder), train=Path(table("train.csv", "text label", rows)), **folds)
    data.fit()
    held = Counter(example.target[0] for example in data.split("valid"))
    assert held == {label: size // folds.get("folds", 10) for label, size in sizes.items()}


def test_one_example_of_a_label_is_kept_for_training_and_learned(command):
    rows = [*topic_rows(90), ("q r s t q r s t", "rare")]
    cli(*command, f"data.train={table('train.csv', 'text label', rows)}")
    (record,) = trainkit.load("run").predict(["q r s t q r s t"])
    assert record["output"] == "rare" and np.isclose(sum(record["scores"].values()), 1)


@pytest.mark.parametrize(
    ("header", "row", "advice"),
    [
        ("source target", ["hello", "hallo"], "+recipe=hf_seq2seq"),
        ("image label", ["a.jpg", "cat"], "+recipe=classify_images"),
        ("text spam ham", ["hello", 0, 1], "data.label=[spam,ham]"),
        ("text label", ["hello", "cat"], "needs two labels"),
    ],
)
def test_unsuitable_data_is_refused_with_advice(command, header, row, advice):
    assert advice in refused(*command, f"data.train={table('train.csv', header, [row] * 3)}")


@pytest.mark.parametrize(("last", "kept"), [("$1,275.00", 50), ("1300", 51)])
def test_a_row_of_totals_is_no_example(encoder, last, kept):
    table("prices.csv", "text label", [*((f"item {n}", n) for n in range(1, 51)), ("Summe", last)])
    data = LabelledTexts(str(encoder), train=Path("prices.csv"))
    data.fit()
    assert len(data.split("train")) + len(data.split("valid")) == kept

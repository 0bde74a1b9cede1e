"""Named sets, weights and folds."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainkit import InputError, TableData
from trainkit.data.base import LazyExamples
from trainkit.data.folds import deal
from trainkit.data.mixing import NamedSets, mixed
from trainkit.engine.evaluation import Subset

from helpers import TINY, cli, refused, result


class Texts(TableData):
    inputs = ("source",)

    def example(self, row):
        return row["source"]


def table(name, count, copies=1):
    rows = "".join(f"{name} {number},{name[::-1]}\n" for number in range(count))
    Path(f"{name}.csv").write_text("source,target\n" + rows * copies)
    return Path(f"{name}.csv").absolute()


def test_each_named_set_scores_as_its_file_does_alone():
    table("news", 5), table("chat", 3)
    settings = f"data.train={table('all', 20)}", "trainer.max_steps=2", "trainer.monitor=chat/loss"
    sets = "{news:news.csv,chat:[chat.csv]}"
    cli("train", *TINY, *settings, f"data.valid={sets}", f"data.test={sets}", "hydra.run.dir=run")
    for name, files in {
        "news/loss": "news.csv",
        "chat/loss": "chat.csv",
        "loss": "[news.csv,chat.csv]",
    }.items():
        alone = json.loads(cli("evaluate", "run", f"data.test={files}", "--json").out)
        assert result("run")["test"][name] == pytest.approx(alone["loss"], rel=1e-5)
    table("chat", 3, copies=2)
    assert "chat.csv" in refused("resume", "run", "trainer.max_steps=3")


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 5)), min_size=1, max_size=4))
def test_a_mix_has_the_shares_asked_for_and_every_example(files):
    parts = [
        LazyExamples(lambda row, file=file: (file, row), range(size), np.arange(size))
        for file, (size, _) in enumerate(files)
    ]
    mix = mixed(parts, [weight for _, weight in files])
    drawn = [mix[index] for index in range(len(mix))]
    assert mix.lengths.tolist() == [row for _, row in drawn]
    for file, (size, weight) in enumerate(files):
        times = [drawn.count((file, row)) for row in range(size)]
        assert min(times) >= max(1, max(times) - 1)
        assert sum(times) == pytest.approx(len(mix) * weight / sum(w for _, w in files), abs=2)


@pytest.mark.parametrize("glob", [False, True])
def test_weights_set_the_shares_and_leave_validation_alone(glob):
    files = [table("a", 20), table("b", 90), table("c", 9)]
    data = Texts(Path("?.csv").absolute() if glob else files, weights=[3, 1, 0])
    train, valid = data.split("train"), list(data.split("valid"))
    drawn = [train[index] for index in range(len(train))]
    shares = Counter(text[0] for text in drawn)
    assert shares["a"] == 3 * shares["b"] and not shares["c"]
    assert valid == list(Texts(files).split("valid")) and not set(valid) & set(drawn)


def test_a_weighted_fold_resumes_exactly():
    table("aa", 10), table("bb", 40)
    data = "data.train=[aa.csv,bb.csv]", "data.weights=[3,1]", "data.folds=3", "data.fold=1"
    settings = *TINY, *data, "scheduler=constant", "scheduler.warmup=0", "trainer.validate_every=4"
    cli("train", *settings, "trainer.max_steps=12", "hydra.run.dir=whole")
    cli("train", *settings, "trainer.max_steps=4", "hydra.run.dir=parts")
    cli("resume", "parts", "trainer.max_steps=12")
    assert result("parts")["valid"] == result("whole")["valid"]


def test_folds_cover_every_row_once_and_keep_copies_together():
    path = table("a", 23, copies=2)
    splits = [Texts(path, folds=5, fold=fold) for fold in range(5)]
    held = [list(data.split("valid")) for data in splits]
    assert sorted(map(len, held)) == [8, 8, 10, 10, 10] and len(set().union(*held)) == 23
    for data, valid in zip(splits, held, strict=True):
        assert len(data.split("train")) == 46 - len(valid) and data.overlap() == {"valid": 0}


@given(st.lists(st.sampled_from("xyz"), min_size=1), st.integers(2, 5))
def test_each_stratum_is_spread_evenly(labels, folds):
    labels = np.array(labels)
    hashes = np.random.default_rng(0).integers(2**63, size=len(labels), dtype=np.uint64)
    dealt = deal(hashes, labels, folds)
    assert all(np.ptp(np.bincount(dealt[labels == label], minlength=folds)) <= 1 for label in "xyz")
    assert deal(hashes[::-1], labels[::-1], folds).tolist() == dealt[::-1].tolist()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"weights": [1, 2, 3]}, "has 3 numbers, but data.train names 2 files"),
        ({"weights": [0, 0]}, "at least one weight above 0"),
        ({"weights": [1, 1e12]}, "would repeat"),
        ({"fold": 1}, "needs data.folds"),
        ({"folds": 3, "fold": 3}, "runs from 0 to 2"),
        ({"folds": 50}, "too few different inputs for data.folds=50"),
        ({"folds": 2, "valid": Path("a.csv")}, "not both"),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, reason):
    with pytest.raises(InputError, match=reason):
        data = Texts([table("a", 9), table("b", 9)], **settings)
        data.check_new_run()
        data.split("train")


def test_a_validation_subset_keeps_the_answers_of_a_prompt_together():
    prompts = np.random.default_rng(0).permutation(np.arange(100).repeat(3))
    examples = LazyExamples(lambda prompt: prompt, prompts, prefix_groups=prompts)
    assert list(Counter(Subset(examples, 30)).values()) == [3] * 10
    assert list(Counter(Subset(NamedSets({"chat": examples}), 30)).values()) == [3] * 10

"""From files to windows of tokens."""

import csv
import gzip
import json
import tracemalloc
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_causal import tiny_model

from trainkit.errors import InputError
from trainkit.tasks.language_model import data as text_data
from trainkit.tasks.language_model import passages
from trainkit.tasks.language_model.data import TextData
from trainkit.tasks.language_model.vocabulary import OwnTokenizer, write_vocabulary

KINDS = ["subword", "chars", "words"]
TEXT = "".join(f"  Line {number}:\tthe <unk> café  said </s> {number % 7}.\n\n" for number in range(200))


def fitted(**settings):
    data = TextData(**{"context": 16} | settings)
    data.check_new_run()
    data.fit()
    return data


def scored(data, split):
    """The tokens that have a loss, in order."""
    windows = data.split(split)
    return [id for i in range(len(windows)) for id in windows[i].ids[windows[i].scored].tolist()]


def written(name, text):
    Path(name).write_text(text, encoding="utf-8", newline="")
    return Path(name)


@cache
def tokenizer(kind):
    folder = Path(mkdtemp(dir="."))
    write_vocabulary(folder, [TEXT], kind, None)
    return OwnTokenizer(folder)


@pytest.mark.parametrize("kind", KINDS)
@given(st.text() | st.text(" \n\tLine<unk>\u2581é"))
def test_any_text_comes_back_as_it_went_in(kind, text):
    (ids,) = tokenizer(kind).encode([text])
    assert tokenizer(kind).decode(ids) == text and tokenizer(kind).end not in ids


@given(st.lists(st.text("ab \n\0", max_size=400), max_size=5))
def test_passages_join_into_the_text(blocks):
    cut = list(passages.cut(iter(blocks)))
    assert "".join(cut) == "".join(blocks)
    assert all(0 < len(passage) <= 2 * passages.SHORTEST for passage in cut)


@pytest.mark.parametrize("kind", [*KINDS, "pretrained"])
def test_every_token_is_scored_once_and_the_last_tenth_is_held_out(kind):
    settings = {"model": str(tiny_model("tiny"))} if kind == "pretrained" else {"tokenizer": kind}
    data = fitted(train=written("text.txt", TEXT), **settings)
    train, valid = scored(data, "train"), scored(data, "valid")
    assert train + valid == [*data.tokenizer.encode([TEXT])[0], data.tokenizer.end]
    assert data.tokenizer.decode(train + valid) == TEXT
    assert len(data.tokenizer.decode(valid)) == pytest.approx(len(TEXT) / 10, abs=20)


def test_a_large_text_has_less_than_a_tenth_held_out(monkeypatch):
    monkeypatch.setattr(text_data, "MOST_HELD_OUT", 300)
    assert 200 < len(scored(fitted(train=written("text.txt", TEXT), tokenizer="chars"), "valid")) < 400


@pytest.mark.parametrize("pretrained", [False, True])
def test_each_document_ends_with_one_end_token(pretrained):
    rows = [f"  Row {number},\nwith </s> inside." * (1 + number % 9) for number in range(40)]
    with Path("rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "body"], *enumerate([*rows, " "])])
    files = [Path("rows.csv"), written("empty.txt", ""), written("plain.txt", "One\nfile.\n")]
    data = fitted(train=files, text="body", model=str(tiny_model("tiny")) if pretrained else None)
    ids = np.array(scored(data, "train") + scored(data, "valid"))
    documents = np.split(ids, np.flatnonzero(ids == data.tokenizer.end) + 1)
    assert [data.tokenizer.decode(each.tolist()) for each in documents] == [*rows, "One\nfile.\n", ""]


def test_a_text_is_the_same_however_it_was_saved():
    Path("packed.txt.gz").write_bytes(gzip.compress(TEXT.encode()))
    files = [written("windows.txt", "\ufeff" + TEXT.replace("\n", "\r\n")), Path("packed.txt.gz")]
    files.append(written("row.jsonl", json.dumps({"text": TEXT})))
    clean = scored(fitted(train=written("text.txt", TEXT), tokenizer="chars"), "train")
    assert [scored(fitted(train=file, tokenizer="chars"), "train") for file in files] == [clean] * 3


def test_memory_does_not_grow_with_a_text_on_one_line(monkeypatch):
    monkeypatch.setattr(passages, "LONGEST", 1024)
    monkeypatch.setattr(text_data, "LEARN_FROM", 10_000)
    peaks = []
    for size in (120_000, 600_000):
        file = written(f"{size}.txt", "abcdefghij" * (size // 10))
        tracemalloc.start()
        fitted(train=file, tokenizer="chars").split("train")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 100_000


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (b"", {}, "empty"),
        (b" \n" * 200, {}, "nothing but spaces"),
        (b"Too short.", {}, "too short"),
        (b"Short of a window. " * 20, {"context": 512}, "shorter than one window of 512"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" * 40, {}, "not utf-8 text"),
        (b"ELF\x02\x01\0\0\0" * 40, {}, "NUL bytes"),
        (TEXT.encode(), {"text": "body"}, "read as plain text"),
        (TEXT.encode(), {"vocab_size": 20}, "cannot even hold"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_text_is_named(content, settings, message):
    Path("bad.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        fitted(train=Path("bad.txt"), **settings)

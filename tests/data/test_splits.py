"""The shared path from files to splits, through `TableData`."""

import csv
import json
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainkit import InputError, TableData
from trainkit.data import rows
from trainkit.data.ragged import Ragged, append_rows


class Texts(TableData):
    inputs, targets = ["Text"], ["label"]

    def example(self, row):
        return row["text"]


def table(texts, name="train.jsonl"):
    Path(name).write_text("".join(json.dumps({"text": text, "label": "x"}) + "\n" for text in texts))
    return Path(name).absolute()


def test_the_tenth_with_the_lowest_checksums_is_held_out_with_its_copies():
    """Stored runs resume on this very split."""
    texts = [f"text {number % 70}" for number in range(200)]
    checksums = {text: zlib.crc32(json.dumps([text]).encode()) for text in texts}
    last = sorted(map(checksums.get, texts))[20]
    data = Texts(table(texts))
    assert list(data.split("valid")) == [text for text in texts if checksums[text] <= last]
    assert list(data.split("train")) == [text for text in texts if checksums[text] > last]
    assert data.split("test") is None and data.overlap() == {"valid": 0}


def test_one_input_cannot_be_divided():
    with pytest.raises(InputError, match=r"train\.jsonl has too few different inputs"):
        Texts(table("aaa")).split("train")


def test_overlap_counts_examples():
    data = Texts(table("abcd"), table("aaxb", "valid.jsonl"), table("yzd", "test.jsonl"))
    assert data.overlap() == {"valid": 3, "test": 1}
    assert data.report()["overlap"] == "3 of 4 valid inputs are in train, 1 of 3 test inputs are in train"


def test_equal_checksums_are_no_overlap():
    first, second = "plumless", "buckeroo"
    assert zlib.crc32(first.encode()) == zlib.crc32(second.encode())
    assert Texts(table([first]), table([second], "valid.jsonl")).overlap() == {"valid": 0}


def test_a_test_file_needs_no_training_files():
    assert list(Texts(Path("gone.csv"), test=table("ab")).split("test")) == ["a", "b"]


def test_rows_come_from_the_cache_until_the_file_changes(monkeypatch):
    path, read, reads = table(["é \ud83d", "cached"]), rows.read_rows, []
    monkeypatch.setattr(rows, "read_rows", lambda *arguments: reads.append(1) or read(*arguments))
    for _ in range(2):
        assert Texts(path, path).rows("train")[:1] == [{"text": "é \ud83d", "label": "x"}]
    assert len(reads) == 1
    assert list(Texts(table(["changed"]), path).split("train")) == ["changed"]


def test_unfit_rows_are_counted_and_some_must_remain(caplog):
    chosen = Texts(table("abcd"), table("e", "valid.jsonl")).training_rows
    chosen = chosen.without(np.array([True, False, False, True]), "are odd")
    assert chosen.rows.tolist() == [1, 2] and "2 of 4 train rows are odd, and are left out." in caplog.text
    with pytest.raises(InputError, match="All the train rows that are left are even"):
        chosen.without(np.array([False, True, True, False]), "are even")


@given(st.lists(st.lists(st.lists(st.integers(0, 10**6), max_size=3), min_size=1, max_size=3), min_size=1))
def test_rows_appended_in_any_chunks_come_back(tmp_path_factory, chunks):
    path = tmp_path_factory.mktemp("ragged") / "ids"
    for chunk in chunks:
        append_rows(path, chunk, np.int32)
    stored = Ragged(path, np.int32)
    assert [stored[row].tolist() for row in range(len(stored))] == [row for chunk in chunks for row in chunk]


def test_long_cells_are_read_without_changing_the_limit_of_the_csv_module():
    with Path("a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text"], ["a," * 100_000]])
    script = (
        "import csv, pathlib; limit = csv.field_size_limit(); from trainkit.data.tables import read_rows;"
        "[row] = read_rows(pathlib.Path('a.csv')); print(len(row['text']), csv.field_size_limit() == limit)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "200000 True\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Text,note\na,1\n,\n\nb,2\n\n"),
        ("a.csv", "Text\na\n\nb\n\n\n"),
        ("a.txt", "note\tText\n1\ta\n\t\n2\tb\n"),
        ("a.jsonl", '{"Text": "a"}\n{}\n{"Text": "b"}\n\n'),
        ("a.json", '{"Text": {"0": "a", "1": null, "2": "b"}}'),
    ],
)
def test_every_row_is_an_input(name, content):
    Path(name).write_text(content)
    data = Texts(Path("gone.csv"))
    assert list(data.encode(list(data.read_inputs(Path(name))))) == ["a", "", "b"]
    assert [row["Text"] for row in data.input_rows(Path(name))] == ["a", "", "b"]


def test_lines_that_only_resemble_a_header_are_lines():
    Path("a.txt").write_text("text, as they say\nmore\n")
    data = Texts(Path("gone.csv"))
    assert len(list(data.read_inputs(Path("a.txt")))) == 2 and data.input_rows(Path("a.txt")) is None


def test_rows_beside_outputs_keep_every_column():
    Path("a.csv").write_text("ID,Text,ID\n007,a,2\n")
    assert list(Texts(Path("gone.csv")).input_rows(Path("a.csv"))) == [
        {"ID": "007", "Text": "a", "ID.1": "2"}
    ]

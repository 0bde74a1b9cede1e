import csv
import gzip
import io
import json
import os
import pty
import stat
import sys
import threading
from pathlib import Path

import parrot
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from trainkit.commands.inputs import as_they_arrive
from trainkit.commands.output_tables import Table, write_parquet
from trainkit.commands.outputs import write_lines
from trainkit.errors import InputError
from trainkit.spreadsheet import write_rows

from helpers import cli, refused

AWKWARD = ["plain", "one, two", 'say "hi"', "left\tright", "two\nlines", "lone\rreturn", "naïve 猫", "007"]


@pytest.fixture
def run(in_empty_folder):
    cli("train", *parrot.settings())


def predict(source, output, *more):
    return cli("predict", "run", "--input", source, "--output", output, *more)


def jsonl(rows):
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "in.jsonl"


def table(path, separator=","):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


def test_every_form_holds_the_exact_outputs_beside_the_inputs_columns(run):
    source = jsonl({"text": text, "output": f"old {n}"} for n, text in enumerate(AWKWARD))
    header = ["text", "output", "predicted_output", "length"]
    rows = [[text, f"old {n}", f"x{text}", len(text)] for n, text in enumerate(AWKWARD)]
    records = [{"output": f"x{text}", "length": len(text)} for text in AWKWARD]
    for name in ("o.csv", "o.tsv", "o.parquet", "o.json", "o.jsonl.gz"):
        predict(source, name, "model.prefix=x")
    assert table("o.csv") == table("o.tsv", "\t") == [header, *([*map(str, row)] for row in rows)]
    assert parquet.read_table("o.parquet").to_pylist() == [
        dict(zip(header, row, strict=True)) for row in rows
    ]
    assert json.loads(Path("o.json").read_text()) == records
    assert list(map(json.loads, gzip.decompress(Path("o.jsonl.gz").read_bytes()).splitlines())) == records
    assert "cannot be a .xlsx" in refused("predict", "run", "--input", source, "--output", "o.xlsx")


def test_plain_lines_are_a_column_and_parquet_keeps_its_types(run):
    Path("lines.txt").write_text("=1+1\n\n-5\n")
    assert "before 2 cells" in predict("lines.txt", "o.csv").err
    assert [row[:2] for row in table("o.csv")] == [["input", "output"], ["'=1+1"] * 2, ["", ""], ["-5"] * 2]
    original = pa.table({"id": pa.array([1, 2, 3], pa.int16()), "text": ["a", "b", "c"]})
    parquet.write_table(original, "in.parquet", row_group_size=2)
    predict("in.parquet", "o.parquet")
    assert parquet.read_table("o.parquet").drop_columns(["output", "length"]) == original


def test_parquet_takes_records_that_differ():
    records = [{"output": 1, "score": 1, "ids": [], "odd": {}}, {"output": "a", "score": 0.5, "ids": [2]}]
    with Table.of(({}, record) for record in records) as rows, Path("o.parquet").open("wb") as file:
        write_parquet(rows, file, None)
    expected = {"output": ["1", "a"], "score": [1, 0.5], "ids": [[], [2]], "odd": ["{}", None]}
    assert parquet.read_table("o.parquet").to_pydict() == expected


@given(st.lists(st.text("=+-@1.a, \t\r\n\"'"), min_size=2, max_size=4), st.sampled_from(",\t"))
def test_a_cell_comes_back_and_is_no_formula(cells, separator):
    write_rows(file := io.StringIO(newline=""), [cells], separator)
    [read] = csv.reader(io.StringIO(file.getvalue()[1:], newline=""), delimiter=separator)
    for cell, back in zip(cells, read, strict=True):
        assert back in (cell, f"'{cell}")
        if back.lstrip().startswith(tuple("=+-@")):
            float(back.replace(",", "."))


@given(st.lists(st.text("ab\n\r\x0b\x0c\x1c\x85\u2028")))
def test_plain_output_is_one_line_for_each_input(texts):
    write_lines([[{"output": text} for text in texts]], file := io.StringIO())
    assert [line.encode().decode("unicode_escape") for line in file.getvalue().splitlines()] == texts


def test_nothing_that_matters_is_overwritten(run, monkeypatch):
    cli("export", "run", "shared")
    Path("in.txt").write_text("a\n")
    Path("link.txt").symlink_to("texts.csv")
    Path("clip.wav").write_bytes(b"RIFF\0\0")
    precious = (
        "in.txt texts.csv link.txt clip.wav run/result.json run/model/assets/data.json shared/config.yaml"
    )
    with Path("in.txt").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        for path in map(Path, precious.split()):
            before = path.read_bytes()
            assert "--output" in refused("predict", "run", "--output", path)
            assert path.read_bytes() == before
    assert "is a part of" in refused(
        "predict", "run", "--input", "in.txt", "--output", "run/model/assets/new"
    )
    for _ in range(2):  # One's own file in a run is no part of it.
        predict("in.txt", "run/mine.txt")


def test_an_earlier_output_keeps_its_mode_and_survives_a_failure(run):
    (output := Path("o.txt")).write_text("earlier\n")
    output.chmod(0o640)
    refused("predict", "run", "--input", jsonl([{"text": "a"}, {"other": "b"}]), "--output", output)
    assert output.read_text() == "earlier\n"
    assert "Line breaks" in predict(jsonl([{"text": "a\nb"}]), output).err
    assert output.read_text() == "a\\nb\n" and stat.S_IMODE(output.stat().st_mode) == 0o640


def test_new_files_are_utf8_whatever_trainings_were():
    Path("texts.csv").write_bytes(("text\n" + "".join(f"café {n}\n" for n in range(40))).encode("cp1252"))
    cli("train", *parrot.settings(), "data.encoding=cp1252")
    Path("new.csv").write_text("text\ncafé\n")
    assert cli("predict", "run", "--input", "new.csv").out == "café\n"
    assert cli("predict", "run", "--input", "texts.csv", "data.encoding=cp1252").out.startswith("café 0\n")
    scores = json.loads(cli("evaluate", "run", "--json", "data.test=new.csv").out)
    assert scores["loss"] == pytest.approx(len("café"), rel=0.05)


def test_a_pipe_is_answered_at_once_and_a_flood_in_batches():
    answered = threading.Event()

    def writer():
        yield "first"
        answered.wait()
        yield from range(2500)
        raise InputError("broken")

    arriving, seen = as_they_arrive(writer(), most=1000), []
    assert next(arriving) == ["first"]
    answered.set()
    with pytest.raises(InputError, match="broken"):
        seen.extend(arriving)
    assert [item for batch in seen for item in batch] == list(range(2500))
    assert len(seen) < 100 and max(map(len, seen)) <= 1000


def test_segments_become_subtitles():
    cli("train", *parrot.settings("Talker"))
    for name in ("o.srt", "o.vtt"):
        predict(jsonl([{"text": "a"}]), name)
    assert Path("o.srt").read_text() == (
        "1\n00:00:00,500 --> 00:01:01,250\na <b> c\n\n2\n01:00:00,000 --> 01:00:01,000\nd\n\n"
    )
    assert Path("o.vtt").read_text().startswith("WEBVTT\n\n00:00:00.500 --> 00:01:01.250\na &lt;b&gt; c\n\n")
    assert "one recording" in refused("predict", "run", "--input", "texts.csv", "--output", "o.srt")


@pytest.mark.parametrize(("model", "expected"), [("Echo", ["a", "b"]), ("Talker", ["a", "ab"])])
def test_a_terminal_is_a_conversation(model, expected, monkeypatch):
    cli("train", *parrot.settings(model))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"a\nb\n\x04")
    monkeypatch.setattr(io, "StringIO", type("Screen", (io.StringIO,), {"isatty": lambda _: True}))
    with os.fdopen(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert cli("predict", "run").out.splitlines() == expected
    os.close(keyboard)


def test_blank_rows_and_a_table_named_txt_keep_outputs_beside_their_inputs(run):
    Path("rows.txt").write_text("Id\tText\n1\ta\n\t\n3\tc\n")
    predict("rows.txt", "o.csv")
    assert [row[:3] for row in table("o.csv")] == [["Id", "Text", "output"], [*"1aa"], [""] * 3, [*"3cc"]]


def test_a_named_pipe_serves_as_training_data_and_as_input():
    def piped(text):
        reading, writing = os.pipe()
        os.write(writing, text.encode())
        os.close(writing)
        return os.fdopen(reading)

    settings = parrot.settings()
    with piped(Path("texts.csv").read_text()) as data, piped("id,text\n1,a\n") as rows:
        cli("train", *settings, f"data.train=/dev/fd/{data.fileno()}")
        predict(f"/dev/fd/{rows.fileno()}", "o.csv")
    cli("resume", "run", "trainer.max_steps=3")
    assert table("o.csv") == [["id", "text", "output", "length"], [*"1aa1"]]

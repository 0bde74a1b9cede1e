import csv
import gzip
import json
from pathlib import Path

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from trainkit.data.paths import find_files
from trainkit.data.tables import read_table
from trainkit.data.text import MAX_LINE, read_parallel
from trainkit.errors import InputError

COLUMNS = {"data.source": "source", "data.target": "target"}
ROWS = [["null", "007"], ["né, là", "1.10"], ["true", "NA"]]
CLEAN = 'source,target\nnull,007\n"né, là",1.10\ntrue,NA\n'
TABS = "null\t007\nné, là\t1.10\ntrue\tNA\n"
OBJECTS = [dict(zip(("source", "target"), row, strict=True)) for row in ROWS]


def read(name, content, columns=COLUMNS, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [cells for _, cells in read_table(Path(name), columns, **options)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", "source;target\n" + TABS.replace("\t", ";")),
        ("a.csv", CLEAN.replace("source,target", " Source , TARGET ")),
        ("a.csv", "\n" + CLEAN.replace("\n", "\n\n,\n")),
        ("a.csv", "My pairs, 2024\n\n" + CLEAN),
        ("a.csv", CLEAN.replace("\n", ",,\n")),
        ("a.csv.gz", gzip.compress(CLEAN.encode())),
        ("a.tsv", "source\ttarget\n" + TABS),
        ("a.txt", "source\ttarget\n" + TABS.rstrip()),
        ("a.json", json.dumps(OBJECTS, indent=2)),
        ("a.json", "\n".join(map(json.dumps, OBJECTS))),
        (
            "a.jsonl",
            "\n\n".join(map(json.dumps, OBJECTS)).replace('"1.10"', "1.10").replace('"true"', "true"),
        ),
    ],
)
def test_files_as_people_save_them(name, content):
    assert read(name, content) == ROWS


def test_parquet_positions_and_another_encoding():
    parquet.write_table(pyarrow.Table.from_pylist(OBJECTS), "p.parquet")
    assert read("a.parquet", Path("p.parquet").read_bytes()) == ROWS
    assert read("a.csv", TABS.replace("\t", ";"), {"s": 0, "t": 1}) == ROWS
    assert read("a.tsv", "a, b\nc, d\n", {"s": 0}) == [["a, b"], ["c, d"]]
    assert read("a.csv", CLEAN.encode("utf-16"), encoding="utf-16") == ROWS


@pytest.mark.parametrize("inside", ["\r", "\u2028", "\u2029", "\x85"])
def test_only_lf_ends_a_line(inside):
    assert read("a.csv", f'source,target\na{inside}b,"c"\n') == [[f"a{inside}b", "c"]]
    Path("a.en").write_bytes(f"a{inside}b\nc\n".encode())
    assert len(list(read_parallel(Path("a.en"), Path("a.en")))) == 2


def test_quote_marks_in_tsv_swallow_nothing():
    content = 'source\ttarget\n"open\ta\n"Hello"\t"He said ""hi"""\nlast\tb"\n'
    assert read("a.tsv", content) == [['"open', "a"], ['"Hello"', 'He said "hi"'], ["last", 'b"']]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "src,tgt\na,b\n", "a.csv, line 1: no column 'source'. The columns found are 'src', 'tgt'"),
        ("a.csv", "", "a.csv is empty"),
        ("a.csv", "source,target\n", "a.csv is empty"),
        ("a.csv", "source,target\na,b\nc,d,e\n", "line 3: 3 cells"),
        ("a.csv", 'source,target\n"a,b\nc,d\n', "line 2: a quote mark"),
        ("a.csv", "source,Source ,target\na,b,c\n".replace("source,", "SOURCE,"), "2 columns are named"),
        ("a.csv", CLEAN.encode("cp1252"), "Set data.encoding"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "Cannot read a.csv.gz"),
        ("a.jsonl", '{"source": "a", "target": "b"}\n{"source": \n', "a.jsonl, line 2: broken JSON"),
        ("a.jsonl", '{"source": "a", "target": "b"}\n{"source": "c"}\n', "line 2: no column 'target'"),
        ("a.parquet", "nonsense", "as Parquet"),
        pytest.param("a.tsv", "source\ttarget\n" + "x" * 2 * MAX_LINE, "line 2: longer than", id="long"),
    ],
)
def test_bad_input_names_its_cause(name, content, expected):
    with pytest.raises(InputError) as error:
        read(name, content)
    assert expected in str(error.value)


def test_parallel_files_must_match():
    Path("a.en").write_text("x\n" * 100), Path("a.de").write_text("y\n" * 99)
    with pytest.raises(InputError, match=r"a\.en has 100 lines and a\.de has 99"):
        list(read_parallel(Path("a.en"), Path("a.de")))


def test_globs_in_a_folder_with_brackets(tmp_path):
    (folder := tmp_path / "set [1]").mkdir()
    for name in ("b.csv", "a.csv", "c.txt"):
        (folder / name).touch()
    assert [path.name for path in find_files(folder / "*.csv")] == ["a.csv", "b.csv"]


cells = st.text('ab ,;|\t"\n\\é', min_size=1).map(lambda text: f"x{text}y")


@given(st.lists(st.lists(cells, min_size=2, max_size=2), min_size=1), st.sampled_from(",;"), st.booleans())
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator, quote_all):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([["source", "target"], *rows])
    assert [cells for _, cells in read_table(path, COLUMNS)] == rows

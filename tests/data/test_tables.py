import csv
import datetime
import io
import json
import zipfile
from compression import bz2, gzip, lzma, zstd
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from trainkit.data.paths import find_files
from trainkit.data.tables import read_records, read_rows, read_table
from trainkit.data.text import MAX_LINE, read_lines, read_parallel
from trainkit.errors import InputError

COLUMNS = {"data.source": "source", "data.target": "target"}
ROWS = [["null", "007"], ["né, là", "1.10"], ["true", "NA"]]
CLEAN = 'source,target\nnull,007\n"né, là",1.10\ntrue,NA\n'
TABS = "null\t007\nné, là\t1.10\ntrue\tNA\n"
OBJECTS = [dict(zip(("source", "target"), row, strict=True)) for row in ROWS]


def read(name, content, columns=COLUMNS, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [cells for _, cells in read_table(Path(name), columns, **options)]


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def as_parquet(**columns):
    parquet.write_table(pyarrow.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def short(value):
    return "" if isinstance(value, bytes) else None


BY_COLUMN = {name: [row[name] for row in OBJECTS] for name in ("source", "target")}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.csv", CLEAN.replace("true", "\ufeffsource,target\ntrue")),
        ("a.csv", CLEAN.replace("true,NA", "target,source\nNA,true")),
        ("a.csv.bz2", bz2.compress(CLEAN.encode())),
        ("a.csv.xz", lzma.compress(CLEAN.encode())),
        ("a.json.zst", zstd.compress(json.dumps(OBJECTS).encode())),
        ("a.zip", zipped({"d/README.md": "", "__MACOSX/d/._a.json": "", "d/a.json": json.dumps(OBJECTS)})),
        ("a.xlsx", workbook(notes=[["About"]], pairs=[["Title"], [], ["source", "target"], *ROWS])),
        ("a.dat", "source::target\n" + TABS.replace("\t", "::")),
        ("a.jsonl", json.dumps(OBJECTS, indent=2)),
        ("a.json", json.dumps({"version": 1, "data": OBJECTS})),
        ("a.json", json.dumps({"pairs": OBJECTS}, indent=2)),
        ("a.json", json.dumps(BY_COLUMN)),
        ("a.json", json.dumps({name: dict(enumerate(cells)) for name, cells in BY_COLUMN.items()})),
        ("a.json", json.dumps(dict(enumerate(OBJECTS)))),
        ("a.json", json.dumps({"columns": ["source", "target"], "index": [0, 1, 2], "data": ROWS})),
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
    ids=short,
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
        ("a.parquet", as_parquet(source=[b"\xff"], target=["a"]), "column 'source' holds bytes"),
        ("a.xlsx", "nonsense", "as a spreadsheet"),
        ("a.xlsx", workbook(a=[["source", "target"]], b=[["source", "target"]]), "several sheets: a, b"),
        ("a.zip", zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "holds 2 files (a.csv, b.csv)"),
        ("a.zip", "nonsense", "Cannot read a.zip"),
        ("a.csv.xz", "nonsense", "Cannot read a.csv.xz"),
        ("a.csv.zst", zstd.compress(CLEAN.encode())[:-4], "Cannot read a.csv.zst"),
        ("a.tar.gz", "nonsense", "is an archive"),
        ("a.json", json.dumps({"train": OBJECTS, "test": OBJECTS}), "several keys: train, test"),
        ("a.tsv", 'source\ttarget\na\t"b\nc\td"\n', "line 2: its quote mark may be text"),
        pytest.param("a.json", "[" * 200_000, "nested too deeply", id="deep"),
        pytest.param(
            "a.jsonl", f'{{"source": {"[" * 2000}{"]" * 2000}, "target": 1}}', "deeply", id="deep cell"
        ),
        pytest.param("a.tsv", "source\ttarget\n" + "x" * 2 * MAX_LINE, "line 2: longer than", id="long"),
    ],
    ids=short,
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


indented = st.tuples(st.sampled_from(["", "  ", "\t"]), cells).map("".join)


@given(st.lists(st.lists(indented, min_size=2, max_size=2)), st.sampled_from(",\t"))
def test_indentation_tabs_and_newlines_come_back(tmp_path_factory, rows, separator):
    path, rows = tmp_path_factory.mktemp("csv") / "a.txt", [*rows, ["a\tb", "if x:\n\ty\n"]]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([["source", "target"], *rows])
    assert [cells for _, cells in read_table(path, COLUMNS, verbatim=True)] == rows


@pytest.mark.parametrize("content", ["source,target\n a  , b\n", 'source , target\na      ,   "b"\n'])
def test_slips_and_padding_are_no_indentation(content):
    assert read("a.csv", content, verbatim=True) == [["a", "b"]]


def test_cr_ends_lines_only_in_a_file_without_lf():
    for content, lines in ((b"a\rb\r", ["a", "b"]), (b"a\rb\rc\nd", ["a\rb\rc", "d"])):
        Path("a.txt").write_bytes(content)
        assert list(read_lines(Path("a.txt"))) == lines
    assert read("a.csv", 'source,target\r"a\nb",c\rd,e') == [["a\nb", "c"], ["d", "e"]]


def test_movielens_titles_keep_their_punctuation():
    content = '1::"Up", The: 2 (1995)::Comedy|Drama\n2::Heat, The (1995)::Action|Crime\n'
    assert read("movies.dat", content, {"id": 0, "title": 1}) == [
        ["1", '"Up", The: 2 (1995)'],
        ["2", "Heat, The (1995)"],
    ]


def test_a_spreadsheet_reads_as_it_is_shown():
    row = [21, 0.1 + 0.2, True, datetime.date(2024, 5, 6), "007"]
    cells = read("a.xlsx", workbook(a=[row]), {str(place): place for place in range(5)})
    assert cells == [["21", "0.3", "TRUE", "2024-05-06", "007"]]


def test_values_inside_others():
    value = {"en": "cat", "n": 2, "more": [1.5, None, {"deep": True}]}
    content = json.dumps({"Pair": value, "gap": float("nan")})
    [[whole, part, gap]] = read("a.jsonl", content, {"a": "pair", "b": "pair.en", "c": "gap"})
    assert (json.loads(whole), part, gap) == (value, "cat", "")
    assert list(read_records(Path("a.jsonl"))) == [(1, {"pair": value, "gap": None})]


def test_one_conversation_is_one_row():
    row = {"messages": [{"role": "user", "content": " hi"}, {"role": "assistant", "content": None}]}
    Path("a.json").write_text(json.dumps(row, indent=2))
    assert list(read_records(Path("a.json"))) == [(1, row)]


def test_parquet_values():
    times = pyarrow.array([1_700_000_000 * 10**9 + 1, 1_700_000_000 * 10**9], pyarrow.timestamp("ns"))
    parts = [{"bytes": b"\xff"}, {"path": "a.wav"}]
    content = as_parquet(text=["café".encode(), None], gap=[float("nan"), 1.5], time=times, audio=parts)
    assert read(
        "a.parquet", content, {key: key for key in ("text", "gap", "time", "audio")}, raw=["audio"]
    ) == [
        ["café", "", "2023-11-14 22:13:20.000000001", parts[0]],
        ["", "1.5", "2023-11-14 22:13:20", parts[1]],
    ]
    assert next(read_rows(Path("a.parquet"), ["text"]))["text"] == "café"  # whatever other columns hold


@pytest.mark.parametrize(
    ("name", "content", "found"),
    [
        ("a.csv", "Our export\n\nFile;Said\na;b\n", "'File', 'Said'"),
        ("a.xlsx", workbook(one=[["Our export"], [], ["File", "Said"], ["a", "b"]]), "'File', 'Said'"),
        ("a.csv", "Said\nyes, please\nno\n", "'Said'"),
    ],
    ids=["title", "workbook", "one column"],
)
def test_one_message_names_the_real_columns_and_every_key_to_set(name, content, found):
    with pytest.raises(InputError, match=f"found are {found}. Set data.source .* Set data.target too"):
        read(name, content)

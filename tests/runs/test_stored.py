"""A stopped run and an export of each recipe, in the format that first held it.

Those of format 1 were stored under Python 3.11 and torch 2.13.
"""

import json
import tarfile
from pathlib import Path

import pytest

from trainkit import processor

from helpers import ROOT, cli, metrics, result

FIXTURES = ROOT / "tests/fixtures"
FORMAT_1, FORMAT_2 = (
    json.loads((FIXTURES / f"format-{n}-recipes/expected.json").read_text()) for n in (1, 2)
)


def unpack(version, name):
    with tarfile.open(FIXTURES / f"format-{version}-recipes/{name}.tar.xz") as archive:
        archive.extractall()


@pytest.mark.parametrize("name", FORMAT_1)
def test_a_run_of_format_1_predicts_the_same_and_resumes(name, monkeypatch):
    monkeypatch.setattr(processor, "HAS_BF16", True)  # which must not change a run that began in fp32
    unpack(1, name)
    expected = FORMAT_1[name]
    if "input" in expected:
        Path("input.txt").write_text(expected["input"] + "\n")
        for folder in (name, f"{name}-export"):
            assert cli("predict", folder, "--input", "input.txt").out == expected["output"]
    moved = ["data.test=test.csv"] if name == "seq2seq" else []
    screen = cli("resume", name, *moved).out
    assert screen.count("torch 2.13") == 1 and "fp32" in screen
    assert result(name)["status"] == "finished"
    assert [row["loss"] for row in metrics(name, "train")] == pytest.approx(expected["losses"], 0.02)


@pytest.mark.parametrize("name", FORMAT_2)
def test_a_run_of_format_2_predicts_the_same_and_resumes(name):
    unpack(2, name)
    expected = FORMAT_2[name]
    Path("input.txt").write_text(expected["input"] + "\n")
    assert cli("predict", "export", "--input", "input.txt").out == expected["output"]
    assert cli("predict", "run", "--input", "input.txt", *expected["moved"]).out == expected["output"]
    cli("resume", "run", *expected["moved"])
    assert result("run")["status"] == "finished"
    assert [row["loss"] for row in metrics("run", "train")] == pytest.approx(expected["losses"], 0.02)

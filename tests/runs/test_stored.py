"""A stopped run and an export of each recipe, as format 1 stored them under Python 3.11 and torch 2.13."""

import json
import tarfile
from pathlib import Path

import pytest

from helpers import ROOT, cli, metrics, result

STORED = ROOT / "tests/fixtures/format-1-recipes"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_run_predicts_the_same_and_resumes(name):
    with tarfile.open(STORED / "runs.tar.xz") as archive:
        archive.extractall(members=[m for m in archive if m.name.startswith(name) or "/" not in m.name])
    expected = EXPECTED[name]
    if "input" in expected:
        Path("input.txt").write_text(expected["input"] + "\n")
        for folder in (name, f"{name}-export"):
            assert cli("predict", folder, "--input", "input.txt").out == expected["output"]
    moved = ["data.test=test.csv"] if name == "seq2seq" else []
    assert cli("resume", name, *moved).out.count("torch 2.13") == 1
    assert result(name)["status"] == "finished"
    assert [row["loss"] for row in metrics(name, "train")] == pytest.approx(expected["losses"], 0.02)
